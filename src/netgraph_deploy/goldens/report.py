"""A parity report as text."""

from netgraph_deploy.goldens.metrics import ModeReport, TopOptionChange, WorstGolden
from netgraph_deploy.goldens.parity import ParityReport
from netgraph_deploy.reporting.control_characters import escape_control_characters
from netgraph_deploy.schema.parity_measures import MEASURE_LABELS, describe_violation, get_lower_precision

_LISTED_CHANGES = 5


def format_executor(report: ParityReport) -> str:
    """The library and device that ran the check."""
    identity = report["executed_by"]
    return "{library} on {device}".format_map(identity) + (
        f"; {identity['arithmetic']}" if "arithmetic" in identity else ""
    )


def format_status(report: ParityReport) -> str:
    status = f"Parity {'passed' if report['passed'] else 'FAILED'}"
    if server := report.get("against"):
        precision = get_lower_precision(report["precision"], server["precision"])
        return f"{status}: {precision} limits, {report['goldens']} states, against {server['url']}"
    return f"{status}: {report['precision']} limits, {report['goldens']} goldens"


def _format_measures(modes: dict[str, ModeReport], limits: dict[str, float]) -> list[str]:
    from netgraph_deploy.reporting.terminal import format_terminal_table

    rows = []
    for name, label in MEASURE_LABELS.items():
        values, limit = [mode["measures"].get(name) for mode in modes.values()], limits.get(name)
        largest = max((value for value in values if value is not None), default=None)
        if largest is not None or limit is not None:
            cells = ["-" if value is None else format(value, ".3g") for value in (limit, *values)]
            rows.append([label, *cells, describe_violation(largest, limit)])
    rows.append(["same top option", "", *(str(mode["top_option_agrees"]) for mode in modes.values()), ""])
    return format_terminal_table(["", "limit", *modes, ""], rows).split("\n")


def _format_details(name: str, mode: ModeReport, *, is_against_server: bool) -> list[str]:
    def format_difference(row: WorstGolden) -> str:
        return f"{row.get('location', f'#{row["golden"]}')} ({row['measure']} {row['difference']:.3g})"

    def format_change(row: TopOptionChange) -> str:
        return (
            f"{row.get('location', f'Golden #{row["golden"]}')}: top option {row['top']}, not {row['reference_top']}; "
            f"the {'bundle' if is_against_server else 'reference'}'s margin is {row['margin']:.3g}"
        )

    worst, changes = map(format_difference, mode["worst"]), mode["top_option_changes"][:_LISTED_CHANGES]
    if is_against_server:
        return [f"Worst states, {name}:", *(f"  {line}" for line in worst), *map(format_change, changes)]
    return [f"Worst goldens, {name}: {', '.join(worst)}", *map(format_change, changes)]


def format_report(report: ParityReport) -> str:
    """Each measure beside its limit, the worst goldens, and changes of top option."""
    lines = [
        format_status(report),
        f"Model {report['model']!r} ({report['model_sha256'][:12]}), run by {format_executor(report)}",
        "",
        *(f"{name}: {mode['error']}" for name, mode in report["modes"].items() if "error" in mode),
    ]
    server = report.get("against")
    if modes := {name.replace("_", " "): mode for name, mode in report["modes"].items() if "measures" in mode}:
        # The modes differ little, so the details are those of the first that failed.
        name, mode = min(modes.items(), key=lambda item: item[1]["passed"])
        lines += [*_format_measures(modes, report["limits"]), ""]
        lines += _format_details(name, mode, is_against_server=server is not None)
        if server and not report["passed"] and server["precision"] == "fp32":
            lines.append("If the server computes in a lower precision, as on a GPU, name it with --against-precision.")
    if server and server["skipped_states"]:
        lines.append(f"Skipped {server['skipped_states']:,} states in which the bundle's vocabulary has no leaf.")
    if kept := report.get("int8_layers_kept_in_fp32"):
        lines.append(f"Kept in fp32 to meet the limits: {', '.join(kept)}")
    return "\n".join(map(escape_control_characters, lines))
