"""Draw docs/frontier.png from the table under "Score against time" in docs/results.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

DOCS = Path(__file__).resolve().parents[1] / "docs"
AXES = {"Minutes of training steps": 0, "Pairs scored a second": 1}
PEER, OWN = "#c2410c", "#1d4ed8"

section = (DOCS / "results.md").read_text("utf-8").split("## Score against time")[1].split("##")[0]
rows = re.findall(r"^\| (.+?) \| (0\.\d+) \| ([\d.]+) \| ([\d,]+) \|", section, re.M)

figure = Figure(figsize=(10, 4), layout="constrained")
for axes, (title, column) in zip(figure.subplots(1, 2, sharey=True), AXES.items(), strict=True):
    for name, pearson, *costs in rows:
        point = float(costs[column].replace(",", "")), float(pearson)
        colour = PEER if "CrossEncoder" in name else OWN
        axes.plot(*point, "o", color=colour)
        label = {"xytext": (7, 0), "textcoords": "offset points", "va": "center", "color": colour}
        axes.annotate(name.replace("`", ""), point, **label)
    axes.set(xscale="log", xlabel=title)
    axes.set_xlim(right=4 * axes.get_xlim()[1])  # room for the names
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_formatter=NullFormatter())
    axes.grid(alpha=0.25)
figure.axes[0].set_ylabel("Pearson on fold 0")
figure.savefig(DOCS / "frontier.png", dpi=100)
