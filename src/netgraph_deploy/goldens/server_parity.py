"""The parity check of a running graph server, whose expected scores are a bundle's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netgraph_deploy.errors import add_error_context
from netgraph_deploy.goldens.metrics import ModeReport, ModeSummary
from netgraph_deploy.protocol.client import GraphClient
from netgraph_deploy.schema.batches import StateBatch, split_batches
from netgraph_deploy.schema.decisions import DecisionQuery
from netgraph_deploy.schema.limits import CPU_BATCH_MAX_PADDED_SIZE
from netgraph_deploy.schema.parity_measures import compare_outputs, compute_limits
from netgraph_deploy.schema.scores import ScoreName, Scores
from netgraph_deploy.schema.states import State
from netgraph_deploy.settings import Precision

# MageZero's client sends up to 32 states per request.
_STATES_PER_REQUEST = {"single": 1, "batched": 32}
# Neither protocol has value_x, and computing it from `value` would amplify the rounding near -1 and 1.
_SERVED_SCORES: tuple[ScoreName, ...] = ("priority", "target", "use", "value")


class ScoredState(NamedTuple):
    """A state with the bundle's scores of every node."""

    location: str
    state: State
    queries: list[DecisionQuery]
    expected: Scores


def _describe_non_finite_score(expected: Scores, actual: Scores) -> str | None:
    """The first score that differs and is not finite on both sides, as when only one side treats a node as a leaf."""
    for name in _SERVED_SCORES:
        pair = np.array([actual[name], expected[name]]).reshape(2, -1)
        for index in np.flatnonzero((pair[0] != pair[1]) & ~np.isfinite(pair).all(axis=0)):
            label = name if name == "value" else f"{name}[{index}]"
            return f"the server's {label} is {pair[0, index]:.3g}, and the bundle's is {pair[1, index]:.3g}"
    return None


class ServerComparison:
    """Sends each state alone and in a batch. No `node_hash` is sent, so MageZero's cache is not read or changed."""

    def __init__(self, client: GraphClient, precision: Precision) -> None:
        self._client, self._precision = client, precision
        self._summaries = {mode: ModeSummary(compute_limits(precision, 0)) for mode in _STATES_PER_REQUEST}
        self._errors: dict[str, str] = {}
        self.state_count = 0

    @property
    def limits(self) -> dict[str, float]:
        max_abs_score = max(summary.measures.max_abs_score for summary in self._summaries.values())
        return compute_limits(self._precision, max_abs_score, excluded=["value_x"])

    def add_states(self, states: Sequence[ScoredState]) -> None:
        self.state_count += len(states)
        batch = StateBatch.from_states([state.state for state in states])
        for mode, max_states in _STATES_PER_REQUEST.items():
            start = 0
            for request in split_batches(batch, max_states, CPU_BATCH_MAX_PADDED_SIZE):
                if mode not in self._errors:
                    self._compare_request(mode, request, states[start : start + len(request)])
                start += len(request)

    def _compare_request(self, mode: str, request: StateBatch, states: Sequence[ScoredState]) -> None:
        with add_error_context(states[0].location + f" and the next {len(states) - 1}" * (len(states) > 1)):
            response = self._client.evaluate(request).split()
        for (location, _, queries, expected), actual in zip(states, response, strict=True):
            if error := _describe_non_finite_score(expected, actual):
                self._errors[mode] = f"{location}: {error}"
                return
            with add_error_context(location):  # an option may be a leaf
                difference = compare_outputs(expected, {name: actual[name] for name in _SERVED_SCORES}, queries)
            self._summaries[mode].add(difference, location)

    def create_reports(self) -> dict[str, ModeReport]:
        return {
            mode: ModeReport(passed=False, error=self._errors[mode])
            if mode in self._errors
            else summary.create_report(self.limits)
            for mode, summary in self._summaries.items()
        }
