"""Draws the JSON of `benchmarks.call`: a panel for each workload, and a bar for each contender."""

import argparse
import json
import math
from pathlib import Path

from matplotlib import pyplot

COLUMNS = 2
COLOURS = {"trtcy": "#1f6fb2", "bare": "#c9ced4"}
PEER_COLOUR = "#7d8791"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    report = json.loads(options.results.read_text())
    workloads = report["workloads"]
    rows = math.ceil(len(workloads) / COLUMNS)
    pyplot.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "trtcy"})
    figure, panels = pyplot.subplots(rows, COLUMNS, figsize=(11, 2.1 * rows), layout="constrained")
    figure.suptitle(f"Microseconds for a call; shorter is better\n{report['machine']}")
    for panel in panels.flat[len(workloads) :]:
        panel.remove()
    for panel, workload in zip(panels.flat, workloads, strict=False):
        names, times = list(workload["rows"]), [row["total"] for row in workload["rows"].values()]
        colours = [COLOURS.get(name.split()[0].rstrip(","), PEER_COLOUR) for name in names]
        bars = panel.barh(names, times, color=colours)
        panel.bar_label(bars, [f"{each:,.{int(each < 100)}f}" for each in times], padding=3)
        panel.set_title(workload["title"], loc="left", fontsize=9, fontweight="bold")
        panel.set(xlim=(0, 1.15 * max(times)), xticks=[])
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(options.picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
