"""Where a call's time goes, from ONNX Runtime's profiler."""

import math
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from pathlib import Path

import msgspec
import onnxruntime as ort

from netgraph_deploy.benchmarks.traces import Position
from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.errors import InputError
from netgraph_deploy.reporting.terminal import format_terminal_table
from netgraph_deploy.runtime.backends.cpu.backend import CpuBackend
from netgraph_deploy.runtime.sessions import create_session_options
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.decisions import DecisionQuery

# The profiler writes over 0.5 MB per call, so it sees only some blocks of consecutive calls.
_MAX_BLOCKS, _CALLS_PER_BLOCK = 10, 16
_CONTROL_FLOW = ("If", "Loop", "Scan")
_NODE_NAME = re.compile(r".*_\d+(_|$)")
_LISTED_OPERATORS = 20


class EventArguments(msgspec.Struct):
    op_name: str = ""


class Event(msgspec.Struct):
    """An entry of the profiler's file. Times are in microseconds."""

    name: str
    ts: int
    dur: int
    args: EventArguments


@dataclass
class Cost:
    microseconds: float = 0
    operator_count: int = 0


@dataclass
class Profile:
    """Totals over `call_count` calls. A scope includes its nested scopes."""

    call_count: int = 0
    by_scope: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))
    by_operator: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))


class _ProfilingBackend(CpuBackend):
    def __init__(self, model: ModelFile, threads: int, directory: str) -> None:
        super().__init__(model.info, model.path, threads)
        options = create_session_options(threads)
        options.enable_profiling, options.profile_file_prefix = True, str(Path(directory) / "profile")
        self._session = ort.InferenceSession(str(model.path), options, providers=["CPUExecutionProvider"])

    def read_events(self) -> list[Event]:
        return msgspec.json.decode(Path(self._session.end_profiling()).read_bytes(), type=list[Event])


def _get_scopes(node_name: str) -> Iterator[str]:
    """Outermost first. The optimizer appends further path components to the name of a fused node."""
    parts = list(takewhile(lambda part: not _NODE_NAME.match(part), node_name.split("/")[:-1]))
    return accumulate(parts or ["other"], "{}/{}".format)


def summarize_events(events: Iterable[Event]) -> Profile:
    """Events come in order of completion. An If or Loop counts without the time of its subgraphs' runs."""
    profile, graph_runs = Profile(), list[Event]()
    for event in events:
        if event.name == "model_run":
            profile.call_count += 1
            graph_runs.clear()
        elif event.name == "SequentialExecutor::Execute":
            graph_runs.append(event)
        elif operator := event.args.op_name:
            duration = event.dur
            while operator in _CONTROL_FLOW and graph_runs and graph_runs[-1].ts >= event.ts:
                duration -= graph_runs.pop().dur
            for cost in (
                profile.by_operator[operator],
                *(profile.by_scope[scope] for scope in _get_scopes(event.name)),
            ):
                cost.microseconds += duration
                cost.operator_count += 1
    return profile


def _create_search_batch(position: Position) -> StateBatch:
    nodes = DecisionQuery(position.graph_type, position.options).nodes if position.searcher_decides else []
    return pack_states([position.state]).select_nodes([nodes])


def profile_calls(model: ModelFile, positions: Sequence[Position], threads: int, *, use_cache: bool) -> Profile:
    """`decide` and `value` over a trace. An unprofiled session makes the other calls, through the same cache."""
    if model.info.precision in ("fp16", "bf16"):
        raise InputError(f"--profile requires fp32 or int8, because the CPU only emulates {model.info.precision}")
    stride = math.ceil(len(positions) / (_MAX_BLOCKS * _CALLS_PER_BLOCK))
    with (
        tempfile.TemporaryDirectory(prefix="netgraph-profile-") as directory,
        closing(CpuBackend(model.info, model.path, threads)) as plain,
        closing(_ProfilingBackend(model, threads, directory)) as profiled,
    ):
        profiled.run(_create_search_batch(positions[0]), None)  # allocates the session's memory
        cache = plain.create_cache(plain.capabilities.default_cache_entries) if use_cache else None
        for call_index, position in enumerate(positions):
            is_profiled = call_index // _CALLS_PER_BLOCK % stride == stride // 2
            (profiled if is_profiled else plain).run(_create_search_batch(position), cache)
        events = profiled.read_events()
    warm_up_end = next(index for index, event in enumerate(events) if event.name == "model_run")
    return summarize_events(events[warm_up_end + 1 :])


def _sum_costs(costs: Sequence[Cost]) -> Cost:
    return Cost(sum(cost.microseconds for cost in costs), sum(cost.operator_count for cost in costs))


def format_profile(title: str, profile: Profile) -> str:
    total = _sum_costs(list(profile.by_operator.values()))

    def format_costs(heading: str, costs: Iterable[tuple[str, Cost]]) -> str:
        rows = [
            (
                name,
                f"{cost.microseconds / profile.call_count / 1000:.3f}",
                f"{cost.microseconds / max(total.microseconds, 1):.1%}",
                f"{cost.operator_count / profile.call_count:.1f}",
            )
            for name, cost in (*costs, ("total", total))
        ]
        return format_terminal_table((heading, "ms per call", "share", "operators per call"), rows)

    scopes = [
        ("  " * scope.count("/") + scope.rpartition("/")[2], profile.by_scope[scope])
        for scope in sorted(profile.by_scope)
    ]
    operators = sorted(profile.by_operator.items(), key=lambda item: -item[1].microseconds)
    if others := operators[_LISTED_OPERATORS:]:
        operators[_LISTED_OPERATORS:] = [(f"{len(others)} others", _sum_costs([cost for _, cost in others]))]
    heading = f"{title}: {profile.call_count} calls profiled. The profiler inflates the time of small operators."
    return "\n\n".join((heading, format_costs("scope", scopes), format_costs("operator", operators)))
