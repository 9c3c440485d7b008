"""Build a plan from an ONNX model. With TensorRT-RTX this needs no GPU."""

import argparse
import time
from pathlib import Path

import trtcy
from trtcy import profiles, text
from trtcy.builder.source import OnnxModel
from trtcy.cli import arguments, output
from trtcy.plan import describe_version
from trtcy.values import IO_COLUMNS, io_rows


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_model(parser, "an ONNX model")
    parser.add_argument(
        "-o",
        "--output",
        "--saveEngine",
        type=arguments.path,
        metavar="PLAN",
        help="where to save it (default: the model's name with .plan, in this folder)",
    )
    parser.add_argument("--refit", action="store_true", help="let its weights be replaced")
    parser.add_argument(
        "--strip-weights", "--stripWeights", action="store_true", help="leave its weights out"
    )
    parser.add_argument(
        "--timing-cache",
        "--timingCacheFile",
        type=arguments.path,
        metavar="FILE",
        help="the kernel timings of full TensorRT",
    )


def execute(options: argparse.Namespace) -> None:
    model = OnnxModel.open(path := arguments.model_path(options))
    target = options.output or Path(f"{path.stem}.plan")
    arguments.check_output(
        target, [*arguments.files_of(model), *options.plugins, options.timing_cache]
    )
    shapes, dims = arguments.read_sizes(options, model.inputs)
    inputs = profiles.with_ranges(model.inputs, profiles.resolve(model.inputs, shapes, dims))
    start = time.perf_counter()
    plan = trtcy.build(
        model.content,
        shapes=shapes,
        dims=dims,
        precision=options.precision,
        tf32=options.tf32,
        refit=options.refit,
        strip_weights=options.strip_weights,
        plugins=options.plugins,
        timing_cache=options.timing_cache,
    )
    seconds, library = time.perf_counter() - start, describe_version(plan.line, plan.version)
    plan.save(target)
    size = len(plan._body)
    if options.json:
        facts = {"plan": target, "bytes": size, "seconds": seconds, "library": library}
        print(output.to_json(facts | {"inputs": inputs, "outputs": model.outputs}))
    else:
        output.say(
            text.table(IO_COLUMNS, io_rows(inputs, model.outputs)),
            f"Wrote {target}, {output.size(size)}, with {library} in {seconds:.1f} s",
        )
