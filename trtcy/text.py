"""Text from a model, made safe for a terminal."""

import io
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """`text` with its control characters, other than line ends, written as escapes."""
    return "".join(
        each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text
    )


def cell(value: object) -> str:
    """A value as one printable line. `None` is a dash."""
    return "-" if value is None else printable(str(value).replace("\n", r"\n"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns, a line for each row. `None` is a dash."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(*header, box=None, pad_edge=False, show_header=any(header))
    for row in rows:
        grid.add_row(*(Text(cell(each)) for each in row))
    output = io.StringIO()
    Console(file=output, width=1 << 20, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
