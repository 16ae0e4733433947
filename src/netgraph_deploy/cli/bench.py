"""`netgraph bench`."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from netgraph_deploy.cli.options import DONE, BackendOption, BundleArgument, DeviceOption, ThreadsOption
from netgraph_deploy.cli.streams import print_message
from netgraph_deploy.errors import InputError
from netgraph_deploy.runtime.backends.registry import BACKENDS

if TYPE_CHECKING:
    from netgraph_deploy.benchmarks.records import Card, ServerComparison
    from netgraph_deploy.benchmarks.runner import BenchSettings
    from netgraph_deploy.benchmarks.traces import Workload
    from netgraph_deploy.bundle.model_file import ModelFile
    from netgraph_deploy.state_files.records import ReportProgress

_DEFAULT_CLIENT_COUNT = 8


@contextmanager
def _show_steps() -> Iterator["ReportProgress"]:
    from netgraph_deploy.cli.log_filters import omit_model_warnings
    from netgraph_deploy.cli.progress import show_progress

    printed_steps = set()

    def print_step(description: str, share: float | None) -> None:
        if description not in printed_steps:
            printed_steps.add(description)
            print_message(f"{share or 0:4.0%} {description}")

    # The packaged traces' coverage says nothing about the user's encoder.
    with omit_model_warnings(omit_drift=True), show_progress(print_step) as report_progress:
        yield report_progress


def _print_profiles(model: "ModelFile", traces: Sequence["Workload"], threads: int) -> None:
    from netgraph_deploy.benchmarks.profiler import format_profile, profile_calls

    for trace, use_cache in (*((trace, True) for trace in traces), (traces[0], False)):
        profile = profile_calls(model, trace.positions, threads, use_cache=use_cache)
        print(format_profile(f"{trace.name}, cache {'on' if use_cache else 'off'}", profile), end="\n\n", flush=True)


def _print_server_table(servers: "ServerComparison") -> None:
    from netgraph_deploy.benchmarks.server_report import create_server_table, format_score_difference
    from netgraph_deploy.reporting.terminal import format_terminal_table

    table = format_terminal_table(*create_server_table(servers), text_columns=2)
    print(table, format_score_difference(servers), sep="\n", end="\n\n")


def _print_summary(card: "Card") -> None:
    from netgraph_deploy.benchmarks.markdown import format_headlines, format_parity, format_partial_gains
    from netgraph_deploy.schema.metadata import UNTRAINED_NOTICE

    if card["servers"]:
        _print_server_table(card["servers"])
    print(*format_headlines(card), format_partial_gains(card), f"{format_parity(card)}.", sep="\n")
    if not card["rows"][0]["reference"]:
        print(card["reference"])
    if card["parity"]["untrained"]:
        print(UNTRAINED_NOTICE)
    sys.stdout.flush()


def _write_card(card: "Card", output: Path) -> None:
    from netgraph_deploy.benchmarks.markdown import PLOT_FILE, format_card
    from netgraph_deploy.benchmarks.plot import save_plot
    from netgraph_deploy.files.atomic_write import write_atomically
    from netgraph_deploy.reporting.control_characters import escape_control_characters

    try:
        _print_summary(card)  # first, so that a full disk does not lose the result
    finally:  # nor does a closed pipe
        write_atomically(output / "card.json", json.dumps(card, separators=(",", ":")).encode())
        write_atomically(output / "card.md", format_card(card).encode())
        save_plot(card, output / PLOT_FILE)
    print(f"Wrote card.md, {PLOT_FILE} and card.json to {escape_control_characters(output)}")


def _run_measurements(settings: "BenchSettings", output: Path | None, *, is_profiling: bool) -> None:
    from netgraph_deploy.api.bundle_resolver import find_bundle
    from netgraph_deploy.benchmarks.runner import measure_card, measure_servers, read_traces
    from netgraph_deploy.benchmarks.server_report import format_server_headlines

    bundle = find_bundle(settings.bundle)
    traces = read_traces(settings, bundle.model.info.architecture.get_family())
    if is_profiling:
        _print_profiles(bundle.model, traces, settings.config.threads or 1)
    if output is not None:
        output.mkdir(parents=True, exist_ok=True)
        with _show_steps() as report_progress:
            card = measure_card(settings, bundle, traces, report_progress)
        _write_card(card, output)
    elif settings.other_url:
        with _show_steps() as report_progress:
            servers = measure_servers(settings.other_url, settings, bundle, traces, report_progress)
        _print_server_table(servers)
        print(*format_server_headlines(servers), sep="\n")


def run_bench(
    bundle: BundleArgument,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIRECTORY", help="Where to write the card.")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="URL", help="Time this running graph server beside `netgraph serve`. Needs no -o.")
    ] = None,
    clients: Annotated[
        int, Option(metavar="N", min=1, max=256, help="With --against: concurrent clients, timed beside one client.")
    ] = _DEFAULT_CLIENT_COUNT,
    request_size: Annotated[
        int | None,
        Option(metavar="N", min=1, max=4096, help="With --against: states per request. Default: as recorded, or 1."),
    ] = None,
    backend: BackendOption = "cpu",
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    games: Annotated[
        Path | None, Option(metavar="FILE", help="DraftZero self-play games, for the calls per game.")
    ] = None,
    trace: Annotated[Path | None, Option(metavar="FILE", help="States to use instead of the packaged traces.")] = None,
    java: Annotated[
        str | None, Option(metavar="CLASSPATH", help="Also time the Java library, from this class path.")
    ] = None,
    start: Annotated[int, Option(metavar="N", min=0, max=10**9, help="The index of each trace's first state.")] = 0,
    limit: Annotated[
        int | None,
        Option(
            metavar="N", min=8, max=10**6, help="The maximum states per workload. Default: all, or 2000 of --trace."
        ),
    ] = None,
    profile: Annotated[
        bool, Option("--profile", help="Print the time per call by scope and by operator. Needs no -o.")
    ] = False,
) -> int:
    """Write a benchmark card, time another server, or profile a call."""
    if output is None and against is None and not profile:
        raise InputError("specify -o DIRECTORY for a card, --against URL, or --profile")
    if against is None and (request_size or clients != _DEFAULT_CLIENT_COUNT):
        raise InputError("--clients and --request-size require --against URL")
    if profile and BACKENDS[backend].is_gpu:
        raise InputError("--profile uses ONNX Runtime's profiler, so it requires the cpu backend")
    from netgraph_deploy.benchmarks.runner import BenchSettings, require_server
    from netgraph_deploy.runtime.backends.config import BackendConfig

    settings = BenchSettings(
        bundle=bundle,
        config=BackendConfig(backend, threads, device),
        trace=trace,
        start=start,
        limit=limit,
        games=games,
        java_class_path=java,
        other_url=None if against is None else require_server(against),
        client_count=clients,
        request_size=request_size,
    )
    _run_measurements(settings, output, is_profiling=profile)
    return DONE
