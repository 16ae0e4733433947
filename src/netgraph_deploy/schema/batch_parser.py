"""Builds a StateBatch from a caller's input, validating it with array operations."""

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from netgraph_deploy.errors import StateError
from netgraph_deploy.schema.arrays import IndexArray, Int32Array, to_int32_array
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.limits import MAX_EDGES, MAX_NODES, MAX_TYPED_NODES
from netgraph_deploy.schema.states import State, StateLike, parse_each, parse_state, require_equal_lengths

PACKED_FIELDS = (*State._fields, "offsets", "edge_offsets")
_get_fields = itemgetter(*State._fields)


def _validate_states(batch: StateBatch) -> StateBatch:
    """Find the states that may be invalid, and let `parse_state` name the cause."""
    node_counts, edge_counts = (offsets[1:] - offsets[:-1] for offsets in (batch.offsets, batch.edge_offsets))
    needs_validation = (node_counts == 0) | (node_counts > MAX_TYPED_NODES) | (edge_counts > MAX_EDGES)
    with_edges = edge_counts.nonzero()[0]
    if len(with_edges):
        starts, limits = batch.edge_offsets[with_edges], node_counts[with_edges]
        for ends in (batch.edge_child, batch.edge_parent):
            needs_validation[with_edges] |= np.maximum.reduceat(ends.view(np.uint32), starts) >= limits
    for state_index in needs_validation.nonzero()[0].tolist():
        try:
            parse_state(batch.get_range(state_index, state_index + 1).arrays._asdict())
        except StateError as error:
            raise StateError(f"states[{state_index}]: {error}") from None
    return batch


def _close_offsets(name: str, offsets: Int32Array, total: int) -> IndexArray:
    closed = np.empty(len(offsets) + 1, np.int64)
    closed[:-1], closed[-1] = offsets, total
    if closed[0] != 0 or (closed[1:] < closed[:-1]).any():
        raise StateError(f"{name} must start at 0 and ascend to at most {total}, with one entry per state")
    return closed


def parse_packed(packed: Mapping[str, Any]) -> StateBatch:
    """The graph server's layout: the five arrays concatenated, and each state's first node and first edge."""
    if not isinstance(packed, Mapping):
        raise StateError(f"a packed batch must be a mapping of {', '.join(PACKED_FIELDS)}, not {type(packed).__name__}")
    if missing := [name for name in PACKED_FIELDS if packed.get(name) is None]:
        raise StateError(f"the packed batch has no {', '.join(missing)}")
    *fields, offsets, edge_offsets = [to_int32_array(name, packed[name]) for name in PACKED_FIELDS]
    if len(offsets) != len(edge_offsets):
        raise StateError(f"edge_offsets has {len(edge_offsets)} entries, but offsets has {len(offsets)}")
    arrays = State(*fields)
    if len(offsets) == 1 and offsets[0] == edge_offsets[0] == 0:  # the usual request, which needs no segments
        return StateBatch.from_states(parse_each([arrays._asdict()], parse_state))
    require_equal_lengths(arrays)
    node_offsets = _close_offsets("offsets", offsets, len(arrays.indices))
    return _validate_states(
        StateBatch(*arrays, node_offsets, _close_offsets("edge_offsets", edge_offsets, len(arrays.edge_child)))
    )


def _concatenate_arrays(states: Sequence[Any]) -> StateBatch | None:
    """The fast path, for mappings whose arrays have one type per field. None for any other input."""
    try:
        columns = list(zip(*map(_get_fields, states), strict=True))
        dtypes = [column[0].dtype for column in columns]
        lengths = [list(map(len, column)) for column in columns]
        node_counts, edge_counts = lengths[0], lengths[2]
        if lengths != [node_counts] * 2 + [edge_counts] * 3:
            return None
        if max(node_counts) > MAX_NODES or max(edge_counts) > MAX_EDGES:
            return None
        fields = [
            to_int32_array(name, np.concatenate(column, dtype=dtype, casting="no"))
            for name, column, dtype in zip(State._fields, columns, dtypes, strict=True)
        ]
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError):
        return None
    offsets = np.zeros((2, len(states) + 1), np.int64)
    np.cumsum((node_counts, edge_counts), axis=1, out=offsets[:, 1:])
    return StateBatch(*State(*fields), offsets[0], offsets[1])


def pack_states(states: Iterable[StateLike]) -> StateBatch:
    """Validate and concatenate states."""
    if type(states) not in (list, tuple):
        # An iterator may refill one buffer, so each state is copied before the next is requested.
        return StateBatch.from_states(parse_each(states, lambda state: parse_state(state).copy()))
    if isinstance(states, Sequence) and len(states) > 1 and (batch := _concatenate_arrays(states)):
        return _validate_states(batch)
    return StateBatch.from_states(parse_each(states, parse_state))
