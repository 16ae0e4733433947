"""`netgraph export`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from netgraph_deploy.cli.check import print_report
from netgraph_deploy.cli.options import JsonOption
from netgraph_deploy.errors import ParityError
from netgraph_deploy.reporting.control_characters import escape_control_characters
from netgraph_deploy.settings import DEFAULT_SOURCE, Precision, Target


def run_export(
    source: Annotated[
        str, Argument(help="A Hub id, a release directory, a checkpoint, `sample` or `sample-entity`.")
    ] = DEFAULT_SOURCE,
    output: Annotated[str, Option("--output", "-o", metavar="BUNDLE", help="The output directory.")] = "bundle",
    precision: Annotated[Precision, Option(help="The precision of the matmuls.")] = "fp32",
    target: Annotated[Target, Option(help="tensorrt adds an engine.")] = "onnx",
    states: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Generate goldens from this state file or directory (needs torch). Repeatable."),
    ] = None,
    as_json: JsonOption = False,
) -> int:
    """Write a bundle, if it passes its goldens."""
    from netgraph_deploy.api.export import export_bundle

    print(f"Exporting {escape_control_characters(source)} ({precision})", file=sys.stderr)
    try:
        report: Any = export_bundle(source, output, precision=precision, target=target, states=states)
    except ParityError as error:
        report = error.report
    status = print_report(report, as_json=as_json)
    sys.stdout.flush()
    print(
        f"Wrote {escape_control_characters(output)}" if report["passed"] else "No bundle was written.", file=sys.stderr
    )
    return status
