"""The evaluator."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, Self

from netgraph_deploy.api.bundle_resolver import find_bundle
from netgraph_deploy.api.lifetime import ScorerHandle
from netgraph_deploy.api.model_loader import open_checked_scorer
from netgraph_deploy.errors import InputError, StateError
from netgraph_deploy.release.source import Location, resolve_location
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.interface import BatchResult
from netgraph_deploy.runtime.coverage_monitor import CoverageMonitor
from netgraph_deploy.runtime.machine import release_free_memory
from netgraph_deploy.runtime.scorer import CacheStatistics, Scorer, validate_cache_setting
from netgraph_deploy.schema.batch_parser import pack_states, parse_packed
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.coverage import CoverageSummary
from netgraph_deploy.schema.decisions import Decision, DecisionQuery, Options, parse_query
from netgraph_deploy.schema.metadata import UNTRAINED_NOTICE
from netgraph_deploy.schema.scores import ScoreBatch, Scores
from netgraph_deploy.schema.states import State, StateLike, parse_each, parse_state
from netgraph_deploy.settings import LOGGER_NAME, BackendName, Precision

_logger = logging.getLogger(LOGGER_NAME)


def _parse_decision(decision: tuple[StateLike, int, Options]) -> tuple[State, DecisionQuery]:
    if not isinstance(decision, tuple | list) or len(decision) != 3:
        raise StateError("a decision must be a tuple of state, graph_type and options")
    state = parse_state(decision[0]).copy()  # an iterator may refill one buffer
    return state, parse_query(decision[1], decision[2], len(state.indices))


def _reopen_evaluator(sha256: str, location: Location, settings: dict[str, Any]) -> "Evaluator":
    evaluator = Evaluator(location, **settings)
    if evaluator.bundle.model.sha256 != sha256:
        evaluator.close()
        raise InputError(f"{location} no longer contains the model {sha256[:12]} that this Evaluator was pickled with")
    return evaluator


class Evaluator:
    """Scores states with a bundle, or with a source, which is exported first. Threads may share one.

    `threads` is the thread count of one call: 1 by default on the CPU, and up to 4 that plan for a partitioned
    backend. `cache` is True, False, or the number of subtrees to cache. `device` is `cuda:N`, or `cpu` for torch.
    `precision` is that at which a source is exported.
    """

    def __init__(
        self,
        bundle: Location,
        backend: BackendName = "cpu",
        threads: int | None = None,
        cache: bool | int = True,
        *,
        device: str | None = None,
        precision: Precision | None = None,
    ) -> None:
        config = BackendConfig(backend, threads, device)
        validate_cache_setting(cache)
        self._location = resolve_location(bundle)
        self._settings = dict(backend=backend, threads=threads, cache=cache, device=device, precision=precision)  # noqa: C408
        opened = find_bundle(self._location, precision)
        self.bundle, scorer = opened.drop_content(), open_checked_scorer(opened, config, cache)
        self.info, self.identity, self.capabilities = (
            scorer.backend.info,
            scorer.backend.identity,
            scorer.backend.capabilities,
        )
        self._handle, self._coverage = ScorerHandle(scorer), CoverageMonitor(self.info.architecture.get_family())
        del opened
        release_free_memory()  # the file's bytes, and the buffers that parsed them
        if self.info.untrained:
            _logger.warning(UNTRAINED_NOTICE)

    def _score_and_count(self, scorer: Scorer, batch: StateBatch) -> tuple[BatchResult, list[int]]:
        result = scorer.score(batch)
        coverage = result.coverage.exclude_leaves(batch, self.info.omitted_leaf_ids)
        self._coverage.add(batch, coverage)
        return result, coverage.find_unknown_states(batch)

    def score_batch(self, batch: StateBatch) -> tuple[BatchResult, list[int]]:
        """For front ends: a validated batch's result, and the indices of its states that have no known leaf."""
        return self._handle.call_with_scorer(self._score_and_count, batch)

    def _score_known_states(self, batch: StateBatch) -> ScoreBatch:
        result, unknown_states = self._handle.call_with_scorer(self._score_and_count, batch)
        for state_index in unknown_states:
            raise StateError(f"states[{state_index}]: {result.coverage.describe_unknown_state(state_index)}")
        return result.scores

    def evaluate(self, states: Iterable[StateLike]) -> list[Scores]:
        """Every node's scores, for each state."""
        return self._score_known_states(pack_states(states)).split()

    def evaluate_packed(self, batch: Mapping[str, Any]) -> ScoreBatch:
        """`evaluate` for the graph server's layout: the five arrays concatenated, `offsets` and `edge_offsets`."""
        return self._score_known_states(parse_packed(batch))

    def decide(self, state: StateLike, graph_type: int, options: Options) -> Decision:
        """The options' logits and the value. No other node is scored."""
        parsed = parse_state(state)
        query = parse_query(graph_type, options, len(parsed.indices))
        scores = self._score_known_states(StateBatch.from_states([parsed]).select_nodes([query.nodes]))
        return query.create_decision(scores.split()[0])

    def decide_many(self, decisions: Iterable[tuple[StateLike, int, Options]]) -> list[Decision]:
        """`decide` for a batch of (state, graph_type, options)."""
        parsed = parse_each(decisions, _parse_decision)
        states, queries = [state for state, _ in parsed], [query for _, query in parsed]
        batch = StateBatch.from_states(states).select_nodes([query.nodes for query in queries])
        pairs = zip(queries, self._score_known_states(batch).split(), strict=True)
        return parse_each(pairs, lambda pair: pair[0].create_decision(pair[1]))  # an option may be a leaf

    def value(self, state: StateLike) -> float:
        """The acting player's expected result, from -1 to 1."""
        return float(self._score_known_states(StateBatch.from_states([parse_state(state)]).select_nodes(())).value[0])

    def values(self, states: Iterable[StateLike]) -> list[float]:
        """`value` for a batch."""
        values: list[float] = self._score_known_states(pack_states(states).select_nodes(())).value.tolist()
        return values

    def reset(self) -> None:
        """Clear the cache."""
        self._handle.call_with_scorer(Scorer.reset)

    def coverage(self) -> CoverageSummary:
        """How much of the states so far the vocabulary contains."""
        return self._coverage.summarize()

    def get_cache_statistics(self) -> CacheStatistics:
        """The hit rates of the result cache and the subtree cache, since loading."""
        return self._handle.call_with_scorer(Scorer.get_cache_statistics)

    def close(self) -> None:
        """Wait for running calls, then release the model's threads and memory. Later calls raise InputError."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling opens the same model again, with an empty cache."""
        return _reopen_evaluator, (self.bundle.model.sha256, self._location, self._settings)
