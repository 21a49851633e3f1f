"""Draws what `benchmarks.run` saved with --json, a panel for each suite. It needs matplotlib, and no GPU.

python -m benchmarks.plot docs/performance.svg results.json
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

MARKERS = {"cutile": "o", "cuda.tile": "s", "triton": "^", "torch": "x"}
COLUMNS = 2


def draw(axes, suite, cases):
    for implementation, marker in MARKERS.items():
        own = [case for case in cases if implementation in case["us"]]
        shares = [case["limit_us"] / case["us"][implementation] for case in own]
        axes.scatter(
            shares, [case["name"] for case in own], marker=marker, label=implementation, zorder=2 + (marker == "o")
        )
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(title=suite, xlabel="speed, as a share of the limit", xlim=(0, None))
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.92")


if __name__ == "__main__":
    picture, *files = map(Path, sys.argv[1:])
    suites = defaultdict(list)
    for case in (case for file in files for case in json.loads(file.read_text())["cases"]):
        suites[case["suite"]].append(case)
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    figure, rows = plt.figure(layout="constrained"), -(-len(suites) // COLUMNS)
    figure.set_size_inches(5 * COLUMNS, 4.5 * rows)
    for number, (suite, cases) in enumerate(suites.items(), start=1):
        draw(figure.add_subplot(rows, COLUMNS, number), suite, cases)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(MARKERS))
    figure.savefig(picture, metadata={"Date": None})
