"""Runs an engine for a check, in contexts that serve no call."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from trtcy.arrays._transfers import host_copy
from trtcy.model._call import Caller, Executor
from trtcy.model._gpu import GpuExecutor
from trtcy.verify.check import Probes, Run
from trtcy.verify.reference import Arrays


def probes_of(
    executor: Executor, bound: Any = None, after_run: Callable[[], None] = lambda: None
) -> Probes:
    """The ways to run an executor's engine for a check. `bound` are its bound weights."""
    assert isinstance(executor, GpuExecutor)

    def run(caller: Caller, arrays: Arrays) -> Arrays:
        results = [host_copy(each, "a result") for each in caller.call_bound(tuple(arrays), bound)]
        after_run()
        return results

    @contextlib.contextmanager
    def probe(kernels: str) -> Iterator[Run]:
        with contextlib.closing(Caller(executor.probe(kernels))) as caller:
            yield functools.partial(run, caller)

    is_generic_only = executor.kernels == "generic" or not executor.handle.specializes
    kinds = ["generic"] if is_generic_only else ["generic", "specialized"]
    return [functools.partial(probe, kind) for kind in kinds]
