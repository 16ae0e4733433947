"""The report of one mode of a check, which is one way of calling a model. Nothing here runs one."""

import heapq
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from netgraph_deploy.goldens.records import Golden
from netgraph_deploy.schema.parity_measures import (
    NODE_HEADS,
    OptionLogits,
    ParityMeasures,
    StateDifference,
    is_within_limits,
    measure_difference,
)

_WORST_COUNT = 5


class _StateReference(TypedDict):
    golden: int
    """Counted from 1, as lines are."""
    location: NotRequired[str]
    """The file and its line or state, in a check against a server."""


class TopOptionChange(_StateReference):
    top: int
    reference_top: int
    margin: float


class WorstGolden(_StateReference):
    measure: str
    difference: float


class ModeReport(TypedDict):
    """Has either `error`, or all the other optional keys."""

    passed: bool
    error: NotRequired[str]
    measures: NotRequired[dict[str, float]]
    top_option_agrees: NotRequired[int]
    top_option_changes: NotRequired[list[TopOptionChange]]
    worst: NotRequired[list[WorstGolden]]


def compare_scores(golden: Golden, scores: Mapping[str, Any], *, all_nodes: bool) -> StateDifference:
    """With `all_nodes`, per-node scores are compared too, if the golden has them."""
    logits = OptionLogits(golden.expected["option_logits"], golden.query.compute_logits(scores))
    actual = {name: score for name, score in scores.items() if all_nodes or name not in NODE_HEADS}
    return measure_difference(golden.expected, actual, [logits])


class ModeSummary:
    """Accumulates one mode's differences. The ratios between `ranking_limits` decide which states are the worst."""

    def __init__(self, ranking_limits: Mapping[str, float]) -> None:
        self.measures = ParityMeasures()
        self._ranking_limits = {name.removesuffix("_max"): limit for name, limit in ranking_limits.items()}
        self._state_count = 0
        self._changes: list[TopOptionChange] = []
        self._worst: list[tuple[float, int, WorstGolden]] = []

    def add(self, difference: StateDifference, location: str | None = None) -> None:
        self.measures.add(difference)
        self._state_count += 1
        reference = _StateReference(golden=self._state_count)
        if location:
            reference["location"] = location
        if (top := difference.top_option) and top.is_changed:
            self._changes.append({**reference, "top": top.actual, "reference_top": top.expected, "margin": top.margin})
        errors = difference.errors
        ratio, name = max(
            (errors[name] / limit, name) for name, limit in self._ranking_limits.items() if name in errors
        )
        worst: WorstGolden = {**reference, "measure": name, "difference": errors[name]}
        push = heapq.heappush if len(self._worst) < _WORST_COUNT else heapq.heappushpop
        push(self._worst, (ratio, -self._state_count, worst))

    def create_report(self, limits: Mapping[str, float]) -> ModeReport:
        measures = self.measures.summarize()
        return ModeReport(
            passed=is_within_limits(measures, limits),
            measures=measures,
            top_option_agrees=self._state_count - len(self._changes),
            top_option_changes=sorted(self._changes, key=lambda change: -change["margin"]),
            worst=[golden for *_, golden in sorted(self._worst, reverse=True)],
        )


def summarize_errors(differences: Sequence[StateDifference], limits: Mapping[str, float]) -> ModeReport:
    summary = ModeSummary(limits)
    for difference in differences:
        summary.add(difference)
    return summary.create_report(limits)
