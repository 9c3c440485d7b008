"""Check TensorRT's results against ONNX Runtime's."""

import argparse
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from trtcy import text
from trtcy.arrays.borrow import Array
from trtcy.builder.job import Job
from trtcy.builder.source import OnnxModel
from trtcy.cli import arguments, inputs, output, trial
from trtcy.comparison import Difference, Tolerance
from trtcy.errors import ArgumentError, BuildError, CudaError, MismatchError, ShapeError
from trtcy.model._call import Executor, caller_of
from trtcy.model._gpu import GpuExecutor
from trtcy.model.loading import load
from trtcy.model.model import Model
from trtcy.model.probes import probes_of
from trtcy.model.weights import Weights
from trtcy.plan import Plan
from trtcy.verify.check import Check, Probes
from trtcy.verify.expectation import FLOAT32_FLOOR, FLOORS
from trtcy.verify.reference import Arrays, OnnxReference, Rejected, Unavailable
from trtcy.verify.samples import Samples


@dataclass(frozen=True)
class Divergence:
    """A node, and its result that differs."""

    node: str
    operator: str
    tensor: Difference


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_model(parser, "an ONNX model")
    arguments.declare_fallback(parser)
    inputs.declare(parser)
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument("--plan", type=arguments.path, help="check this plan of the model")
    origin.add_argument("--locate", action="store_true", help="find the first tensor that differs")
    parser.add_argument("--device", default="cuda", help="cuda (the default) or cuda:N")
    parser.add_argument(
        "--rtol", type=arguments.amount, help="a fixed relative tolerance (default: by rounding)"
    )
    parser.add_argument(
        "--atol", type=arguments.amount, help="absolute one (default: rtol times the largest value)"
    )


def execute(options: argparse.Namespace) -> None:
    if not options.device.startswith("cuda"):
        raise ArgumentError(f"compare runs TensorRT on cuda or cuda:N, not on {options.device!r}")
    if reason := trial.why_no_gpu(options.device):
        raise CudaError(f"compare needs a GPU ({reason})")
    model = arguments.open_model(path := arguments.model_path(options))
    if isinstance(model, Plan):
        raise ArgumentError(f"ONNX Runtime cannot run a plan; give MODEL.onnx --plan {path}")
    options.verify = False  # which would repair what is to be shown
    tried = trial.start(Plan.load(options.plan) if options.plan else model, options, options.device)
    with tried.model:
        tried.model.run(tried.inputs)  # which refuses inputs that do not fit
        caller = caller_of(tried.model)
        assert caller is not None
        executor = caller.executor
        engine = executor if isinstance(executor, GpuExecutor) else None  # or it is a split
        precision = options.precision or (engine and _inner_precision(engine))
        reference = _reference(model, executor, precision)
        share = FLOORS.get(reference.precision or "", FLOAT32_FLOOR)
        tolerance = Tolerance(share if options.rtol is None else options.rtol, options.atol)
        fixed = None if options.rtol is None and options.atol is None else tolerance
        samples = Samples(executor.inputs, executor.table_sizes)
        first_sample = [tried.inputs[name] for name in executor.input_names]
        probes = probes_of(engine) if engine else _as_probes(tried.model)
        try:
            with Check(
                reference, samples.around(first_sample, True), executor.output_names
            ) as check:
                differences = check.differences(probes, fixed)
                feeds = [
                    dict(zip(executor.input_names, c.arrays, strict=True)) for c in check.cases()
                ]
        except Rejected as error:
            raise ShapeError(f"the model cannot run these inputs: {error}") from None
        except Unavailable as error:
            raise BuildError(f"ONNX Runtime cannot run {model.label}: {error}") from None
        failed = [each.name for each in differences if each.problem]
        first = (
            _locate(model, executor, options, feeds, fixed) if failed and options.locate else None
        )
    if options.json:
        shapes = [{name: array.shape for name, array in feed.items()} for feed in feeds]
        facts = {"passed": not failed, "tolerance": tolerance, "outputs": differences}
        print(output.to_json(facts | {"shapes": shapes, "first": first}))
    else:
        given = tried.describe_inputs() or "no inputs"
        rule = f"rtol {tolerance.relative:g}" + ("" if fixed else " or what rounding explains")
        more = f"{len(feeds) - 1} more sets of inputs made from these"
        output.say(f"With {given}, {more}, and {rule}", _table("output", differences))
        if first:
            node = f"\nThe first to differ comes from node {first.node!r} ({first.operator}):"
            output.say(node, _table("tensor", [first.tensor]))
        elif failed and options.locate:
            output.say("\nNo first tensor was found, as a new build of the graph does not differ.")
    if failed:
        raise MismatchError(f"TensorRT differs from ONNX Runtime in {', '.join(map(repr, failed))}")


def _inner_precision(executor: GpuExecutor) -> str | None:
    """As the layers show it, for a plan too."""
    assert executor.engine is not None
    layers = executor.engine.create_inspector().layers
    types = {str(x.io_info.dtype) for layer in layers for x in layer.inputs + layer.outputs}
    return "bf16" if "bfloat16" in types else "fp16" if "float16" in types else None


def _as_probes(model: Model) -> Probes:
    """A split model is run as it is called."""
    names = [tensor.name for tensor in model.inputs]

    def run(arrays: Arrays) -> Arrays:
        return list(model.run(dict(zip(names, arrays, strict=True))).values())

    return [lambda: contextlib.nullcontext(run)]


def _reference(model: OnnxModel, executor: Executor, precision: str | None) -> OnnxReference:
    ours = sorted(executor.input_names + executor.output_names)
    if ours != (theirs := sorted(tensor.name for tensor in model.inputs + model.outputs)):
        raise ArgumentError(f"the plan has the tensors {ours}, and the model {theirs}")
    return OnnxReference(model, {}, precision, executor.input_names, executor.output_names)


def _locate(
    model: OnnxModel,
    executor: Executor,
    options: argparse.Namespace,
    feeds: list[dict[str, Array]],
    tolerance: Tolerance | None,
) -> Divergence | None:
    from trtcy.model.locating import first_difference, locate

    count = len(executor.inputs[0].ranges) if executor.inputs else 1
    ranges = [{each.name: each.ranges[at] for each in executor.inputs} for at in range(count)]

    @contextlib.contextmanager
    def open_head(head: OnnxModel) -> Iterator[Probes]:
        shapes = [{x.name: list(each[x.name]) for x in head.inputs} for each in ranges]
        settings = arguments.load_options(options)
        with load(
            head.content, device=options.device, cache=False, shapes=shapes, **settings
        ) as loaded:
            yield _as_probes(loaded)

    if isinstance(executor, GpuExecutor):
        job = Job(model, ranges, executor.factory.options.build)
        found = locate(executor.factory, job, Weights(model), feeds, tolerance)
    else:
        found = first_difference(model.decode(), open_head, feeds, options.precision, tolerance)
    return found and Divergence(found[0].node, found[0].operator, found[1][-1])


def _table(subject: str, differences: list[Difference]) -> str:
    def number(value: float | None, form: str) -> str | None:
        return None if value is None else format(value, form)

    rows = [
        (
            each.name,
            list(each.shape),
            number(each.max_error, ".3g"),
            number(each.max_value, ".3g"),
            number(each.cosine, ".6f"),
            each.problem or "ok",
        )
        for each in differences
    ]
    return text.table((subject, "shape", "largest error", "largest value", "cosine", ""), rows)
