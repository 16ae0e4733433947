"""Running vocabulary counts. An unknown leaf is dropped, so encoder drift raises no error by itself."""

import logging
import math

from netgraph_deploy.runtime.locks import InterruptSafeLock
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.coverage import BatchCoverage, CoverageCounts, CoverageSummary
from netgraph_deploy.schema.families import Family
from netgraph_deploy.schema.limits import (
    DRIFT_CHECK_INTERVAL,
    DRIFT_MAX_MISSING_SHARE,
    MIN_COVERAGE,
    MISMATCH_CHECK_STATES,
)
from netgraph_deploy.settings import LOGGER_NAME

_logger = logging.getLogger(LOGGER_NAME)


class CoverageMonitor:
    """An evaluator's counts, which log one warning when they indicate another encoder, or drift."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self._counts = CoverageCounts()
        self._unchecked_count = MISMATCH_CHECK_STATES
        self._next_check: float = DRIFT_CHECK_INTERVAL
        self._lock = InterruptSafeLock()

    def add(self, batch: StateBatch, coverage: BatchCoverage) -> None:
        with self._lock:
            self._counts.add(batch, coverage)
            if self._unchecked_count > 0:
                self._check_encoder(batch, coverage)
            if self._counts.state_count >= self._next_check:
                self._check_drift()

    def _check_encoder(self, batch: StateBatch, coverage: BatchCoverage) -> None:
        mismatch = coverage.find_encoder_mismatch(batch, self._family, self._unchecked_count)
        self._unchecked_count -= len(batch)
        if mismatch:
            self._unchecked_count, self._next_check = 0, math.inf
            _logger.warning("The scores are unreliable, because %s.", mismatch)

    def _check_drift(self) -> None:
        self._next_check = self._counts.state_count + DRIFT_CHECK_INTERVAL
        if problems := self._counts.find_problems(MIN_COVERAGE, DRIFT_MAX_MISSING_SHARE):
            self._next_check = math.inf
            _logger.warning(
                "The encoder may have drifted from this network's vocabulary: %s. "
                "`netgraph coverage` lists the missing ids.",
                "; ".join(problems),
            )

    def summarize(self) -> CoverageSummary:
        with self._lock:
            return self._counts.summarize()
