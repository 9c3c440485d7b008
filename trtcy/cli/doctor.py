"""Check the driver, the GPUs, TensorRT and the cache, and say how to fix each problem."""

import argparse
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass

from trtcy import text
from trtcy.abi import locate
from trtcy.abi._library import get_library
from trtcy.cache import Cache
from trtcy.errors import Error


@dataclass(frozen=True)
class Finding:
    """`state` is `"ok"`, `"note"` or `"problem"`."""

    subject: str
    state: str
    text: str


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear-cache", action="store_true", help="delete the cache's entries")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def execute(options: argparse.Namespace) -> None:
    findings = []
    for subject, checks in (
        ("GPU", _gpus()),
        ("TensorRT", _libraries()),
        ("cache", _cache(options.clear_cache)),
    ):
        try:
            for state, found in checks:
                findings.append(Finding(subject, state, found))
        except (Error, OSError) as error:
            findings.append(Finding(subject, "problem", str(error)))
    if options.json:
        print(json.dumps(list(map(asdict, findings)), indent=1))
    else:
        print(text.table([""] * 3, list(map(astuple, findings))))
    if problems := [each.subject for each in findings if each.state == "problem"]:
        raise Error(f"there is a problem with: {', '.join(dict.fromkeys(problems))}")


def _gpus() -> Iterator[tuple[str, str]]:
    from trtcy.driver import calls
    from trtcy.driver._device import get_device

    version = get_device("cuda").gpu.driver_version
    yield "ok", f"the driver supports CUDA {version // 1000}.{version % 1000 // 10}"
    for ordinal in range(calls.start(0)):
        gpu = calls.describe(ordinal)
        capability = ".".join(map(str, gpu.capability))
        yield "ok", f"cuda:{ordinal} is {gpu.name}, {gpu.memory >> 30} GiB, capability {capability}"
        if not gpu.suits_rtx:
            yield (
                "note",
                f"NVIDIA does not support TensorRT-RTX on cuda:{ordinal}; check its results",
            )


def _libraries() -> Iterator[tuple[str, str]]:
    library = get_library()
    yield "ok", str(library)
    for path in locate.installed():
        if os.path.realpath(path) != os.path.realpath(library.path):
            yield "note", f"{path} is installed too; a plan of its line or TRTCY_LIBRARY selects it"
    if "_lean" in library.path:
        yield "note", "a lean library runs plans, and builds none"
    else:
        locate.open_parser(library.path, library.line)
        yield "ok", "its ONNX parser opens"


def _cache(clear: bool) -> Iterator[tuple[str, str]]:
    cache = Cache.choose(True)
    folder = cache.folder
    assert folder is not None
    if clear:
        cache.clear()
    sizes = [status.st_size for status in cache.entries().values()]
    yield "ok", f"{folder} has {len(sizes)} entries, {sum(sizes) >> 20} of {cache.limit >> 20} MiB"
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    remedy = "so each load will build again; set TRTCY_CACHE_DIR to another folder"
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        yield "problem", f"{existing} is no folder that can be written, {remedy}"
    elif shutil.disk_usage(existing).free == 0:
        yield "problem", f"the disk of {existing} is full, {remedy}"
