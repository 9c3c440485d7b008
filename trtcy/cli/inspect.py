"""Show a model's tensors and layers, and with a GPU the time of each layer."""

import argparse
import collections
import json
import textwrap
from typing import Any

from trtcy import files, text
from trtcy.cli import arguments, inputs, output, page
from trtcy.cli.survey import Layer, Survey
from trtcy.errors import ArgumentError, Error
from trtcy.values import PORT_COLUMNS, port_rows

_LONGEST_FACT = 200


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_model(parser, "an ONNX model or a plan")
    inputs.declare(parser)
    parser.add_argument("--device", default="auto", help="auto (the default), cuda, cuda:N or cpu")
    parser.add_argument("--layers", action="store_true", help="list every layer")
    parser.add_argument(
        "--html", type=arguments.path, metavar="FILE", help="write a page that works offline"
    )


def execute(options: argparse.Namespace) -> None:
    if options.device not in ("auto", "cpu") and not options.device.startswith("cuda"):
        raise ArgumentError(f"--device is auto, cuda, cuda:N or cpu, not {options.device!r}")
    source = arguments.open_model(path := arguments.model_path(options))
    if options.html:
        read = [*arguments.files_of(source), *inputs.paths(options.input), *options.plugins]
        arguments.check_output(options.html, read)
        page.require_graphviz()
    survey = Survey(str(path))
    survey.read_file(source)
    try:
        survey.read_layers(source, options)
    except Error as error:
        if not isinstance(error, ArgumentError):  # the file's own facts may help with the cause
            _show(survey, options)
        raise
    if options.html:
        files.write_atomically(options.html, page.render(survey, _facts(survey)).encode())
    _show(survey, options)
    if options.html and not options.json:
        output.say(f"\nWrote {options.html}")


def _show(survey: Survey, options: argparse.Namespace) -> None:
    if options.json:
        print(output.to_json(survey))
        return
    ports = list(port_rows(survey.inputs, survey.outputs))
    kinds = collections.Counter(layer.type or "unknown" for layer in survey.layers)
    header = ("layer", "type", "dtype", "shape", "format", "µs")
    output.say(
        text.table(("", ""), [("file", survey.file), *_facts(survey).items()]),
        text.table(PORT_COLUMNS, ports) if ports else "",
        _counts("nodes", survey.operators),
        _counts(f"layers in the {survey.layers_of}", dict(kinds.most_common())),
        text.table(header, map(_row, survey.layers)) if options.layers and survey.layers else "",
        "\n".join(survey.notes),
    )


def _facts(survey: Survey) -> dict[str, str]:
    """As people read them."""

    def value(name: str, fact: Any) -> str:
        if isinstance(fact, int):
            return output.size(fact) if name.endswith("bytes") else f"{fact:,}"
        if name == "opsets":
            return ", ".join(f"{domain} {version}" for domain, version in fact.items())
        whole = fact if isinstance(fact, str) else json.dumps(fact, ensure_ascii=False, default=str)
        return whole[:_LONGEST_FACT] + "..." * (len(whole) > _LONGEST_FACT)

    labels = {"bytes": "size", "scratch_bytes": "scratch memory", "timed_with": "timed with"}
    return {labels.get(k, k): value(k, fact) for k, fact in survey.facts.items() if fact != ""}


def _counts(subject: str, counts: dict[str, int]) -> str:
    listed = ", ".join(f"{text.cell(name)}\0{count}" for name, count in counts.items())
    whole = f"{sum(counts.values()):,} {subject}: {listed}" if counts else ""
    return textwrap.fill(whole, 100, subsequent_indent="  ").replace("\0", " ")


def _row(layer: Layer) -> tuple[object, ...]:
    first = next(iter(layer.outputs), None)
    shape = None if first is None or first.shape is None else list(first.shape)
    time = None if layer.microseconds is None else f"{layer.microseconds:.1f}"
    return layer.name, layer.type, first and first.dtype, shape, first and first.format, time
