"""Runs the measurements of a card."""

import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path

from netgraph_deploy.api.check import check
from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.benchmarks.baseline import create_baseline
from netgraph_deploy.benchmarks.game_workload import read_game_workload
from netgraph_deploy.benchmarks.measurement import measure_row
from netgraph_deploy.benchmarks.records import Card, Machine, ServerComparison, WorkloadSummary
from netgraph_deploy.benchmarks.replay import replay_workload
from netgraph_deploy.benchmarks.schedule import schedule_rows
from netgraph_deploy.benchmarks.server_process import run_server_process
from netgraph_deploy.benchmarks.subprocesses import measure_footprint, time_java
from netgraph_deploy.benchmarks.traces import (
    GOLDENS,
    PACKAGED_TRACES,
    Workload,
    compute_repeated_share,
    create_batches,
    read_workload,
)
from netgraph_deploy.bundle.reader import GOLDENS_FILE, Bundle
from netgraph_deploy.errors import InputError, ParityError
from netgraph_deploy.goldens.parity import ParityReport
from netgraph_deploy.goldens.report import format_report
from netgraph_deploy.protocol.client import GraphClient
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.machine import count_usable_cores, get_processor_name
from netgraph_deploy.schema.families import Family
from netgraph_deploy.state_files.records import ReportProgress

_MAX_FOOTPRINT_STATES = 1000
_DEFAULT_LIMIT = 2000  # for a user's file, which may be of any size


@dataclass(frozen=True, kw_only=True)
class BenchSettings:
    """The flags of `netgraph bench`."""

    bundle: str
    config: BackendConfig
    trace: Path | None
    start: int
    limit: int | None
    games: Path | None
    java_class_path: str | None
    other_url: str | None
    client_count: int
    request_size: int | None


def read_traces(settings: BenchSettings, family: Family) -> list[Workload]:
    """The user's trace, or else the family's packaged ones."""
    if settings.trace:
        return [read_workload("custom", settings.trace, family, settings.limit or _DEFAULT_LIMIT, settings.start)]
    paths = PACKAGED_TRACES[family.name]
    return [read_workload(name, path, family, settings.limit, settings.start) for name, path in paths.items()]


def _describe_machine(net: Evaluator, config: BackendConfig) -> Machine:
    return Machine(
        processor=get_processor_name(),
        cores=count_usable_cores(),
        gpu=net.identity["device"] if net.capabilities.on_gpu else None,
        system=f"{platform.system()} {platform.release()}",
        python=platform.python_version(),
        netgraph_deploy=version("netgraph-deploy"),
        threads=config.threads or (None if config.registration.is_gpu else 1),
    )


def _summarize_workload(workload: Workload) -> WorkloadSummary:
    return WorkloadSummary(
        file=workload.path.name,
        start=workload.start,
        states=len(workload.positions),
        requests=len(create_batches(workload.positions, None)) if workload.has_requests else None,
        has_decisions=workload.has_decisions,
        repeated_share=compute_repeated_share([position.state for position in workload.positions]),
    )


def _require_parity(settings: BenchSettings, report_progress: ReportProgress) -> ParityReport:
    report_progress("Checking parity", 0)
    parity = check(settings.bundle, **asdict(settings.config))
    if not parity["passed"]:
        raise ParityError(f"{format_report(parity)}\n\nNothing was timed.", parity)
    return parity


def _replay_traces(
    url: str, settings: BenchSettings, bundle: Bundle, traces: Sequence[Workload], report_progress: ReportProgress
) -> ServerComparison:
    family, rows = bundle.model.info.architecture.get_family(), []
    report_progress("Starting netgraph serve", 0.02)
    with run_server_process(bundle.directory or bundle.model.path, settings.config) as own_url:
        for trace in traces:
            report_progress(f"Replaying {trace.name} against both servers", 0.03)
            rows += replay_workload(
                own_url, url, trace, family, client_count=settings.client_count, request_size=settings.request_size
            )
    workloads = {trace.name: _summarize_workload(trace) for trace in traces}
    return ServerComparison(url=url, workloads=workloads, rows=rows)


def require_server(url: str) -> str:
    """The normalized URL of a server that accepts connections."""
    with GraphClient(url) as client:
        client.connect()
    return client.url


def measure_servers(
    url: str, settings: BenchSettings, bundle: Bundle, traces: Sequence[Workload], report_progress: ReportProgress
) -> ServerComparison:
    """The server at `url` beside `netgraph serve`. Raises ParityError if the bundle fails its goldens."""
    _require_parity(settings, report_progress)
    return _replay_traces(url, settings, bundle, traces, report_progress)


def measure_card(
    settings: BenchSettings, bundle: Bundle, traces: Sequence[Workload], report_progress: ReportProgress
) -> Card:
    """Raises ParityError if the bundle fails its goldens on this backend."""
    config, model, url = settings.config, bundle.model, settings.other_url
    games = read_game_workload(settings.games) if settings.games else None
    parity = _require_parity(settings, report_progress)
    family = model.info.architecture.get_family()
    goldens = read_workload(GOLDENS, bundle.get_file(GOLDENS_FILE), family, settings.limit or _DEFAULT_LIMIT)
    workloads = {workload.name: workload for workload in (*traces, goldens)}
    servers = _replay_traces(url, settings, bundle, traces, report_progress) if url else None
    report_progress("Measuring load time and memory", 0.05)
    footprint = measure_footprint(model.path, config, traces[0].positions[:_MAX_FOOTPRINT_STATES])

    with (
        Evaluator(settings.bundle, **asdict(config)) as cached,
        Evaluator(settings.bundle, cache=False, **asdict(config)) as uncached,
    ):
        if {parity["model_sha256"], cached.bundle.model.sha256, uncached.bundle.model.sha256} != {model.sha256}:
            raise InputError(f"{settings.bundle} changed while it was being measured; try again")
        on_gpu = cached.capabilities.on_gpu
        baseline = create_baseline(model.info, config, on_gpu=on_gpu)
        specs, rows, java = list(schedule_rows(traces, on_gpu=on_gpu)), [], []
        for row_index, spec in enumerate(specs):
            step = f"Timing {spec.workload}, cache {'on' if spec.cache else 'off'}"
            report_progress(step, 0.1 + 0.9 * row_index / len(specs))
            workload = workloads[spec.workload]
            if batches := create_batches(workload.positions, spec.batch_size):
                rows.append(measure_row(spec, cached if spec.cache else uncached, batches, baseline.reference))
            if settings.java_class_path and spec.cache and spec.call in ("decide and value", "decide", "value"):
                java.append(time_java(settings.java_class_path, model.path, workload, spec.call))
    return Card(
        date=date.today().isoformat(),
        model_sha256=model.sha256,
        parity=parity,
        machine=_describe_machine(cached, config),
        reference=baseline.description,
        workloads={name: _summarize_workload(workload) for name, workload in workloads.items()},
        footprint=footprint,
        rows=rows,
        java=java,
        servers=servers,
        games=games,
    )
