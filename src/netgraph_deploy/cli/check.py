"""`netgraph check`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from netgraph_deploy.cli.options import (
    CHECK_FAILED,
    DONE,
    BackendOption,
    BundleArgument,
    DeviceOption,
    JsonOption,
    StatesOption,
    ThreadsOption,
)
from netgraph_deploy.errors import InputError
from netgraph_deploy.settings import Precision

if TYPE_CHECKING:
    from netgraph_deploy.goldens.parity import ParityReport


def print_report(report: "ParityReport", *, as_json: bool) -> int:
    """Returns the report's exit status."""
    from netgraph_deploy.goldens.report import format_report
    from netgraph_deploy.schema.metadata import UNTRAINED_NOTICE

    if as_json:
        print(json.dumps(report, indent=1))
    else:
        print(format_report(report) + f"\n{UNTRAINED_NOTICE}" * report["untrained"])
    return DONE if report["passed"] else CHECK_FAILED


def run_check(
    bundle: BundleArgument,
    goldens: Annotated[Path | None, Option(metavar="FILE", help="Goldens to use instead of the bundle's.")] = None,
    against: Annotated[
        str | None,
        Option(metavar="URL", help="Compare with a running graph server, by default on the goldens' states."),
    ] = None,
    states: StatesOption = None,
    against_precision: Annotated[
        Precision | None, Option(help="The server's precision, if it is lower than the bundle's.")
    ] = None,
    backend: BackendOption = "cpu",
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> int:
    """Compare a bundle with goldens, or with a running graph server."""
    from netgraph_deploy.api.check import check

    if against is None:
        if states or against_precision:
            raise InputError("--states and --against-precision require --against URL; for other goldens, use --goldens")
        return print_report(check(bundle, goldens, backend=backend, threads=threads, device=device), as_json=as_json)
    if goldens:
        raise InputError("--goldens does not apply with --against; to send a file's states, use --states")

    from netgraph_deploy.api.server_check import check_against
    from netgraph_deploy.cli.log_filters import omit_model_warnings
    from netgraph_deploy.cli.progress import show_progress

    with omit_model_warnings(), show_progress() as report_progress:
        report = check_against(
            bundle,
            against,
            states or None,
            against_precision=against_precision or "fp32",
            backend=backend,
            threads=threads,
            device=device,
            report_progress=report_progress,
        )
    return print_report(report, as_json=as_json)
