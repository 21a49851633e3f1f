"""Draws the results that the yardstick and the gallery saved with --json. It needs matplotlib, and no GPU.

python -m benchmarks.plot docs/performance.svg yardstick.json gallery.json
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

MARKERS = {"cutile": "o", "cuda.tile": "s", "torch": "x"}


def draw(axes, file):
    results = json.loads(file.read_text())["results"]
    for implementation, marker in MARKERS.items():
        ratios = {
            name: rates[implementation] / rates["triton"] for name, rates in results.items() if implementation in rates
        }
        axes.scatter(
            list(ratios.values()), list(ratios), marker=marker, label=implementation, zorder=2 + (marker == "o")
        )
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(title=file.stem, xlabel="speed, as a multiple of Triton's", xlim=(0, None))
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.92")


if __name__ == "__main__":
    picture, *files = map(Path, sys.argv[1:])
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    figure, (panels,) = plt.subplots(1, len(files), figsize=(5 * len(files), 5), layout="constrained", squeeze=False)
    for axes, file in zip(panels, files, strict=True):
        draw(axes, file)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(MARKERS))
    figure.savefig(picture, metadata={"Date": None})
