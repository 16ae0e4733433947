"""Running statistics of two models' differences."""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from typing import TypedDict

import numpy as np

from netgraph_deploy.schema.parity_measures import ParityMeasures, StateDifference
from netgraph_deploy.state_files.records import StateRecord

ALL_DECISIONS = "all"

# The upper bounds of a histogram's bins, in points. Consecutive ones differ by under 1%.
_BINS_PER_DECADE = 250
_BOUNDS: list[float] = np.logspace(-6, 2, 8 * _BINS_PER_DECADE + 1).tolist()
_CURVE_STRIDE = _BINS_PER_DECADE // 10
_MIN_P99_SAMPLES = 100
_WORST_COUNT = 10


class PointSummary(TypedDict):
    mean: float
    p99: float | None
    """None with fewer than _MIN_P99_SAMPLES."""
    max: float


class DecisionSummary(TypedDict):
    states: int
    decisions: int
    """States with two or more options. Option points and agreement count only these."""
    top_option_agrees: int
    option_points: PointSummary | None
    win_points: PointSummary | None
    recorded_moves: int
    a_agrees_with_move: int
    b_agrees_with_move: int


class WorstState(TypedDict):
    file: str
    index: int
    line: int | None
    kind: str
    option_points: float | None
    win_points: float
    same_top_option: bool | None


class PointHistogram:
    def __init__(self) -> None:
        self._bins = np.zeros(len(_BOUNDS), np.int64)
        self.count, self._sum, self._max = 0, 0.0, 0.0

    def add(self, points: float) -> None:
        self._bins[min(bisect_left(_BOUNDS, points), len(_BOUNDS) - 1)] += 1
        self.count, self._sum, self._max = self.count + 1, self._sum + points, max(self._max, points)

    def summarize(self) -> PointSummary | None:
        if not self.count:
            return None
        p99 = min(_BOUNDS[int(self._bins.cumsum().searchsorted(0.99 * self.count))], self._max)
        return PointSummary(
            mean=self._sum / self.count, p99=p99 if self.count >= _MIN_P99_SAMPLES else None, max=self._max
        )

    def compute_tail(self) -> list[tuple[float, float]]:
        """Thresholds in points up to the maximum, each with the share of samples above it."""
        shares = (1 - self._bins.cumsum() / max(self.count, 1)).tolist()
        tail = [pair for pair in list(zip(_BOUNDS, shares, strict=True))[::_CURVE_STRIDE] if pair[0] < self._max]
        return [*tail, (self._max, 1 / self.count), (self._max, 0)] if tail else []


class DecisionStatistics:
    def __init__(self) -> None:
        self.option_points, self.win_points = PointHistogram(), PointHistogram()
        self.counts: Counter[str] = Counter()

    def summarize(self) -> DecisionSummary:
        return DecisionSummary(
            states=self.win_points.count,
            decisions=self.option_points.count,
            top_option_agrees=self.counts["top_option_agrees"],
            option_points=self.option_points.summarize(),
            win_points=self.win_points.summarize(),
            recorded_moves=self.counts["recorded_moves"],
            a_agrees_with_move=self.counts["a_agrees_with_move"],
            b_agrees_with_move=self.counts["b_agrees_with_move"],
        )


class DifferenceStatistics:
    """Model A has the role that the goldens have in the parity check."""

    def __init__(self) -> None:
        self.measures = ParityMeasures()
        self.by_decision = defaultdict[str, DecisionStatistics](DecisionStatistics)
        self._worst: list[tuple[float, int, WorstState]] = []

    def add(self, difference: StateDifference, record: StateRecord) -> None:
        self.measures.add(difference)
        errors, top = difference.errors, difference.top_option
        played_options = record.get_played_options(len(record.fields.get("options") or ()))
        for decision_type in (ALL_DECISIONS, record.decision_type):
            statistics = self.by_decision[decision_type]
            statistics.win_points.add(errors["win_points"])
            if top:
                statistics.option_points.add(errors["option_points"])
                statistics.counts.update(
                    top_option_agrees=int(not top.is_changed),
                    recorded_moves=int(bool(played_options)),
                    a_agrees_with_move=played_options.count(top.expected),
                    b_agrees_with_move=played_options.count(top.actual),
                )

        worst = WorstState(
            file=str(record.path),
            index=record.index,
            line=record.line,
            kind=record.decision_type,
            option_points=errors["option_points"] if top else None,
            win_points=errors["win_points"],
            same_top_option=not top.is_changed if top else None,
        )
        state_count = self.by_decision[ALL_DECISIONS].win_points.count
        push = heapq.heappush if len(self._worst) < _WORST_COUNT else heapq.heappushpop
        push(self._worst, (max(errors["option_points"], errors["win_points"]), -state_count, worst))

    def get_worst_states(self) -> list[WorstState]:
        return [state for *_, state in sorted(self._worst, reverse=True)]
