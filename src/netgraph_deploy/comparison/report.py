"""A comparison as terminal text or Markdown."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from netgraph_deploy.comparison.records import ComparedModel, ComparisonReport
from netgraph_deploy.comparison.statistics import ALL_DECISIONS, PointSummary
from netgraph_deploy.reporting.control_characters import escape_control_characters
from netgraph_deploy.reporting.markdown import escape_markdown, format_table
from netgraph_deploy.reporting.terminal import format_terminal_table
from netgraph_deploy.schema.metadata import UNTRAINED_NOTICE
from netgraph_deploy.schema.parity_measures import MEASURE_LABELS, describe_violation

PLOT_FILE = "compare.png"


class _Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


def format_model(model: ComparedModel) -> str:
    name = escape_control_characters(model["model"][:40])
    return f"{name} {model['model_sha256'][:12]} ({model['precision']}, {model['executed_by']['backend']})"


def _format_number(number: float | None) -> str:
    return "-" if number is None else f"{number:.3g}"


def _format_points(summary: PointSummary | None) -> list[str]:
    return list(map(_format_number, (summary["mean"], summary["p99"], summary["max"]) if summary else [None] * 3))


def _format_share(count: int, total: int) -> str:
    return f"{count / total:.1%} ({count:,} of {total:,})" if total else "-"


def _create_tables(report: ComparisonReport) -> Iterator[_Table]:
    models = [
        (label, format_model(model), model["executed_by"]["device"], f"{model['states_per_second']:,.0f}")
        for label, model in (("A", report["a"]), ("B", report["b"]))
    ]
    yield _Table("Models", ("", "model", "device", "states/s"), models, text_columns=3)

    by_decision = report["by_decision"].items()
    differences = [
        (
            decision_type,
            f"{row['states']:,}",
            _format_share(row["top_option_agrees"], row["decisions"]),
            *_format_points(row["option_points"]),
            *_format_points(row["win_points"]),
        )
        for decision_type, row in by_decision
    ]
    header = ("decision", "states", "same top option", "option mean", "p99", "max", "P(win) mean", "p99", "max")
    yield _Table("Differences in points", header, differences)

    if report["by_decision"][ALL_DECISIONS]["recorded_moves"]:
        moves = [
            (
                decision_type,
                *(
                    _format_share(count, row["recorded_moves"])
                    for count in (row["a_agrees_with_move"], row["b_agrees_with_move"])
                ),
            )
            for decision_type, row in by_decision
        ]
        yield _Table("Agreement with the move played", ("decision", "A", "B"), moves)

    worst = [
        (
            PurePath(row["file"]).name,
            row["kind"],
            str(row["index"]),
            str(row["line"] or "-"),
            _format_number(row["option_points"]),
            _format_number(row["win_points"]),
            {True: "yes", False: "no", None: "-"}[row["same_top_option"]],
        )
        for row in report["worst"]
    ]
    yield _Table(
        "Worst states",
        ("file", "decision", "index", "line", "option", "P(win)", "same top option"),
        worst,
        text_columns=2,
    )

    if limits := report["limits"]:
        measures = []
        for name, limit in limits.items():
            value = report["measures"].get(name)
            measures.append(
                (MEASURE_LABELS[name], *map(_format_number, (limit, value)), describe_violation(value, limit))
            )
        yield _Table("Parity limits", ("measure", "limit", "actual", ""), measures)


def _format_summary(report: ComparisonReport) -> list[str]:
    states = f"{report['states']:,} states of {escape_control_characters(report['file'])}"
    if report["passed"] is None:
        lines = [f"Compared on {states}. The networks differ, so no limit applies."]
    else:
        lines = [f"Parity {'passed' if report['passed'] else 'FAILED'} on {states}."]
    if report["skipped_states"]:
        lines.append(f"Skipped {report['skipped_states']:,} states in which a model's vocabulary has no leaf.")
    return lines + [UNTRAINED_NOTICE] * (report["a"]["untrained"] or report["b"]["untrained"])


def format_comparison_text(report: ComparisonReport) -> str:
    tables = [f"{table.title}\n{format_terminal_table(*table[1:])}" for table in _create_tables(report)]
    return "\n\n".join([*tables, "\n".join(_format_summary(report))])


def format_comparison_markdown(report: ComparisonReport) -> str:
    sections = ["# Comparison", *map(escape_markdown, _format_summary(report)), f"![Differences]({PLOT_FILE})"]
    for title, header, rows, text_columns in _create_tables(report):
        escaped = [list(map(escape_markdown, row)) for row in rows]
        sections += [f"## {title}", format_table(header, escaped, text_columns)]
    sections.append(
        "Points are percentage points of an option's softmax probability (the largest difference in a state) and of "
        "P(win). Option figures count the states that have two or more options; a state recorded without "
        "options has as options the nodes at which a policy head is read. Speeds are for batches that score every "
        "node, through a cache that starts empty."
    )
    return "\n\n".join(sections) + "\n"
