"""The real states that are timed, and their grouping into calls."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, groupby, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from netgraph_deploy.errors import InputError
from netgraph_deploy.protocol.node_hash import compute_node_hashes
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.decisions import USE, DecisionQuery
from netgraph_deploy.schema.families import Family, FamilyName
from netgraph_deploy.schema.parity_measures import list_policy_queries
from netgraph_deploy.schema.states import StateLike
from netgraph_deploy.state_files.reader import read_state_chunks

SEARCH_TRACE, PLAYED_TRACE, SELF_PLAY_TRACE = (
    Path(__file__).parent / "data" / name for name in ("search.jsonl.gz", "played.jsonl.gz", "selfplay.hdf5")
)
PACKAGED_TRACES: dict[FamilyName, dict[str, Path]] = {
    "tree": {"search": SEARCH_TRACE, "played": PLAYED_TRACE},
    "entity": {"self-play": SELF_PLAY_TRACE},
}
GOLDENS = "goldens"
"""The name of the workload that consists of a bundle's goldens."""

_SYNTHETIC_OPTION_COUNT = 4
_STATES_PER_HASH_BATCH = 64


@dataclass(frozen=True)
class Position:
    """One call's arguments, as a caller holds them: NumPy arrays that are not validated yet."""

    state: dict[str, Any]
    graph_type: int
    options: list[list[int]]
    searcher_decides: bool
    tree: str
    request: str | None
    """Equal for the consecutive states of one recorded server request."""


class Batch(list[Position]):
    """The positions of one call."""

    def pack(self) -> StateBatch:
        return pack_states([position.state for position in self])

    @cached_property
    def packed(self) -> dict[str, Any]:
        """The graph server's layout."""
        batch = self.pack()
        offsets = {"offsets": batch.offsets, "edge_offsets": batch.edge_offsets}
        return batch.arrays._asdict() | {name: array[:-1].astype("int32") for name, array in offsets.items()}


@dataclass(frozen=True)
class Workload:
    """A range of a file's states."""

    name: str
    path: Path
    start: int
    positions: list[Position]
    has_decisions: bool
    """Whether the file records a search's decisions. If not, the options are synthetic."""

    @property
    def has_requests(self) -> bool:
        return all(position.request is not None for position in self.positions)


def read_positions(path: Path, limit: int | None = None, start: int = 0) -> list[Position]:
    """Up to `limit` states of a file, from index `start`. One with no options needs only its value."""
    chunks = read_state_chunks(path, None if limit is None else start + limit)
    items = ((chunk, index, record) for chunk in chunks for index, record in enumerate(chunk.records))
    positions = []
    for chunk, batch_index, record in islice(items, start, None):
        query = record.parse_located_query()
        decides = query is not None and bool(record.fields.get("searcher_decides", True))
        tree = str(record.fields.get("root", record.get_group("game")))
        request = str(group) if (group := record.get_group("request")) else None
        state = chunk.get_state(batch_index).copy()._asdict()
        positions.append(Position(state, *(query or DecisionQuery(USE, [[], []])), decides, tree, request))
    if not positions:
        raise InputError(f"start is {start:,}, but {path} has no state at that index")
    return positions


def _add_synthetic_options(position: Position, family: Family, generator: random.Random) -> Position:
    """Four random nodes at which a policy head is read. A state with too few keeps its yes/no decision."""
    for graph_type, options in list_policy_queries(family, position.state["indices"]):
        if len(options) >= _SYNTHETIC_OPTION_COUNT:
            return replace(position, graph_type=graph_type, options=generator.sample(options, _SYNTHETIC_OPTION_COUNT))
    return position


def read_workload(name: str, path: Path, family: Family, limit: int | None = None, start: int = 0) -> Workload:
    positions = read_positions(path, limit, start)
    has_decisions = any(position.searcher_decides or position.graph_type != USE for position in positions)
    if not has_decisions:
        generator = random.Random(0)
        positions = [_add_synthetic_options(position, family, generator) for position in positions]
    return Workload(name, path, start, positions, has_decisions)


def interleave_trees(positions: Sequence[Position]) -> list[Position]:
    """Round-robin over the search trees, as concurrent games reach a server."""
    trees = defaultdict(list)
    for position in positions:
        trees[position.tree].append(position)
    return [position for row in zip_longest(*trees.values()) for position in row if position]


def create_batches(positions: Sequence[Position], batch_size: int | None) -> list[Batch]:
    """Full batches only, or with None the recorded requests. Those and single calls keep the recorded order."""
    if batch_size is None:
        return [Batch(group) for _, group in groupby(positions, lambda position: position.request)]
    ordered = positions if batch_size == 1 else interleave_trees(positions)
    return [Batch(group) for group in batched(ordered, batch_size) if len(group) == batch_size]


def compute_repeated_share(states: Sequence[StateLike]) -> float:
    """The share of states that equal an earlier one, in any order of nodes and edges. It depends on no model."""
    hashes: set[int] = set()
    for batch in map(pack_states, batched(states, _STATES_PER_HASH_BATCH)):
        hashes.update(np.add.reduceat(compute_node_hashes(batch), batch.offsets[:-1]).tolist())
    return 1 - len(hashes) / len(states)
