"""`netgraph compare`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from netgraph_deploy.cli.options import (
    CHECK_FAILED,
    DONE,
    BackendOption,
    DeviceOption,
    JsonOption,
    StatesOption,
    ThreadsOption,
)
from netgraph_deploy.settings import Precision

PrecisionOption = Annotated[Precision | None, Option(help="The precision at which a source is exported.")]


def run_compare(
    a: Annotated[str, Argument(help="The baseline: a bundle or a source.", show_default=False)],
    b: Annotated[str, Argument(help="The bundle or source to compare with it.", show_default=False)],
    states: StatesOption = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIRECTORY", help="Also write a Markdown report and a plot.")
    ] = None,
    precision_a: PrecisionOption = None,
    precision_b: PrecisionOption = None,
    backend_a: BackendOption = "cpu",
    backend_b: BackendOption = "cpu",
    device_a: DeviceOption = None,
    device_b: DeviceOption = None,
    threads: ThreadsOption = None,
    limit: Annotated[int | None, Option(metavar="N", help="Use only the first N states.")] = None,
    as_json: JsonOption = False,
) -> int:
    """Compare two models, precisions or backends on the same states, by default those of A's goldens."""
    from netgraph_deploy.api.compare import compare
    from netgraph_deploy.cli.log_filters import omit_model_warnings
    from netgraph_deploy.cli.progress import show_progress
    from netgraph_deploy.comparison.report import PLOT_FILE, format_comparison_markdown, format_comparison_text

    if output:
        output.mkdir(parents=True, exist_ok=True)
    with omit_model_warnings(), show_progress() as report_progress:
        report = compare(
            a,
            b,
            states or None,
            precision_a=precision_a,
            precision_b=precision_b,
            backend_a=backend_a,
            backend_b=backend_b,
            device_a=device_a,
            device_b=device_b,
            threads=threads,
            limit=limit,
            report_progress=report_progress,
        )
    # Printed first, so that the result survives a failure to write the files.
    print(json.dumps(report, indent=1) if as_json else format_comparison_text(report), flush=True)
    if output:
        from netgraph_deploy.comparison.plot import save_comparison_plot
        from netgraph_deploy.files.atomic_write import write_atomically
        from netgraph_deploy.reporting.control_characters import escape_control_characters

        write_atomically(output / "compare.md", format_comparison_markdown(report).encode())
        save_comparison_plot(report, output / PLOT_FILE)
        print(f"Wrote compare.md and {PLOT_FILE} to {escape_control_characters(output)}", file=sys.stderr)
    return CHECK_FAILED if report["passed"] is False else DONE
