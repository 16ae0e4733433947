"""The differences between two sets of scores, and the parity limits on them. `check` and `compare` share these."""

import math
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netgraph_deploy.schema.decisions import PRIORITY, TARGET, DecisionQuery, softmax
from netgraph_deploy.schema.families import Family
from netgraph_deploy.schema.limits import PARITY_LIMITS, PARITY_SCORE_FACTOR
from netgraph_deploy.schema.scores import SCORE_NAMES, get_win_probability
from netgraph_deploy.settings import Precision

NODE_HEADS = ("priority", "target")
SCORE_MEASURES = ("option_logits", "use", "value_x", "value", "node_scores")
"""Absolute differences, whose limits grow with the scores."""
DECISION_MEASURES = ("option_points_mean", "option_points_max", "top_option_changes")
"""These need a state with two or more options."""
MEASURE_LABELS = {
    "option_logits": "option logits, max",
    "use": "use, max",
    "value_x": "value_x, max",
    "value": "value, max",
    "node_scores": "node scores, max",
    "option_points_mean": "option points, mean",
    "option_points_max": "option points, max",
    "win_points_mean": "P(win) points, mean",
    "win_points_max": "P(win) points, max",
    "top_option_changes": "top option changes",
}
# JSON has no infinity, so this represents a non-finite difference in a report.
_NON_FINITE_ERROR = float(np.finfo(np.float32).max)


class OptionLogits(NamedTuple):
    """One decision's logits from both sides."""

    expected: NDArray[np.float64]
    actual: NDArray[np.float64]


class TopOption(NamedTuple):
    actual: int
    expected: int
    margin: float
    """Between the two largest expected logits."""

    @property
    def is_changed(self) -> bool:
        return self.actual != self.expected


@dataclass(frozen=True)
class StateDifference:
    """One state's differences from its expected scores."""

    errors: dict[str, float]
    top_option: TopOption | None
    """None unless the state has two or more options."""
    max_abs_score: float
    """Of the finite expected scores."""


def _compute_max_abs_error(actual: ArrayLike, expected: ArrayLike) -> float:
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    differs = actual != expected  # leaves are -inf on both sides
    error = float(np.abs(actual[differs] - expected[differs]).max(initial=0))
    return error if math.isfinite(error) else _NON_FINITE_ERROR  # `max` and comparisons would ignore a NaN


def find_max_abs_score(scores: Iterable[ArrayLike]) -> float:
    """The largest absolute finite score: the M of the fp32 limit."""
    joined = np.hstack(list(scores))
    return float(np.abs(joined[np.isfinite(joined)]).max(initial=0))


def _find_top_option(logits: OptionLogits) -> TopOption:
    second, first = np.sort(logits.expected)[-2:].tolist()
    return TopOption(int(logits.actual.argmax()), int(logits.expected.argmax()), first - second)


def measure_difference(
    expected: Mapping[str, Any], actual: Mapping[str, Any], logits: Sequence[OptionLogits]
) -> StateDifference:
    """Compare the scores that both sides have. Of several decisions in `logits`, the worst counts."""
    names: list[str] = [name for name in SCORE_NAMES if name in expected and name in actual]
    errors = {name: _compute_max_abs_error(actual[name], expected[name]) for name in names}
    if node_errors := [errors.pop(head) for head in NODE_HEADS if head in errors]:
        errors["node_scores"] = max(node_errors)
    if logits:
        errors["option_logits"] = max(_compute_max_abs_error(pair.actual, pair.expected) for pair in logits)
    option_errors = (_compute_max_abs_error(softmax(pair.actual), softmax(pair.expected)) for pair in logits)
    win_probabilities = [
        # A graph server sends only `value`, which is tanh(value_x).
        get_win_probability(float(scores["value_x"])) if "value_x" in names else (1 + scores["value"]) / 2
        for scores in (actual, expected)
    ]
    errors["option_points"] = min(100 * max(option_errors, default=0.0), _NON_FINITE_ERROR)
    errors["win_points"] = min(100 * _compute_max_abs_error(*win_probabilities), _NON_FINITE_ERROR)

    top_options = [_find_top_option(pair) for pair in logits if len(pair.expected) > 1]
    return StateDifference(
        errors,
        max(top_options, key=lambda option: (option.is_changed, option.margin), default=None),
        find_max_abs_score([*expected.values(), *(pair.expected for pair in logits)]),
    )


