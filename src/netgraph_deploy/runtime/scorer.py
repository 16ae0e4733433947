"""Runs batches of any size on a backend, through one cache."""

import logging
from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.errors import InputError, NonFiniteError, StateError
from netgraph_deploy.runtime.backends.cpu.backend import CpuBackend
from netgraph_deploy.runtime.backends.interface import Backend, BatchRangeError, BatchResult, concatenate_results
from netgraph_deploy.runtime.locks import InterruptSafeLock
from netgraph_deploy.schema.batches import StateBatch, split_batches
from netgraph_deploy.schema.features import TYPE_IDS, NodeType
from netgraph_deploy.schema.limits import MAX_CACHE_ENTRIES
from netgraph_deploy.settings import LOGGER_NAME

_logger = logging.getLogger(LOGGER_NAME)


class CacheStatistics(TypedDict):
    states: int
    result_hits: int
    """States whose scores came from the result cache."""
    result_hit_rate: float
    typed_nodes: int
    computed_subtrees: int
    subtree_hit_rate: float
    """The share of typed nodes whose local layers did not run: cached, or duplicates within their batch."""


def validate_cache_setting(cache: object) -> None:
    if not isinstance(cache, int) or not 0 <= cache <= MAX_CACHE_ENTRIES:
        raise InputError(f"cache must be True, False or an entry count in [0, {MAX_CACHE_ENTRIES}], not {cache!r}")


def _require_one_root(batch: StateBatch) -> None:
    root_counts = np.add.reduceat(batch.indices == TYPE_IDS[NodeType.ROOT], batch.offsets[:-1], dtype=np.int32)
    for state_index in (root_counts != 1).nonzero()[0]:
        raise StateError(
            f"states[{state_index}]: the state has {root_counts[state_index]} ROOT nodes; "
            "this model reads its value at the ROOT, so it requires exactly one"
        )


class Scorer:
    """Threads may share one. A state beyond the backend's range runs on the CPU, with one warning."""

    def __init__(self, model: ModelFile, backend: Backend, cache: bool | int = True) -> None:
        entry_count = backend.capabilities.default_cache_entries if cache is True else cache
        self.backend = backend
        self.cache = backend.create_cache(entry_count) if entry_count else None
        self._requires_one_root = backend.info.architecture.value_token == "root"
        # Retained, because the file may be replaced before a state first needs the fallback.
        self._fallback_model = model.read_bytes() if backend.capabilities.has_range_limits else b""
        self._fallback: CpuBackend | None = None
        self._lock = InterruptSafeLock()
        self._state_count = self._computed_states = self._typed_count = self._computed_subtrees = 0

    def score(self, batch: StateBatch) -> BatchResult:
        """Nodes that `batch.read` excludes score -inf."""
        state_count = len(batch)
        if self._requires_one_root and state_count:
            _require_one_root(batch)
        if state_count == 1:
            result = self._run(batch)
        else:
            limits = self.backend.capabilities
            parts = split_batches(batch, limits.max_batch_states, limits.max_padded_size)
            result = concatenate_results(batch, [self._run(part) for part in parts])
        typed_count = len(batch.indices) - sum(result.coverage.leaf_counts.tolist())
        with self._lock:  # no call inside, so an interrupt updates all of the counts or none
            self._state_count += state_count
            self._typed_count += typed_count
            self._computed_states += result.computed_states
            self._computed_subtrees += result.computed_subtrees
        return result

    def _run(self, batch: StateBatch) -> BatchResult:
        try:
            return self.backend.run(batch, self.cache)
        except BatchRangeError as error:
            if len(batch) == 1:
                return self._get_fallback(error).run(batch, None)
        middle = len(batch) // 2
        parts = batch.get_range(0, middle), batch.get_range(middle, len(batch))
        return concatenate_results(batch, [self._run(part) for part in parts])

    def _get_fallback(self, cause: BatchRangeError) -> CpuBackend:
        with self._lock:
            if self._fallback is None:
                _logger.warning("A state has %s. Such states exceed the backend's range, and run on the CPU.", cause)
                self._fallback = CpuBackend(self.backend.info, self._fallback_model, threads=1)
            return self._fallback

    def reset(self) -> None:
        if self.cache:
            self.cache.reset()

    def close(self) -> None:
        """Release the cache, then the backend. No call may be running."""
        self.cache, self._fallback, self._fallback_model = None, None, b""
        self.backend.close()

    def get_cache_statistics(self) -> CacheStatistics:
        with self._lock:
            result_hits = self._state_count - self._computed_states
            return CacheStatistics(
                states=self._state_count,
                result_hits=result_hits,
                result_hit_rate=result_hits / max(self._state_count, 1),
                typed_nodes=self._typed_count,
                computed_subtrees=self._computed_subtrees,
                subtree_hit_rate=(self._typed_count - self._computed_subtrees) / max(self._typed_count, 1),
            )


def run_isolating_errors[Item, Result](
    run: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]
) -> list[Result | StateError | NonFiniteError]:
    """Run items as one batch, and one by one if that fails, so that an invalid item affects no other."""
    try:
        return list(run(items))
    except (StateError, NonFiniteError) as error:
        return [error] if len(items) == 1 else [run_isolating_errors(run, [item])[0] for item in items]
