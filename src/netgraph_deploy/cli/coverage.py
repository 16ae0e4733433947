"""`netgraph coverage`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from netgraph_deploy.cli.options import CHECK_FAILED, DONE, STATES_HELP, BundleArgument, JsonOption
from netgraph_deploy.errors import InputError
from netgraph_deploy.schema.limits import MAX_MISSING_SHARE, MAX_RARE_STATES, MIN_COVERAGE


def run_coverage(
    bundle: BundleArgument,
    paths: Annotated[list[Path], Argument(help=STATES_HELP, show_default=False)],
    names: Annotated[Path | None, Option(metavar="FILE", help="The encoder's strings, one per line.")] = None,
    min_coverage: Annotated[float, Option(metavar="PERCENT", help="Fail below this coverage.")] = 100 * MIN_COVERAGE,
    max_share: Annotated[
        float, Option(metavar="PERCENT", help="Fail if one unknown id occurs in a larger share of the states.")
    ] = 100 * MAX_MISSING_SHARE,
    rare_states: Annotated[
        int,
        Option(metavar="N", min=0, help="Accept unknown ids that occur in at most N states, as training omits them."),
    ] = MAX_RARE_STATES,
    top: Annotated[int, Option(metavar="N", min=0, help="The number of missing ids to list.")] = 20,
    as_json: JsonOption = False,
) -> int:
    """Show how much of some states the vocabulary contains."""
    from netgraph_deploy.api.bundle_resolver import find_bundle
    from netgraph_deploy.cli.progress import show_progress
    from netgraph_deploy.coverage.causes import CoverageLimits
    from netgraph_deploy.coverage.measurement import measure_coverage
    from netgraph_deploy.coverage.report import format_coverage_report

    for flag, percent in (("--min-coverage", min_coverage), ("--max-share", max_share)):
        if not 0 <= percent <= 100:  # typer's own range check accepts NaN, which would pass every file
            raise InputError(f"{flag} is {percent}; it must be in [0, 100]")
    model = find_bundle(bundle).model.drop_content()
    limits = CoverageLimits(min_coverage / 100, max_share / 100, rare_states)
    with show_progress() as report_progress:
        report = measure_coverage(model, paths, names, limits, report_progress)
    print(json.dumps(report, indent=1) if as_json else format_coverage_report(report, top))
    return DONE if report["passed"] else CHECK_FAILED
