"""A coverage report as text."""

from collections import Counter
from typing import cast

from netgraph_deploy.coverage.causes import ClassifiedId
from netgraph_deploy.coverage.measurement import CoverageReport
from netgraph_deploy.reporting.terminal import format_terminal_table
from netgraph_deploy.schema.coverage import CoverageSummary, MissingId
from netgraph_deploy.schema.metadata import UNTRAINED_NOTICE

_LISTED_PROBLEMS = 8


def _format_decisions(report: CoverageReport) -> str:
    def format_row(decision_type: str, summary: CoverageSummary, baseline: str | None) -> tuple[str, ...]:
        leaves, labels = f"{summary['leaf_coverage']:.3%}", f"{summary['edge_label_coverage']:.3%}"
        return decision_type, f"{summary['states']:,}", leaves, baseline or "-", labels

    rows = [format_row(name, summary, summary["baseline"]) for name, summary in report["by_decision"].items()]
    header = ("decision", "states", "leaves known", "on the card", "labels known")
    return format_terminal_table(header, [*rows, format_row("all", report, None)])


def _format_missing(id_type: str, missing: list[MissingId], occurrence_count: int, game_count: int, top: int) -> str:
    entries = cast(list[ClassifiedId], missing)
    causes = Counter(entry["likely_cause"] for entry in entries if "likely_cause" in entry)
    heading = f"Missing {id_type}: {len(entries):,} ids, {occurrence_count:,} occurrences"
    if causes:
        heading += ". Likely cause: " + ", ".join(f"{cause} for {count:,}" for cause, count in sorted(causes.items()))
    rows = [
        (
            str(entry["id"]),
            repr(entry["name"]) if "name" in entry else "-",
            entry.get("likely_cause", "-") + (f" (known as {entry['known_as']!r})" if "known_as" in entry else ""),
            f"{entry['share']:.1%}",
            f"{entry['games']} of {game_count}" if game_count else "-",
        )
        for entry in entries[:top]
    ]
    lines = [heading]
    if rows:
        lines.append(format_terminal_table(("id", "name", "likely cause", "states", "games"), rows, text_columns=3))
    if len(entries) > top:
        lines.append(f"{len(entries) - top:,} more; --top N or --json lists them")
    return "\n".join(lines)


def format_coverage_report(report: CoverageReport, top: int) -> str:
    """`top` is the number of missing ids to list, of leaves and of edge labels."""
    sections = [f"Model {report['model']!r} ({report['model_sha256'][:12]})", _format_decisions(report)]
    for id_type, missing, occurrence_count in (
        ("leaves", report["missing_leaves"], report["unknown_leaves"]),
        ("edge labels", report["missing_edge_labels"], report["unknown_edge_labels"]),
    ):
        if missing:
            sections.append(_format_missing(id_type, missing, occurrence_count, report["games"], top))
    problems = report["problems"][:_LISTED_PROBLEMS]
    if omitted_count := len(report["problems"]) - len(problems):
        problems.append(f"{omitted_count:,} more problems; --json lists them")
    status = [f"FAILED: {problem}" for problem in problems] or ["Coverage passed"]
    return "\n\n".join([*sections, "\n".join(status + [UNTRAINED_NOTICE] * report["untrained"])])
