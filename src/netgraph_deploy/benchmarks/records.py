"""A benchmark card's data, as card.json stores it."""

from typing import TypedDict

from netgraph_deploy.benchmarks.calls import CallName
from netgraph_deploy.benchmarks.footprint import Footprint
from netgraph_deploy.benchmarks.game_workload import GameWorkload
from netgraph_deploy.benchmarks.timer import Timing
from netgraph_deploy.goldens.parity import ParityReport


class HitRates(TypedDict):
    result: float
    subtree: float


class Row(TypedDict):
    workload: str
    cache: bool
    call: CallName
    batch: int | None
    """None is the trace's recorded requests."""
    rounds: int
    """Passes over the workload, each from an empty cache."""
    timing: Timing
    hit_rates: HitRates | None
    reference: Timing | None
    """Of a random sample of the same calls, interleaved with them."""
    ratio_to_pytorch: float | None
    """Of the mean times."""


class JavaResult(TypedDict):
    workload: str
    call: CallName
    runtime: str
    """The versions of Java and ONNX Runtime, as the timed process reported them."""
    timing: Timing


class WorkloadSummary(TypedDict):
    file: str
    start: int
    states: int
    requests: int | None
    has_decisions: bool
    """If not, the options of `decide` are synthetic."""
    repeated_share: float


class ReplayRow(TypedDict):
    workload: str
    batch: int | None
    """States per request. None is the trace's recorded requests."""
    clients: int
    states: int
    is_binary: bool
    timing: Timing
    """Of `netgraph serve`."""
    other_timing: Timing
    ratio_to_other: float
    """Of the states per second."""
    max_score_difference: float
    """Between the two servers, over the whole workload."""


class ServerComparison(TypedDict):
    url: str
    workloads: dict[str, WorkloadSummary]
    rows: list[ReplayRow]


class Machine(TypedDict):
    processor: str
    cores: int
    gpu: str | None
    system: str
    python: str
    netgraph_deploy: str
    threads: int | None


class Card(TypedDict):
    date: str
    model_sha256: str
    parity: ParityReport
    machine: Machine
    reference: str
    """Its description; if it was not timed, how to get it."""
    workloads: dict[str, WorkloadSummary]
    footprint: Footprint
    rows: list[Row]
    java: list[JavaResult]
    servers: ServerComparison | None
    games: GameWorkload | None


def select_rows(card: Card, **expected: object) -> list[Row]:
    """The rows that have these values."""
    return [row for row in card["rows"] if expected.items() <= row.items()]


def select_java_results(card: Card, row: Row) -> list[JavaResult]:
    """The Java library's result for the same calls as `row`, if it was timed."""
    key = row["workload"], row["call"]
    return [java for java in card["java"] if row["cache"] and (java["workload"], java["call"]) == key]


def format_batch(batch_size: int | None) -> str:
    return "recorded" if batch_size is None else str(batch_size)


def format_repeats(summary: WorkloadSummary) -> str:
    return "{repeated_share:.0%} of the {states:,} states repeat an earlier one".format_map(summary)
