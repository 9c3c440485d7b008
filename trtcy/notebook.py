"""How objects look in a notebook. Names from a model stay text."""

import html
from collections.abc import Iterable, Sequence

from trtcy import text
from trtcy.values import IO_COLUMNS, TensorInfo, io_rows


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """An HTML table. `None` is a dash."""
    body = "".join(f"<tr>{_cells('td', row)}</tr>" for row in rows)
    head = f"{_cells('caption', [caption])}<thead><tr>{_cells('th', header)}</tr></thead>"
    # The classes keep MathJax from reading a name's dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{head}<tbody>{body}</tbody></table>'


def io_table(caption: str, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> str:
    """A table of inputs and outputs."""
    return table(caption, IO_COLUMNS, io_rows(inputs, outputs))


def _cells(tag: str, values: Iterable[object]) -> str:
    texts = (html.escape(text.cell(each)) for each in values)
    return "".join(f'<{tag} style="text-align: left">{each}</{tag}>' for each in texts)
