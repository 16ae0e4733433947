"""A benchmark card's data, as card.json stores it."""

from typing import TypedDict

from netgraph_deploy.benchmarks.footprint import Footprint
from netgraph_deploy.benchmarks.game_workload import GameWorkload
from netgraph_deploy.benchmarks.timer import Timing
from netgraph_deploy.benchmarks.workloads import CallName
from netgraph_deploy.goldens.parity import ParityReport


class HitRates(TypedDict):
    result: float
    subtree: float


class Row(TypedDict):
    workload: str
    cache: bool
    call: CallName
    batch: int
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
    runtime: str
    timing: Timing


class WorkloadSummary(TypedDict):
    file: str
    states: int
    repeated_share: float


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
    games: GameWorkload | None


def select_rows(card: Card, **expected: object) -> list[Row]:
    """The rows that have these values."""
    return [row for row in card["rows"] if expected.items() <= row.items()]
