"""Writes docs/api.md: the signatures come from the source or its stub, the text from docstrings."""

import ast
import functools
import importlib
import inspect
import re
import sys
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = ("trtcy", "trtcy.torch", "trtcy.jax")
HEADING = """# API reference

`python -m tests.reference` writes this page from the docstrings.
[`trtcy.compat`](migrating.md#trtcycompat), [`trtcy.backend`](operators.md) and
[`trtcy.capi`](cython.md) have their own pages. The other modules are private."""


@functools.cache
def declarations(module):
    path = Path(sys.modules[module].__file__)
    if path.suffix != ".py":
        path = path.with_name(module.rpartition(".")[2] + ".pyi")
    return {getattr(node, "name", None): node for node in ast.parse(path.read_text()).body}


def signature(name, node):
    arguments = re.sub(r"^(self|cls)\b(, /)?(, )?", "", ast.unparse(node.args))
    returns = node.returns and ast.unparse(node.returns)
    return f"{name}({arguments})" + (f" -> {returns}" if returns not in (None, "None") else "")


def prose(item):
    """A docstring, with each of its NumPy sections as a list."""
    text = re.sub(r"\A\w+\(.*\)(\n\n|\Z)", "", inspect.cleandoc(item.__doc__ or ""))
    text, *sections = re.split(r"\n\n(\w+)\n-{4,}\n", text)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        body = re.sub(r"^(\S.*)\n {4}", r"- `\1`: ", body, flags=re.MULTILINE)
        text += f"\n\n{title}:\n\n" + body.replace("\n    ", "\n  ")
    return re.sub(r"((?:^(?:>>>|\.\.\.) .*\n?)+)", r"```pycon\n\1\n```", text, flags=re.MULTILINE)


def members(kind):
    """The declaration of each public one, by name, with those that it inherits from trtcy."""
    found = {}
    for base in (each for each in kind.__mro__ if each.__module__.startswith("trtcy")):
        for node in getattr(declarations(base.__module__).get(base.__name__), "body", ()):
            name = getattr(getattr(node, "target", None), "id", getattr(node, "name", "_"))
            if not name.startswith("_") or name in ("__init__", "__new__", "__call__"):
                found.setdefault(name, node)
    return found


def describe_class(name, kind):
    declared = members(kind)
    start = declared.pop("__init__", None) or declared.pop("__new__", None)
    if start and not start.args.vararg:
        yield f"`{signature(name, start).partition(' -> ')[0]}`"
    yield prose(kind)
    if hasattr(kind, "__members__"):
        yield ", ".join(f"`{each}`" for each in kind.__members__)
    fields, lines = [], []
    for label, node in declared.items():
        member = inspect.getattr_static(kind, label, None)
        if isinstance(node, ast.AnnAssign):
            title = f"{label}: {ast.unparse(node.annotation)}"
        elif "property" in " ".join(map(ast.unparse, node.decorator_list)):
            title = f"{label}: {ast.unparse(node.returns)}"
        else:
            title, member = signature(label, node), getattr(kind, label)
        has_text = inspect.isroutine(member) or inspect.isdatadescriptor(member)
        text = prose(member) if has_text and not issubclass(kind, tuple) else ""
        if isinstance(node, ast.AnnAssign) and not text:
            fields.append(f"`{title}`".replace(" ", "\0"))
        else:
            lines.append(f"- `{title}`" + re.sub(r"\n(?=.)", "\n  ", f": {text}" if text else ""))
    if fields:
        yield textwrap.fill(f"Fields: {', '.join(fields)}", 110).replace("\0", " ")
    yield "\n".join(lines)


def sections():
    yield HEADING
    for module in map(importlib.import_module, MODULES):
        yield f"## {module.__name__}"
        public = {name: getattr(module, name) for name in module.__all__ if name[0] != "_"}
        errors = [name for name in public if name.endswith("Error")]
        for name in sorted(public.keys() - errors, key=lambda name: (name[0].isupper(), name)):
            yield f"### {name}"
            if inspect.isclass(item := public[name]):
                yield from describe_class(name, item)
            else:
                yield f"`{signature(name, declarations(item.__module__)[item.__name__])}`"
                yield prose(item)
        if errors:
            yield "### Errors"
            yield "\n".join(
                f"- `{name}`: {' '.join(prose(public[name]).split())}" for name in errors
            )


def render():
    return "\n\n".join(filter(None, sections())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
