"""The report's pictures, each as the address of an SVG image that the page holds itself."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phrasematch.metrics import shown, to_quarters
from phrasematch.report.subjects import Estimate
from phrasematch.store.runs import FULL, Fold
from phrasematch.store.studies import FOLD_STEPS, TrialRecord

P = ParamSpec("P")

WIDTH, CURVE_POINTS = 10.0, 80
BLUE, ORANGE = "#2166ac", "#d6604d"
STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the letters, and so those of any script
    "svg.hashsalt": "",
    "text.parse_math": False,  # a name with dollar signs stays text
}


def picture(draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def address(*arguments: P.args, **options: P.kwargs) -> str:
        content = io.BytesIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            draw(*arguments, **options).savefig(content, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()

    return address


@picture
def ranking(estimates: Sequence[Estimate], stacks: set[str]) -> Figure:
    figure = Figure((WIDTH, 0.8 + 0.3 * len(estimates)), layout="constrained")
    axes = figure.add_subplot(xlabel="Out-of-fold Pearson, with its 95% interval")
    _intervals(axes, estimates, [estimate.label for estimate in estimates], stacks)
    return figure


@picture
def leaderboard(runs: Sequence[Mapping[str, Any]]) -> Figure:
    """Of rows of `list_runs` that have both scores."""
    figure = Figure((WIDTH, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Out-of-fold Pearson", ylabel="Leaderboard")
    # Scores from different rows do not compare, so each set of rows has its colour.
    for _, alike in pd.DataFrame(runs).groupby("rows_digest", sort=False):
        label = f"on {alike['rows'].iloc[0]:,} held-out rows"
        axes.plot(alike["pearson"], alike["leaderboard"], "o", label=label)
    for run in runs:
        text = f"{run['name']} {shown(run['leaderboard'])}"
        point = run["pearson"], run["leaderboard"]
        axes.annotate(text, point, (6, -3), textcoords="offset points")
    axes.margins(0.2)
    figure.legend(loc="outside lower left", ncols=4)
    return figure


@picture
def curves(history: Mapping[Fold, pd.DataFrame]) -> Figure:
    figure = Figure((WIDTH, 2.7), layout="constrained")
    loss, score, rate = figure.subplots(1, 3)
    for position, (fold, lines) in enumerate(history.items()):
        steps, epochs = lines[lines["kind"] == "step"], lines[lines["kind"] == "epoch"]
        # One step's loss is noisy, so the curve shows the means of equal stretches.
        stretch = np.arange(len(steps)) * CURVE_POINTS // max(len(steps), CURVE_POINTS)
        means = steps[["step", "loss"]].groupby(stretch).mean()
        style = {"color": f"C{position}", "linewidth": 1.2}
        loss.plot(
            means["step"], means["loss"], label=FULL if fold == FULL else f"fold {fold}", **style
        )
        score.plot(epochs["epoch"], epochs["pearson"], marker="o", markersize=3, **style)
        rate.plot(steps["step"], steps["learning_rate"], **style)
    loss.set(title="Training loss", xlabel="Step")
    loss.legend(fontsize=8, ncols=2)
    score.set(title="Held-out Pearson, one order", xlabel="Epoch")
    score.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    rate.set(title="Learning rate of the top layer", xlabel="Step")
    rate.yaxis.set_major_formatter("{x:.1e}")
    return figure


@picture
def breakdown(oof: pd.DataFrame, sections: list[Estimate], sizes: list[Estimate]) -> Figure:
    figure = Figure((WIDTH, 3.0), layout="constrained")
    spread, *panels = figure.subplots(1, 3)
    levels = dict(iter(oof["prediction"].groupby(to_quarters(oof["score"]))))
    spread.plot([0, 1], [0, 1], color="#bbb", linestyle=":", linewidth=1)
    spread.boxplot(
        list(levels.values()),
        positions=list(levels),
        widths=0.12,
        whis=(5, 95),
        showfliers=False,
        manage_ticks=False,
        medianprops={"color": ORANGE},
    )
    spread.set(title="Predictions by true score", xlabel="True score; whiskers at 5% and 95%")
    spread.set_xticks(np.linspace(0, 1, 5))
    titles = "Pearson by CPC section (rows)", "Pearson by group size (rows)"
    for axes, title, estimates in zip(panels, titles, (sections, sizes), strict=True):
        axes.set_title(title)
        labels = [f"{estimate.label} ({estimate.rows:,})" for estimate in estimates]
        _intervals(axes, estimates, labels, set())
    return figure


@picture
def bars(shares: Mapping[str, float], label: str) -> Figure:
    figure = Figure((WIDTH, 0.8 + 0.3 * len(shares)), layout="constrained")
    axes = figure.add_subplot(xlabel=label)
    drawn = axes.barh(range(len(shares)), list(shares.values()), 0.6, color=BLUE)
    axes.bar_label(drawn, fmt="%.3f", padding=3)
    axes.set_yticks(range(len(shares)), list(shares))
    axes.invert_yaxis()
    axes.margins(x=0.08)
    return figure


@picture
def history(trials: Sequence[TrialRecord]) -> Figure:
    figure = Figure((WIDTH, 3.2), layout="constrained")
    order, race = figure.subplots(1, 2)
    for outcome, colour, face in (("pruned", "#999", "none"), ("complete", BLUE, BLUE)):
        ended_so = [trial for trial in trials if trial.outcome == outcome]
        points = [(trial.number, trial.pearson) for trial in ended_so]
        if points:
            numbers, scores = np.array(points, dtype=float).T
            label = "pruned, at its last score" if outcome == "pruned" else outcome
            order.scatter(numbers, scores, s=22, edgecolors=colour, facecolors=face, label=label)
            if outcome == "complete":
                best = np.maximum.accumulate(scores)
                line = [*numbers, trials[-1].number], [*best, best[-1]]
                order.step(*line, where="post", color=ORANGE, linewidth=1, label="best so far")
        for trial in ended_so:
            steps = sorted(trial.curve)
            folds_done = [step / FOLD_STEPS for step in steps]
            values = [trial.curve[step] for step in steps]
            race.plot(folds_done, values, "o-", color=colour, linewidth=0.8, markersize=3)
    if failed := [trial.number for trial in trials if trial.failed]:
        floor = order.get_xaxis_transform()
        order.plot(failed, [0.03] * len(failed), "kx", transform=floor, label="failed")
    order.set(title="Pearson of each trial", xlabel="Trial")
    order.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    race.set(title="Pearson where trials were compared", xlabel="Training done, in folds")
    if order.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower left", ncols=4, fontsize=8)
    return figure


@picture
def correlations(matrix: pd.DataFrame) -> Figure:
    count, longest = len(matrix), max(map(len, matrix.columns))
    size = 0.9 + 0.55 * count + 0.07 * longest, 0.5 + 0.4 * count + 0.04 * longest
    figure = Figure(size, layout="constrained")
    axes, values = figure.add_subplot(), matrix.to_numpy(dtype=float)
    low = min(np.nanmin(values, initial=1), 0.99)
    axes.pcolormesh(values, cmap="Blues", vmin=low - (1 - low) / 4, vmax=1 + (1 - low))
    for (row, column), value in np.ndenumerate(values):
        text = "-" if np.isnan(value) else f"{value:.3f}"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=8)
    axes.set_xticks(np.arange(count) + 0.5, list(matrix.columns), rotation=30, ha="right")
    axes.set_yticks(np.arange(count) + 0.5, list(matrix.columns))
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    return figure


def _intervals(
    axes: Axes, estimates: Sequence[Estimate], labels: list[str], marked: set[str]
) -> None:
    for row, estimate in enumerate(estimates):
        colour = ORANGE if estimate.label in marked else BLUE
        if estimate.interval:
            axes.hlines(row, *estimate.interval, color=colour)
        if estimate.pearson is not None:
            axes.plot(estimate.pearson, row, "o", color=colour, markersize=5)
    if not estimates:
        axes.text(0.5, 0.5, "too few anchors", ha="center", transform=axes.transAxes)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    axes.grid(axis="x", color="#e5e5e5")
