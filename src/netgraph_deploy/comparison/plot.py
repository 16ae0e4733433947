"""A comparison's plot."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from netgraph_deploy.comparison.records import ComparisonReport
from netgraph_deploy.comparison.report import format_model
from netgraph_deploy.files.atomic_write import write_atomically
from netgraph_deploy.reporting.plots import render_two_panels

_SERIES = {"option_points": ("option probability", "#1f6fb4"), "win_points": ("P(win)", "#e08a1e")}
_DECADES_SHOWN = 4


def _draw_tails(axes: Axes, report: ComparisonReport) -> None:
    right = 1e-3
    for key, (label, color) in _SERIES.items():
        tail = report["tails"][key]
        axes.plot([points for points, _ in tail], [share for _, share in tail], color=color, label=label)
        right = max(right, report["measures"].get(f"{key}_max", 0))
        if limit := report["limits"].get(f"{key}_max"):
            axes.axvline(limit, color=color, linestyle=":", label=f"{label}, limit")
            right = max(right, limit)
    axes.set(xscale="log", yscale="log", xlim=(2 * right / 10**_DECADES_SHOWN, 2 * right))
    axes.set(title="Distribution of differences", xlabel="points", ylabel="states with a larger difference")
    axes.set_ylim(min(0.5 / report["states"], 0.05), 1.3)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda points, _: f"{points:g}"))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.legend(frameon=False, loc="lower left")


def _draw_decisions(axes: Axes, report: ComparisonReport) -> None:
    rows = report["by_decision"]
    columns = [row["option_points"] for row in rows.values()], [row["win_points"] for row in rows.values()]
    for offset, summaries, (_, color) in zip((-0.2, 0.2), columns, _SERIES.values(), strict=True):
        means, maxima = np.array([(points["mean"], points["max"]) if points else (0, 0) for points in summaries]).T
        whiskers = np.zeros_like(means), np.maximum(maxima - means, 0)
        axes.barh(np.arange(len(rows)) + offset, means, 0.36, xerr=whiskers, color=color, ecolor=color)
    labels = [
        decision_type
        + (f"\n{row['top_option_agrees'] / row['decisions']:.1%} same top option" if row["decisions"] else "")
        for decision_type, row in rows.items()
    ]
    axes.set_yticks(range(len(rows)), labels, fontsize=9)
    axes.invert_yaxis()
    axes.set_xlim(left=0)
    axes.set(title="By decision type", xlabel="points: mean, with a line to the maximum")


def save_comparison_plot(report: ComparisonReport, path: Path) -> None:
    title = f"A: {format_model(report['a'])}    B: {format_model(report['b'])}    {report['states']:,} states"

    def draw(left: Axes, right: Axes) -> None:
        _draw_tails(left, report)
        _draw_decisions(right, report)

    write_atomically(path, render_two_panels(draw, title, width_inches=11.5, title_size=11))
