"""A decision's options: their logits, and the search's priors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.errors import StateError
from netgraph_deploy.schema.arrays import FloatArray, to_int32_array
from netgraph_deploy.schema.limits import MAX_OPTIONS
from netgraph_deploy.schema.scores import Scores, get_win_probability

PRIORITY, NUMBER, TARGET, CHOICE, USE = 0, 1, 3, 4, 5
HEADS = {PRIORITY: "priority", NUMBER: "priority", TARGET: "target", CHOICE: "priority", USE: "use"}
PRIOR_TEMPERATURE, PRIOR_BONUS = 1.5, 0.1

type Options = Sequence[Sequence[int]] | NDArray[Any]


@dataclass(frozen=True)
class Decision:
    """The network's result for one decision."""

    graph_type: int
    logits: NDArray[np.float64]
    use: FloatArray
    value: float
    value_x: float

    @property
    def best(self) -> int:
        """The index of the option with the largest logit."""
        return int(self.logits.argmax())

    @property
    def win_probability(self) -> float:
        return get_win_probability(self.value_x)

    def priors(
        self,
        no_bonus: Sequence[bool] | NDArray[Any] | None = None,
        temperature: float = PRIOR_TEMPERATURE,
        bonus: float = PRIOR_BONUS,
    ) -> NDArray[np.float64]:
        """The search's priors. With a bonus, a priority decision requires `no_bonus`, as `priors` describes it."""
        if no_bonus is None and self.graph_type != PRIORITY:
            no_bonus = [False] * len(self.logits)
        return priors(self.logits, no_bonus, temperature, bonus)


class DecisionQuery(NamedTuple):
    """A validated decision type, and its options' node indices."""

    graph_type: int
    options: list[list[int]]

    @property
    def nodes(self) -> list[int]:
        return [node for option in self.options for node in option]

    def compute_logits(self, scores: Mapping[str, Any]) -> NDArray[np.float64]:
        """Each option's log-sum-exp of its nodes' scores."""
        head = scores[HEADS[self.graph_type]]
        if self.graph_type == USE:
            return np.array(head, np.float64)
        logits = []
        for option_index, option in enumerate(self.options):
            node_scores = [float(head[node]) for node in option]
            if -math.inf in node_scores:
                leaf = option[node_scores.index(-math.inf)]
                raise StateError(f"options[{option_index}] contains node index {leaf}, which is a leaf")
            top = max(node_scores)
            logits.append(
                top if len(option) == 1 else top + math.log(sum(math.exp(score - top) for score in node_scores))
            )
        return np.array(logits)

    def create_decision(self, scores: Scores) -> Decision:
        """The result of this query, from scores that include its nodes."""
        return Decision(self.graph_type, self.compute_logits(scores), scores["use"], scores["value"], scores["value_x"])


def _parse_option(option_index: int, option: Any) -> list[int]:
    if type(option) is list and all(type(node) is int for node in option):
        return option.copy()
    name = f"options[{option_index}]"
    if isinstance(option, list | tuple) and any(isinstance(node, bool | np.bool_) for node in option):
        raise StateError(f"{name} must contain node indices, not booleans")
    nodes: list[int] = to_int32_array(name, option).tolist()
    return nodes


def parse_query(graph_type: object, options: object, node_count: int) -> DecisionQuery:
    """Validate a decision against its state's `node_count`."""
    if isinstance(graph_type, bool) or not isinstance(graph_type, int | float | np.integer) or graph_type not in HEADS:
        raise StateError(
            f"graph_type is {graph_type!r:.40}; "
            "only 0 (priority), 1 (number), 3 (target), 4 (choice) and 5 (use) have a head"
        )
    if isinstance(options, Iterable) and getattr(options, "ndim", None):  # an array or a tensor
        options = list(options)
    if not isinstance(options, list | tuple) or not options:
        raise StateError("options must be a list with one list of node indices per option")
    if len(options) > MAX_OPTIONS:
        raise StateError(f"options has {len(options):,} entries; the limit is {MAX_OPTIONS:,}")
    parsed = [_parse_option(option_index, option) for option_index, option in enumerate(options)]
    if graph_type == USE:
        if parsed != [[], []]:
            raise StateError("graph_type 5 has two options, no and yes, which contain no nodes: [[], []]")
        return DecisionQuery(USE, parsed)
    for option_index, nodes in enumerate(parsed):
        if not nodes:
            raise StateError(f"options[{option_index}] contains no nodes")
        for node in nodes:
            if not 0 <= node < node_count:
                raise StateError(f"options[{option_index}] contains node index {node}, outside [0, {node_count})")
    return DecisionQuery(int(graph_type), parsed)


def option_logits(out: Mapping[str, Any], graph_type: int, options: Options) -> NDArray[np.float64]:
    """One logit per option, from one state's scores."""
    return parse_query(graph_type, options, len(out["priority"])).compute_logits(out)


def softmax(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    weights = np.exp(logits - logits.max())
    return np.asarray(weights / weights.sum())


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def priors(
    logits: Sequence[float] | NDArray[Any],
    no_bonus: Sequence[bool] | NDArray[Any] | None = None,
    temperature: float = PRIOR_TEMPERATURE,
    bonus: float = PRIOR_BONUS,
) -> NDArray[np.float64]:
    """softmax(logits / temperature), plus `bonus` wherever `no_bonus` is false. It is true for Pass and mana abilities.

    `no_bonus` has one boolean per option, and may be omitted if `bonus` is 0.
    """
    if not _is_finite_number(temperature) or temperature <= 0:
        raise StateError(f"temperature is {temperature!r:.40}; it must be a finite number greater than 0")
    if not _is_finite_number(bonus) or bonus < 0:
        raise StateError(f"bonus is {bonus!r:.40}; it must be a finite number of at least 0")
    logits, is_exempt = np.asarray(logits, np.float64), None
    with suppress(ValueError):  # a ragged list
        is_exempt = np.ones(logits.shape, np.bool_) if no_bonus is None and not bonus else np.asarray(no_bonus)
    if is_exempt is None or is_exempt.dtype != np.bool_ or is_exempt.shape != logits.shape:
        raise StateError(f"no_bonus must contain one boolean for each of the {len(logits)} options")
    if not np.isfinite(logits).all():
        return np.full(len(logits), 1 / len(logits))
    with np.errstate(over="ignore"):  # a tiny temperature gives -inf, and so a probability of 0
        probabilities = softmax((logits - logits.max()) / temperature)
    return np.asarray(probabilities + np.where(is_exempt, 0.0, bonus))
