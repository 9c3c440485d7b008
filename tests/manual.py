"""The manual's examples."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def examples(page, language="python"):
    text = (ROOT / ("README.md" if page == "README" else f"docs/{page}.md")).read_text()
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found, f"{page} has no example in {language}"
    return found


def run(sources, /, **names):
    """In order, as one script that starts with `names`. Returns its names at the end."""
    for number, source in enumerate(sources, 1):
        exec(compile(source, f"example {number}", "exec"), names)
    return names


def commands(page):
    """The arguments of each `trtcy` command on the page."""
    lines = (shlex.split(line, True) for each in examples(page, "sh") for line in each.splitlines())
    return [words[1:] for words in lines if words[:1] == ["trtcy"]]
