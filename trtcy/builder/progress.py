"""Shows a build's progress on a terminal."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TextIO

from trtcy import forking
from trtcy.builder.job import Listener
from trtcy.text import printable


@contextlib.contextmanager
def show_progress(title: str) -> Iterator[Listener]:
    """A listener that draws a bar for each phase, if stderr is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda event, phase, number: None
        return
    from rich import console, progress

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    tasks: dict[str, progress.TaskID] = {}

    def listen(event: str, phase: str, number: int) -> None:
        if event == "start":
            tasks[phase] = bars.add_task(f"  {printable(phase)}", total=number)
        elif phase in tasks and event == "step":
            bars.update(tasks[phase], completed=number + 1)
        elif phase in tasks:
            bars.remove_task(tasks.pop(phase))

    def after_fork(bars: progress.Progress, stderr: TextIO = sys.stderr) -> None:
        if bars.live.is_started:  # rich's replacement for stderr takes the locks of its own thread
            sys.stderr = stderr

    forking.reset_in_child(bars, after_fork)
    bars.add_task(title, total=None)
    with bars:
        yield listen
