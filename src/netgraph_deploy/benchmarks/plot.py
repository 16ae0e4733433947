"""A card's plot."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, StrMethodFormatter

from netgraph_deploy.benchmarks.markdown import format_model, format_workload, select_partial_rows
from netgraph_deploy.benchmarks.records import Card, Row, select_java_results, select_rows
from netgraph_deploy.files.atomic_write import write_atomically
from netgraph_deploy.reporting.plots import render_two_panels

_REFERENCE_COLOR, _UNCACHED_COLOR, _JAVA_COLOR = "#8c8c8c", "#e08a1e", "#8a5fb0"


class _Bar(NamedTuple):
    label: str = ""
    mean_ms: float = 0
    color: str = "none"
    ratio: float | None = None


def _get_color(workload: str, *, cache: bool = True) -> str:
    if not cache:
        return _UNCACHED_COLOR
    return "#2e9464" if workload == "played" else "#1f6fb4"


def _create_bars(card: Card) -> Iterator[_Bar]:
    """First the pairs in which both sides score every node, then the calls that score fewer."""
    for replay in card["servers"]["rows"] if card["servers"] else ():
        if replay["clients"] == 1:
            name, mean_ms = replay["workload"], replay["timing"]["mean_ms"]
            yield _Bar(f"{name}: netgraph serve", mean_ms, _get_color(name), replay["ratio_to_other"])
            yield _Bar("other server", replay["other_timing"]["mean_ms"], _REFERENCE_COLOR)
            yield _Bar()
    for row in select_rows(card, call="evaluate", batch=1):
        name, color = row["workload"], _get_color(row["workload"], cache=row["cache"])
        detail = f"{card['workloads'][name]['repeated_share']:.0%} repeats" if row["cache"] else "cache off"
        yield _Bar(f"{name} ({detail}): every node", row["timing"]["mean_ms"], color, row["ratio_to_pytorch"])
        if row["reference"]:
            yield _Bar("PyTorch reference", row["reference"]["mean_ms"], _REFERENCE_COLOR)
        yield _Bar()
    for row in select_partial_rows(card):
        yield _Bar(f"{row['workload']}: {row['call']}", row["timing"]["mean_ms"], _get_color(row["workload"]))
        yield from (
            _Bar("from Java", java["timing"]["mean_ms"], _JAVA_COLOR) for java in select_java_results(card, row)
        )


def _draw_single_calls(axes: Axes, card: Card) -> None:
    bars = list(_create_bars(card))
    labels, times, colors, _ = zip(*bars, strict=True)
    container = axes.barh(range(len(bars)), times, color=colors, tick_label=labels)
    texts = [f"{bar.mean_ms:.2f} ms{f' ({bar.ratio:.1f}x)' if bar.ratio else ''}" if bar.label else "" for bar in bars]
    axes.bar_label(container, texts, padding=4, fontsize=9)
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.invert_yaxis()
    axes.set(title="One caller", xlabel="mean ms per call", xlim=(0, 1.35 * max(times)))


def _draw_batches(axes: Axes, card: Card) -> None:
    series: dict[str, list[tuple[int, Row]]] = {}
    for row in select_rows(card, call="evaluate") + select_rows(card, call="evaluate_packed"):
        if row["batch"]:
            label = format_workload(row) + ", packed" * (row["call"] == "evaluate_packed")
            series.setdefault(label, []).append((row["batch"], row))
    for label, items in series.items():
        sizes, rows = zip(*items, strict=True)
        color, style = _get_color(rows[0]["workload"], cache=rows[0]["cache"]), "o--" if "packed" in label else "o-"
        axes.plot(sizes, [row["timing"]["states_per_second"] for row in rows], style, color=color, label=label)
    items = next(iter(series.values()))
    if points := [(size, row["reference"]["states_per_second"]) for size, row in items if row["reference"]]:
        label = f"PyTorch, {items[0][1]['workload']}"
        axes.plot(*zip(*points, strict=True), "o-", color=_REFERENCE_COLOR, label=label)
    ticks = sorted({row["batch"] for row in card["rows"] if row["batch"]})
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_ylim(bottom=0)
    axes.set(title="Batches, every node scored", xlabel="states per batch", ylabel="states per second")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)


def save_plot(card: Card, path: Path) -> None:
    """Time per call beside the reference's, and throughput by batch size."""
    parity = card["parity"]
    title = f"{format_model(card)}{', untrained' * parity['untrained']}, on {parity['executed_by']['device']}"

    def draw(left: Axes, right: Axes) -> None:
        _draw_single_calls(left, card)
        _draw_batches(right, card)

    write_atomically(path, render_two_panels(draw, title, width_inches=12.5))
