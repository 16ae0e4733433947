"""Runs the measurements of a card."""

import platform
from dataclasses import asdict, dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path

from netgraph_deploy.api.checking import check
from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.benchmarks.baseline import create_baseline
from netgraph_deploy.benchmarks.game_workload import read_game_workload
from netgraph_deploy.benchmarks.measurement import measure_row
from netgraph_deploy.benchmarks.records import Card, Machine, WorkloadSummary
from netgraph_deploy.benchmarks.repeats import compute_repeated_share
from netgraph_deploy.benchmarks.schedule import schedule_rows
from netgraph_deploy.benchmarks.subprocesses import measure_footprint, time_java
from netgraph_deploy.benchmarks.workloads import GOLDENS, Position, create_batches, read_positions
from netgraph_deploy.bundle.reading import GOLDENS_FILE
from netgraph_deploy.errors import InputError, ParityError
from netgraph_deploy.goldens.report import format_report
from netgraph_deploy.goldens.state_files.records import ReportProgress
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.machine import count_usable_cores, get_processor_name

_MAX_FOOTPRINT_STATES = 1000


@dataclass(frozen=True)
class CardSettings:
    bundle: str
    config: BackendConfig
    traces: dict[str, Path]
    """By workload name."""
    limit: int
    games: Path | None = None
    java_class_path: str | None = None


def _describe_machine(net: Evaluator, config: BackendConfig) -> Machine:
    return Machine(
        processor=get_processor_name(),
        cores=count_usable_cores(),
        gpu=net.identity["device"] if net.capabilities.on_gpu else None,
        system=f"{platform.system()} {platform.release()}",
        python=platform.python_version(),
        netgraph_deploy=version("netgraph-deploy"),
        threads=config.threads or (1 if config.backend == "cpu" else None),
    )


def _summarize_workload(path: Path, positions: list[Position]) -> WorkloadSummary:
    share = compute_repeated_share([position.state for position in positions])
    return WorkloadSummary(file=path.name, states=len(positions), repeated_share=share)


def measure_card(settings: CardSettings, report_progress: ReportProgress) -> Card:
    """Raises ParityError if the bundle fails its goldens on this backend."""
    config, traces = settings.config, list(settings.traces)
    games = read_game_workload(settings.games) if settings.games else None
    positions = {name: read_positions(path, settings.limit) for name, path in settings.traces.items()}
    report_progress("Checking parity", 0)
    parity = check(settings.bundle, **asdict(config))
    if not parity["passed"]:
        raise ParityError(f"{format_report(parity)}\n\nNo card was written.", parity)

    with (
        Evaluator(settings.bundle, **asdict(config)) as cached,
        Evaluator(settings.bundle, cache=False, **asdict(config)) as uncached,
    ):
        model, on_gpu = cached.bundle.model, cached.capabilities.on_gpu
        if {model.sha256, uncached.bundle.model.sha256} != {parity["model_sha256"]}:
            raise InputError(f"{settings.bundle} changed while it was being loaded; try again")
        paths = settings.traces | {GOLDENS: cached.bundle.get_file(GOLDENS_FILE)}
        positions[GOLDENS] = read_positions(paths[GOLDENS], settings.limit)
        report_progress("Measuring load time and memory", 0.05)
        footprint = measure_footprint(model.path, config, positions[traces[0]][:_MAX_FOOTPRINT_STATES])
        baseline = create_baseline(model.info, config, on_gpu=on_gpu)
        specs = [x for x in schedule_rows(traces, on_gpu=on_gpu) if x.batch_size <= len(positions[x.workload])]
        rows, java = [], []
        for row_index, spec in enumerate(specs):
            step = f"Timing {spec.workload}, cache {'on' if spec.cache else 'off'}"
            report_progress(step, 0.1 + 0.9 * row_index / len(specs))
            batches = create_batches(positions[spec.workload], spec.batch_size)
            is_warm = spec.inputs in (earlier.inputs for earlier in specs[:row_index])
            net = cached if spec.cache else uncached
            rows.append(measure_row(spec, net, batches, baseline.reference, is_warm=is_warm))
            if settings.java_class_path and spec.call == "decide and value":
                java.append(time_java(settings.java_class_path, model.path, spec.workload, positions[spec.workload]))
    return Card(
        date=date.today().isoformat(),
        model_sha256=model.sha256,
        parity=parity,
        machine=_describe_machine(cached, config),
        reference=baseline.description,
        workloads={name: _summarize_workload(path, positions[name]) for name, path in paths.items()},
        footprint=footprint,
        rows=rows,
        java=java,
        games=games,
    )
