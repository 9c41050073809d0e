"""Draw the ratios in docs/benchmarks.md as docs/ratios.svg."""

import re
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[1] / "docs"


def ratios(section: str) -> dict[str, list[float]]:
    """The last cell of each row of the section's first table, by the first."""
    table = re.search(rf"(?ms)^## {section}\n.*?((?:^\|[^\n]*\n)+)", (DOCS / "benchmarks.md").read_text())[1]
    found = defaultdict(list)
    for name, ratio in re.findall(r"(?m)^\| (.*?) \|.* ([\d.]+)x \|$", table):
        found[name].append(float(ratio))
    return found


def main() -> None:
    groups = {"enrich40": ratios("enrich40"), "Width: a dot for each interface and size": ratios("Width")}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "refmap", "font.size": 9})
    heights = [len(rows) + 1 for rows in groups.values()]
    figure, panels = plt.subplots(2, figsize=(8, sum(heights) / 4.5), height_ratios=heights, sharex=True)
    for panel, (title, rows) in zip(panels, groups.items(), strict=True):
        for position, values in enumerate(rows.values()):
            colours = ["#1b6ca8" if value >= 1 else "#c8401e" for value in values]
            panel.scatter(values, [position] * len(values), c=colours, s=26, zorder=3)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_yticks(range(len(rows)), rows)
        panel.set(xscale="log", ylim=(len(rows) - 0.4, -0.6))
        panel.set_title(title, loc="left")
        panel.grid(color="#e4e4e4")
        panel.spines[:].set_visible(False)
    panels[-1].set_xticks(ticks := [0.3, 1, 3, 10, 30], [f"{tick}x" for tick in ticks])
    panels[-1].set_xlabel("refmap's speed over the best peer's")
    figure.savefig(DOCS / "ratios.svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
