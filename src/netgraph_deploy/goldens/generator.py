"""Generates goldens with the PyTorch reference, for a source that has none."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netgraph_deploy.errors import InputError
from netgraph_deploy.goldens.records import Golden, parse_golden
from netgraph_deploy.goldens.self_test import select_self_test
from netgraph_deploy.reference.evaluator import Reference
from netgraph_deploy.release.release import Release
from netgraph_deploy.release.sample import get_sample_goldens
from netgraph_deploy.schema.batches import StateBatch, split_batches
from netgraph_deploy.schema.coverage import BatchCoverage, CoverageCounts
from netgraph_deploy.schema.decisions import TARGET, USE, DecisionQuery
from netgraph_deploy.schema.families import Family
from netgraph_deploy.schema.features import TYPE_IDS, VALUE_BOUNDS, NodeType
from netgraph_deploy.schema.parity_measures import NODE_HEADS
from netgraph_deploy.schema.states import State
from netgraph_deploy.settings import LOGGER_NAME
from netgraph_deploy.state_files.discovery import StatePaths, describe_paths
from netgraph_deploy.state_files.reader import read_state_chunks

# Enough for the mean limits to be stable, and few enough to run at every first load.
MAX_STATES = 500
_MIN_STATES = 100
_MIN_COVERAGE = 0.5
_BATCH_STATES, _BATCH_PADDED_SIZE = 16, 24_000
_PROGRESS_INTERVAL = 100
_WORKER_COUNT = 2

_logger = logging.getLogger(LOGGER_NAME)


class _Position(NamedTuple):
    state: State
    query: DecisionQuery


def _create_default_query(family: Family, state: State) -> DecisionQuery:
    typed = np.flatnonzero(family.get_node_types(state.indices) != NodeType.LEAF)[:4]
    return DecisionQuery(TARGET, typed[:, None].tolist()) if len(typed) else DecisionQuery(USE, [[], []])


def _sample_positions(family: Family, paths: StatePaths) -> list[_Position]:
    """Up to MAX_STATES positions, spread evenly over some files."""
    kept: list[_Position] = []
    stride, state_count = 1, 0
    for chunk in read_state_chunks(paths):
        for batch_index, record in enumerate(chunk.records):
            if (state_count + batch_index) % stride == 0:
                state = chunk.get_state(batch_index).copy()  # a view would retain its whole chunk
                kept.append(_Position(state, record.parse_located_query() or _create_default_query(family, state)))
                if len(kept) > MAX_STATES:
                    kept, stride = kept[::2], stride * 2
        state_count += len(chunk.records)
    return kept


def _sweep_vocabulary(release: Release, templates: list[_Position]) -> Iterator[_Position]:
    """Real states with their leaves rewritten, until every leaf, label and value bucket has been read."""
    family = release.architecture.get_family()
    values = np.array([VALUE_BOUNDS[0] - 1, *VALUE_BOUNDS], np.int32)
    leaf_ids = release.leaves.ids[family.get_node_types(release.leaves.ids) == NodeType.LEAF]
    leaf_count = label_count = 0
    for state, query in cycle(templates):
        is_leaf = family.get_node_types(state.indices) == NodeType.LEAF
        read_edges = np.flatnonzero(~is_leaf[state.edge_parent])
        read_leaves = np.intersect1d(state.edge_child[read_edges], np.flatnonzero(is_leaf))
        swept, rows = state.copy(), leaf_count + np.arange(len(read_leaves))
        swept.indices[read_leaves] = leaf_ids.take(rows, mode="wrap")
        swept.values[read_leaves] = values.take(rows, mode="wrap")
        swept.edge_label[read_edges] = release.edges.ids.take(label_count + np.arange(len(read_edges)), mode="wrap")
        yield _Position(swept, query)
        leaf_count, label_count = leaf_count + len(read_leaves), label_count + len(read_edges)
        if leaf_count >= len(leaf_ids) and label_count >= len(release.edges):
            return


def _select_scorable(release: Release, positions: list[_Position]) -> tuple[list[_Position], float]:
    """The positions that the network can score, and the vocabulary's leaf coverage of all of them."""
    batch, counts = StateBatch.from_states([position.state for position in positions]), CoverageCounts()
    coverage = BatchCoverage.look_up(batch, release.leaves, release.edges, release.architecture.get_family())
    counts.add(batch, coverage)
    excluded = set(coverage.find_unknown_states(batch))
    if release.architecture.value_token == "root":
        root_counts = [np.count_nonzero(state.indices == TYPE_IDS[NodeType.ROOT]) for state, _ in positions]
        excluded |= {index for index, count in enumerate(root_counts) if count != 1}
    return [position for index, position in enumerate(positions) if index not in excluded], counts.leaf_coverage


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """The reference's operators are small, and on a busy machine their spinning threads are ten times slower."""
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _run_reference(reference: Reference, positions: Sequence[_Position]) -> Iterator[dict[str, Any]]:
    states = StateBatch.from_states([position.state for position in positions])
    sizes, remaining = map(len, split_batches(states, _BATCH_STATES, _BATCH_PADDED_SIZE)), iter(positions)
    parts = [list(islice(remaining, size)) for size in sizes]

    def evaluate_part(part: list[_Position]) -> list[Any]:
        return reference.evaluate([position.state for position in part])

    with _use_one_thread(), ThreadPoolExecutor(_WORKER_COUNT) as pool:
        outputs = chain.from_iterable(pool.map(evaluate_part, parts))
        for (state, query), scores in zip(positions, outputs, strict=True):
            expected = {key: np.asarray(scores[key]).tolist() for key in ("use", "value", "value_x")}
            expected["option_logits"] = query.compute_logits(scores).tolist()
            for head in NODE_HEADS:
                expected[head] = [None if score == -np.inf else score for score in scores[head].tolist()]
            arrays = {name: array.tolist() for name, array in state._asdict().items()}
            yield {"state": arrays, **query._asdict(), "expected": expected}


