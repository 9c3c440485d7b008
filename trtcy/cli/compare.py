"""Check TensorRT's results against ONNX Runtime's."""

import argparse
import importlib.util
from typing import TYPE_CHECKING

import trtcy
from trtcy import text
from trtcy.builder.source import OnnxModel, OnnxSource
from trtcy.cli import arguments, inputs, output, trial
from trtcy.comparison import Difference, Tolerance, measure
from trtcy.errors import ArgumentError, CudaError, MismatchError, UnsupportedError
from trtcy.plan import Plan

if TYPE_CHECKING:
    import onnx

    from trtcy.graph.bisection import Divergence

_TOLERANCE, _TOLERANCE_IN_16_BITS = 0.01, 0.05
_CALLS = 3  # a plain enqueue, the call that captures, and a replay


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_model(parser, "an ONNX model")
    inputs.declare(parser)
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument("--plan", type=arguments.path, help="check this plan of the model")
    origin.add_argument("--locate", action="store_true", help="find the first tensor that differs")
    parser.add_argument("--device", default="cuda", help="cuda (the default) or cuda:N")
    parser.add_argument(
        "--rtol", type=arguments.amount, help="relative tolerance (default: 0.01; in 16 bits, 0.05)"
    )
    parser.add_argument(
        "--atol", type=arguments.amount, help="absolute one (default: rtol times the largest value)"
    )


def execute(options: argparse.Namespace) -> None:
    if not options.device.startswith("cuda"):
        raise ArgumentError(f"compare runs TensorRT on cuda or cuda:N, not on {options.device!r}")
    if reason := trial.why_no_gpu(options.device):
        raise CudaError(f"compare needs a GPU ({reason})")
    if importlib.util.find_spec("onnxruntime") is None:
        raise UnsupportedError("compare needs ONNX Runtime; install trtcy's cpu extra")
    model = arguments.open_model(path := arguments.model_path(options))
    if isinstance(model, Plan):
        raise ArgumentError(f"ONNX Runtime cannot run a plan; give MODEL.onnx --plan {path}")
    tried = trial.start(Plan.load(options.plan) if options.plan else model, options, options.device)
    with tried.model:
        is_coarse = options.precision in ("fp16", "bf16") or _has_16_bit_floats(tried.model)
        usual = _TOLERANCE_IN_16_BITS if is_coarse else _TOLERANCE
        tolerance = Tolerance(usual if options.rtol is None else options.rtol, options.atol)
        differences = _compare(tried, model.content, tolerance)
        failed = [each.name for each in differences if each.problem]
        first = _locate(model, tried, options, tolerance) if failed and options.locate else None
    if options.json:
        facts = {"passed": not failed, "tolerance": tolerance, "outputs": differences}
        print(output.to_json(facts | {"first": first}))
    else:
        given = tried.describe_inputs() or "no inputs"
        output.say(f"With {given}, and rtol {tolerance.relative:g}", _table("output", differences))
        if first:
            node = f"\nThe first to differ comes from node {first.node!r} ({first.operator}):"
            output.say(node, _table("tensor", [first.tensor]))
        elif failed and options.locate:
            output.say("\nNo first tensor was found, as a new build of the graph does not differ.")
    if failed:
        raise MismatchError(f"TensorRT differs from ONNX Runtime in {', '.join(map(repr, failed))}")


def _has_16_bit_floats(model: "trtcy.Model") -> bool:
    assert model.engine is not None
    layers = model.engine.create_inspector().layers
    dtypes = [tensor.io_info.dtype for layer in layers for tensor in layer.inputs + layer.outputs]
    dtypes += [tensor.dtype for tensor in model.inputs + model.outputs]
    return any(str(dtype) in ("float16", "bfloat16") for dtype in dtypes)


def _compare(tried: trial.Trial, source: OnnxSource, tolerance: Tolerance) -> list[Difference]:
    """For each output, the worst of several calls."""
    with trtcy.load(source, device="cpu", cache=False) as reference:
        ours, theirs = (
            sorted(tensor.name for tensor in each.inputs + each.outputs)
            for each in (tried.model, reference)
        )
        if ours != theirs:
            raise ArgumentError(f"the plan has the tensors {ours}, and the model {theirs}")
        runs = [tried.model.run(tried.inputs) for _ in range(_CALLS)]
        feed = {each.name: tried.inputs[each.name].astype(each.dtype) for each in reference.inputs}
        expected = reference.run(feed)
    return [
        max((measure(name, run[name], array, tolerance) for run in runs), key=lambda d: d.wrong)
        for name, array in expected.items()
    ]


def _locate(
    model: OnnxModel, tried: trial.Trial, options: argparse.Namespace, tolerance: Tolerance
) -> "Divergence | None":
    from trtcy.graph import bisection

    def compare_head(head: "onnx.ModelProto") -> list[Difference]:
        read = {each.name for each in head.graph.input}
        tensors = [each for each in tried.model.inputs if each.name in read]
        names = [each.name for each in tensors]
        shapes = [
            dict(zip(names, ranges, strict=True))
            for ranges in zip(*(each.ranges for each in tensors), strict=True)
        ]
        with trtcy.load(
            head,
            device=options.device,
            cache=False,
            shapes=shapes,
            precision=options.precision,
            tf32=options.tf32,
        ) as loaded:
            given = {name: tried.inputs[name] for name in names}
            return _compare(trial.Trial(loaded, given), head, tolerance)

    return bisection.find(model.decode(), compare_head)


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
