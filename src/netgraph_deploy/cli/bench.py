"""`netgraph bench`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from netgraph_deploy.cli.options import DONE, BackendOption, BundleArgument, DeviceOption, ThreadsOption
from netgraph_deploy.errors import InputError

if TYPE_CHECKING:
    from netgraph_deploy.benchmarks.runner import CardSettings


def _print_profiles(settings: "CardSettings") -> None:
    from netgraph_deploy.api.locating import find_bundle
    from netgraph_deploy.benchmarks.profiler import format_profile, profile_calls
    from netgraph_deploy.benchmarks.workloads import read_positions

    if settings.config.backend != "cpu":
        raise InputError("--profile uses ONNX Runtime's profiler, so it requires the cpu backend")
    model = find_bundle(settings.bundle).model
    traces = {name: read_positions(path, settings.limit) for name, path in settings.traces.items()}
    for name, use_cache in (*((name, True) for name in traces), (next(iter(traces)), False)):
        profile = profile_calls(model, traces[name], settings.config.threads or 1, use_cache=use_cache)
        print(format_profile(f"{name}, cache {'on' if use_cache else 'off'}", profile), end="\n\n", flush=True)


def _write_card(settings: "CardSettings", output: Path) -> None:
    from netgraph_deploy.benchmarks.markdown import PLOT_FILE, format_card, format_headlines, format_parity
    from netgraph_deploy.benchmarks.plot import save_plot
    from netgraph_deploy.benchmarks.runner import measure_card
    from netgraph_deploy.cli.log_filters import omit_model_warnings
    from netgraph_deploy.cli.progress import show_progress
    from netgraph_deploy.schema.metadata import UNTRAINED_NOTICE

    printed_steps = set()

    def print_step(description: str, share: float | None) -> None:
        if description not in printed_steps:
            printed_steps.add(description)
            print(f"{share or 0:4.0%} {description}", file=sys.stderr)

    output.mkdir(parents=True, exist_ok=True)
    # The packaged traces' coverage says nothing about the user's encoder.
    with omit_model_warnings(omit_drift=True), show_progress(print_step) as report_progress:
        card = measure_card(settings, report_progress)
    (output / "card.json").write_text(json.dumps(card, separators=(",", ":")), encoding="utf-8")
    (output / "card.md").write_text(format_card(card), encoding="utf-8", errors="replace")
    save_plot(card, output / PLOT_FILE)
    print(f"{format_parity(card)}.", *format_headlines(card), sep="\n")
    if not card["rows"][0]["reference"]:
        print(card["reference"])
    if card["parity"]["untrained"]:
        print(UNTRAINED_NOTICE)
    print(f"Wrote card.md, {PLOT_FILE} and card.json to {output}")


def run_bench(
    bundle: BundleArgument,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIRECTORY", help="Where to write the card.")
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
    limit: Annotated[int, Option(metavar="N", min=8, max=10**6, help="The maximum states per workload.")] = 2000,
    profile: Annotated[
        bool, Option("--profile", help="Print the time per call by scope and by operator. Needs no -o.")
    ] = False,
) -> int:
    """Write a benchmark card, or profile a call."""
    if output is None and not profile:
        raise InputError("specify -o DIRECTORY for a card, or --profile")
    from netgraph_deploy.benchmarks.runner import CardSettings
    from netgraph_deploy.benchmarks.workloads import PACKAGED_TRACES
    from netgraph_deploy.runtime.backends.config import BackendConfig

    traces = {"custom": trace} if trace else PACKAGED_TRACES
    settings = CardSettings(bundle, BackendConfig(backend, threads, device), traces, limit, games, java)
    if profile:
        _print_profiles(settings)
    if output is not None:
        _write_card(settings, output)
    return DONE