def generate_goldens(release: Release, states: Sequence[Path] | None) -> tuple[list[dict[str, Any]], str]:
    """Goldens on the user's states or the packaged ones, and a description of their origin."""
    family = release.architecture.get_family()
    packaged = _sample_positions(family, get_sample_goldens(family))
    real, coverage = _select_scorable(release, _sample_positions(family, states) if states else packaged)
    if coverage < _MIN_COVERAGE:
        if states:
            raise InputError(
                f"{describe_paths(states)}: only {coverage:.0%} of the leaves are in the model's vocabulary; "
                "check the encoder version"
            )
        real = []
    swept: list[_Position] = []
    while not swept or len(real) + len(swept) < _MIN_STATES:
        swept += _sweep_vocabulary(release, packaged[len(swept) :])

    records: list[dict[str, Any]] = []
    for record in _run_reference(Reference(release), real + swept):
        if len(records) % _PROGRESS_INTERVAL == 0:
            _logger.info("Generating goldens with PyTorch: %d of %d", len(records), len(real) + len(swept))
        records.append(record)
    source = describe_paths([Path(path.name) for path in states]) if states else "the package"
    origin = (
        f"the PyTorch reference, on {len(real)} states from {source} "
        f"({coverage:.2%} of their leaves known) and {len(swept)} rewritten to use the whole vocabulary"
    )
    return records, origin


def generate_self_test(release: Release) -> list[Golden]:
    """In float64, and independent of the user's states, so that a source always gives the same model file."""
    import torch

    family = release.architecture.get_family()
    packaged = _sample_positions(family, get_sample_goldens(family))
    positions = select_self_test(packaged, [position.state for position in packaged])
    if _select_scorable(release, positions)[1] < _MIN_COVERAGE:
        positions = [next(_sweep_vocabulary(release, [position])) for position in positions]
    return list(map(parse_golden, _run_reference(Reference(release, dtype=torch.float64), positions)))
