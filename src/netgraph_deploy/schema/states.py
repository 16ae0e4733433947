"""One state, and its validation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph_deploy.errors import StateError
from netgraph_deploy.schema.arrays import Int32Array, to_int32_array
from netgraph_deploy.schema.features import NodeType, node_types
from netgraph_deploy.schema.limits import MAX_EDGES, MAX_NODES, MAX_TYPED_NODES


class State(NamedTuple):
    """The encoder's five arrays, validated."""

    indices: Int32Array
    values: Int32Array
    edge_child: Int32Array
    edge_parent: Int32Array
    edge_label: Int32Array

    def copy(self) -> "State":
        return State(*(array.copy() for array in self))


type StateLike = Mapping[str, Any] | State
_INT32 = np.dtype(np.int32)
MAX_LENGTHS = dict(zip(State._fields, (MAX_NODES,) * 2 + (MAX_EDGES,) * 3, strict=True))


def _parse_field(name: str, items: Any) -> Int32Array:
    if type(items) is np.ndarray and items.dtype is _INT32 and items.strides == (4,) and len(items) <= MAX_NODES:
        return items
    if items is None:
        raise StateError(f"the state has no {name}")
    size = items.size if isinstance(items, np.ndarray) else len(items) if isinstance(items, Sequence) else 0
    if size <= MAX_LENGTHS[name]:  # an oversized sequence is rejected without conversion
        array = to_int32_array(name, items)
        if (size := len(array)) <= MAX_LENGTHS[name]:
            return array
    raise StateError(f"{name} has {size:,} entries; the limit per state is {MAX_LENGTHS[name]:,}")


def require_equal_lengths(state: State) -> None:
    """The node arrays must have one length, and so must the edge arrays."""
    if len(state.values) != len(state.indices):
        raise StateError(f"values has {len(state.values)} entries, but indices has {len(state.indices)}")
    for name, array in (("edge_parent", state.edge_parent), ("edge_label", state.edge_label)):
        if len(array) != len(state.edge_child):
            raise StateError(f"{name} has {len(array)} entries, but edge_child has {len(state.edge_child)}")


def parse_state(state: object) -> State:
    """Validate everything about a state that does not depend on the model."""
    if isinstance(state, State):
        return state
    if type(state) is not dict and not isinstance(state, Mapping):
        raise StateError(f"a state must be a mapping of {', '.join(State._fields)}, not {type(state).__name__}")
    parsed = State._make([_parse_field(name, state.get(name)) for name in State._fields])
    node_count = len(parsed.indices)
    if not node_count:
        raise StateError("indices is empty; a state needs at least one node")
    require_equal_lengths(parsed)
    for name, ends in (("edge_child", parsed.edge_child), ("edge_parent", parsed.edge_parent)):
        # As unsigned integers, negative indices exceed every node count.
        if len(ends) and (unsigned := ends.view(np.uint32))[edge := unsigned.argmax()] >= node_count:
            raise StateError(f"{name}[{edge}] is node index {ends[edge]}, outside [0, {node_count})")
    if node_count > MAX_TYPED_NODES:
        typed_count = np.count_nonzero(node_types(parsed.indices) != NodeType.LEAF)
        if typed_count > MAX_TYPED_NODES:
            raise StateError(f"the state has {typed_count:,} typed nodes; the limit is {MAX_TYPED_NODES:,}")
    return parsed


def parse_each[Item, Result](items: Iterable[Item], parse: Callable[[Item], Result]) -> list[Result]:
    """Parse every item. An error names the index of the invalid one."""
    if isinstance(items, Mapping | State):
        raise StateError("expected a list of states, but got one state; put it in a list")
    parsed: list[Result] = []
    for item in items:
        try:
            parsed.append(parse(item))
        except StateError as error:
            raise StateError(f"states[{len(parsed)}]: {error}") from None
    return parsed


def parse_state_record(record: Mapping[str, Any]) -> State:
    """The state in one line of a file: the value of `state`, or the record itself."""
    if "records" in record and "state" not in record and "indices" not in record:
        raise StateError(
            "this is a DraftZero self-play game, which contains the older flat features and no graphs, so "
            "NetGraph cannot score it; `netgraph bench --games FILE` reads its workload"
        )
    return parse_state(record.get("state", record))
