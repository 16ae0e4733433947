"""Validation with array operations must agree with validation per state."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph_deploy import StateError
from netgraph_deploy.schema.batch_parser import PACKED_FIELDS, pack_states, parse_packed
from netgraph_deploy.schema.limits import MAX_EDGES, MAX_NODES, MAX_TYPED_NODES
from netgraph_deploy.schema.states import State, parse_each, parse_state
from tests.schema.strategies import arbitrary_values, generate_states
from tests.support import to_packed

PACKERS = {
    "list": pack_states,
    "iterator": lambda states: pack_states(iter(states)),
    "packed": lambda states: parse_packed(to_packed(states)),
}


def create_state(node_count, typed_count=1, edge_count=0):
    nodes = {"indices": np.where(np.arange(node_count) < typed_count, 0, 5), "values": np.zeros(node_count, int)}
    return nodes | dict.fromkeys(State._fields[2:], np.zeros(edge_count, int))


def capture_states(parse, states):
    """The states as lists, or the error message."""
    try:
        parsed = parse(states)
    except StateError as error:
        return str(error)
    if not isinstance(parsed, list):
        parsed = [parsed.get_range(index, index + 1).arrays for index in range(len(parsed))]
    return [[array.tolist() for array in state] for state in parsed]


def assert_matches_parse_state(pack, states):
    assert capture_states(pack, states) == capture_states(lambda items: parse_each(items, parse_state), states)


@given(st.lists(generate_states(), max_size=4), st.data())
def test_edge_ranges_and_empty_states_are_validated_per_state(states, data):
    for state in states:
        name = data.draw(st.sampled_from(["edge_child", "edge_parent", "empty", None, None, None]))
        if name == "empty":
            state["indices"] = state["values"] = np.zeros(0, int)
        elif name and len(state[name]):
            end = data.draw(st.sampled_from([-1, len(state["indices"]) - 1, len(state["indices"]), -(2**31)]))
            state[name][data.draw(st.integers(0, len(state[name]) - 1))] = end
    for pack in PACKERS.values():
        assert_matches_parse_state(pack, states)


@given(st.lists(generate_states(), min_size=2, max_size=3), st.data())
def test_a_malformed_field_is_treated_as_in_a_single_state(states, data):
    state, name = data.draw(st.sampled_from(states)), data.draw(st.sampled_from(State._fields))
    array = state[name]
    variants = [array[1:], array + 2**32, array + 0.5, array[:, None], array.tolist()]
    variants += [array.astype(dtype) for dtype in (np.int32, np.float32, np.float64, np.bool_)]
    state[name] = (
        variants[data.draw(st.integers(0, 8))] if data.draw(st.integers(0, 3)) else data.draw(arbitrary_values)
    )
    assert_matches_parse_state(pack_states, states)


@pytest.mark.parametrize("packer", PACKERS)
def test_size_limits_apply_to_each_state(packer):
    largest = create_state(MAX_NODES, MAX_TYPED_NODES, MAX_EDGES)
    assert len(PACKERS[packer]([largest, largest])) == 2
    for state, limit in (
        (create_state(MAX_NODES + 1), "65,536"),
        (create_state(9000, MAX_TYPED_NODES + 1), "8,192"),
        (create_state(5, 1, MAX_EDGES + 1), "131,072"),
    ):
        with pytest.raises(StateError, match=rf"states\[1\]: .*limit.*{limit}"):
            PACKERS[packer]([create_state(2), state])


def test_lengths_that_agree_only_in_total_are_rejected():
    first, second = create_state(3), create_state(4)
    first["values"], second["values"] = second["values"], first["values"]
    with pytest.raises(StateError, match=r"states\[0\]: values has 4 entries"):
        pack_states([first, second])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"offsets": [1, 3]}, "offsets must start at 0"),
        ({"offsets": [0, 8]}, "offsets must .* at most 7"),
        ({"offsets": [0, -1]}, "offsets must"),
        ({"edge_offsets": [0, 5]}, "edge_offsets must"),
        ({"offsets": [0, 3, 7], "edge_offsets": [0, 2, 4]}, r"states\[2\]: indices is empty"),
        ({"offsets": [0]}, "edge_offsets has 2 entries"),
        ({"offsets": [], "edge_offsets": []}, "offsets must"),
        ({"values": [0]}, "values has 1 entries"),
        *[({name: None}, f"has no {name}") for name in PACKED_FIELDS],
    ],
)
def test_an_inconsistent_packed_batch_is_rejected(change, cause):
    with pytest.raises(StateError, match=cause):
        parse_packed(to_packed([create_state(3, edge_count=2), create_state(4, edge_count=2)]) | change)
