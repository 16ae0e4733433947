"""The result of a comparison."""

from typing import TypedDict

from netgraph_deploy.comparison.statistics import DecisionSummary, WorstState
from netgraph_deploy.settings import Precision


class ComparedModel(TypedDict):
    model: str
    model_sha256: str
    precision: Precision
    untrained: bool
    executed_by: dict[str, str]
    states_per_second: float
    """In batches that score every node, through a cache that starts empty."""


class ComparisonReport(TypedDict):
    passed: bool | None
    """None for two different networks, to which no limit applies."""
    a: ComparedModel
    b: ComparedModel
    file: str
    """Its name, or the number of files."""
    states: int
    skipped_states: int
    """States in which a model knows no leaf."""
    limits: dict[str, float]
    measures: dict[str, float]
    by_decision: dict[str, DecisionSummary]
    worst: list[WorstState]
    tails: dict[str, list[tuple[float, float]]]
    """For `option_points` and `win_points`: thresholds, each with the share of states above it."""