def compare_outputs(
    expected: Mapping[str, Any], actual: Mapping[str, Any], queries: Sequence[DecisionQuery]
) -> StateDifference:
    """`measure_difference` for two models' scores of every node."""
    logits = [OptionLogits(query.compute_logits(expected), query.compute_logits(actual)) for query in queries]
    return measure_difference(expected, actual, logits)


def list_policy_queries(family: Family, indices: ArrayLike) -> list[DecisionQuery]:
    """For a state without options: per policy head, a decision among all the nodes at which that head is read."""
    types, queries = family.get_node_types(indices), []
    for graph_type, node_types in ((PRIORITY, family.priority_types), (TARGET, family.target_types)):
        if options := np.argwhere(np.isin(types, node_types)).tolist():
            queries.append(DecisionQuery(graph_type, options))
    return queries


def get_lower_precision(first: Precision, second: Precision) -> Precision:
    """The one with the wider limits."""
    return max(first, second, key=lambda precision: PARITY_LIMITS[precision].get("option_points_max", 0))


def compute_limits(precision: Precision, max_abs_score: float, excluded: Collection[str] = ()) -> dict[str, float]:
    """The limits for expected scores up to `max_abs_score`, without the measures in `excluded`."""
    return {
        measure: limit + PARITY_SCORE_FACTOR * max_abs_score if measure in SCORE_MEASURES else limit
        for measure, limit in PARITY_LIMITS[precision].items()
        if measure not in excluded
    }


def describe_violation(value: float | None, limit: float | None) -> str:
    """Empty if a measure passes. A non-finite one fails even without a limit, and so does an unmeasured limit."""
    if value is None:
        return "" if limit is None else "NOT MEASURED"
    if not value < _NON_FINITE_ERROR:
        return "NOT FINITE"
    return "OVER" if limit is not None and value > limit else ""


def is_within_limits(measures: Mapping[str, float], limits: Mapping[str, float]) -> bool:
    return not any(describe_violation(measures.get(name), limits.get(name)) for name in {*measures, *limits})


class ParityMeasures:
    """Accumulates the differences of many states."""

    def __init__(self) -> None:
        self.max_abs_score = 0.0
        self._max_errors: dict[str, float] = {}
        self._sums: dict[str, float] = {}
        self._counts: Counter[str] = Counter()
        self._change_margins = array("d")  # which of them are ties depends on the final max_abs_score

    def add(self, difference: StateDifference) -> None:
        self.max_abs_score = max(self.max_abs_score, difference.max_abs_score)
        for name, error in difference.errors.items():
            # A single option has probability 1 in any model, which would only dilute the mean.
            if name != "option_points" or difference.top_option:
                self._max_errors[name] = max(self._max_errors.get(name, 0.0), error)
                self._sums[name] = self._sums.get(name, 0.0) + error
                self._counts[name] += 1
        if difference.top_option and difference.top_option.is_changed:
            self._change_margins.append(difference.top_option.margin)

    def summarize(self) -> dict[str, float]:
        """Under the names of the limits. A measure that no state provided is absent."""
        measures = {name: self._max_errors[name] for name in SCORE_MEASURES if name in self._counts}
        for name in ("option_points", "win_points"):
            if count := self._counts[name]:
                measures[f"{name}_mean"], measures[f"{name}_max"] = self._sums[name] / count, self._max_errors[name]
        if self._counts["option_points"]:
            tie_margin = 2 * compute_limits("fp32", self.max_abs_score)["option_logits"]
            measures["top_option_changes"] = sum(margin > tie_margin for margin in self._change_margins)
        return measures
