"""The caches are exact only if nodes with different outputs never share a key."""

from collections import defaultdict
from functools import cache
from itertools import count

import numpy as np
import pytest
from hypothesis import given

from netgraph_deploy.export.boundary import Boundary
from netgraph_deploy.export.plan.states import StatePlanner
from netgraph_deploy.onnx_builder import INT64, Builder
from netgraph_deploy.runtime.sessions import create_cpu_session
from netgraph_deploy.schema.features import TYPE_IDS, NodeType, get_value_buckets, node_types
from netgraph_deploy.schema.packing import pack_states
from tests.schema.strategies import generate_states
from tests.support import GAMES, VOCABULARY, create_release, mutate_state, read_records

VARIANTS = {
    "up": {},
    "down-scaled": {"directions": ["down", "down"], "value_encoding": "scaled"},
    "up-down": {"directions": ["up", "down"]},
    "both": {"directions": ["both", "both"]},
    "both-up": {"directions": ["both", "up"]},
}


@cache
def get_release(variant):
    return create_release(variant, {"d_model": 4, "ff": 4, **VARIANTS[variant]})


@cache
def get_key_session(variant):
    release, builder = get_release(variant), Builder()
    _, keys = StatePlanner(builder, Boundary(), release, cache_parts=1).plan_keys(is_batch=False)
    builder.add_output("keys", keys, INT64, None)
    return create_cpu_session(builder.build_model("keys").SerializeToString(), threads=1)


def compute_keys(state, variant="up"):
    return get_key_session(variant).run(None, pack_states([state]).to_feed())[0].tolist()


def compute_identities(release, state, interned):
    """What each typed node's output depends on, stage by stage as the network runs, interned with no hashing."""
    types, rows = node_types(state["indices"]), release.leaves.lookup(state["indices"])
    is_scaled, is_typed = release.architecture.value_encoding == "scaled", types != NodeType.LEAF
    values = np.asarray(state["values"]) if is_scaled else get_value_buckets(state["values"])
    identity = (-1 - np.where(~is_typed & (rows >= 0), ((rows + 1) << 33) + values, types)).tolist()
    edges = np.c_[state["edge_child"], state["edge_parent"], release.edges.lookup(state["edge_label"])].astype(int)
    edges, is_typed = edges[(is_typed | (rows >= 0))[edges[:, 0]]].tolist(), is_typed.tolist()
    for direction in release.architecture.directions:
        messages = defaultdict(list)
        for child, parent, label in edges:
            if direction != "down" or not is_typed[child]:
                messages[parent].append((child, label))
            if direction != "up" and is_typed[child]:
                messages[child].append((parent, label + 1000 * (direction == "both")))
        for node_type in range(NodeType.LEAF)[:: -1 if direction == "up" else 1]:
            nodes = np.flatnonzero(types == node_type).tolist()
            inputs = [(identity[n], *sorted((identity[sender], label) for sender, label in messages[n])) for n in nodes]
            for node, node_inputs in zip(nodes, inputs, strict=True):
                identity[node] = interned[node_inputs]
    return {node: identity[node] for node in np.flatnonzero(is_typed).tolist()}


@pytest.mark.parametrize("variant", VARIANTS)
def test_different_subtrees_never_share_a_key(variant, scale):
    rng, games = np.random.default_rng(7), read_records(GAMES)
    interned, identity_by_key = defaultdict(count().__next__), {}
    for iteration in count():
        state = games[iteration // 4 % len(games)]["state"]
        if iteration % 4:
            state = mutate_state(state, rng, change_count=(1, 8, 120)[iteration % 4 - 1])
        keys = compute_keys(state, variant)
        for node, identity in compute_identities(get_release(variant), state, interned).items():
            assert identity_by_key.setdefault(keys[node], identity) == identity
        if len(identity_by_key) > (100_000 if variant == "up" else 40_000) * scale:
            break

    # Any 32 bits should collide about as often as random ones do; far more would mean weak mixing.
    keys = np.array(list(identity_by_key)).view(np.uint64)
    expected_collisions = len(keys) ** 2 / 2**33
    for shift in (0, 16, 32):
        collisions = len(keys) - len(np.unique((keys >> np.uint64(shift)).astype(np.uint32)))
        assert collisions < 2 * expected_collisions + 10


def test_subtrees_of_random_graphs_never_share_a_key():
    interned, identity_by_key = defaultdict(count().__next__), {}

    @given(generate_states())
    def check_state(state):
        for variant in VARIANTS:
            keys = compute_keys(state, variant)
            for node, identity in compute_identities(get_release(variant), state, interned).items():
                assert identity_by_key.setdefault((variant, keys[node]), identity) == identity

    check_state()


def create_chain(length, value, leaf_parent=-1):
    """Each ability is the child of the one before, and one of them has a leaf."""
    return {
        "indices": [TYPE_IDS[NodeType.ABILITY]] * length + VOCABULARY["leaf_ids"][:1],
        "values": [0] * length + [value],
        "edge_child": list(range(1, length + 1)),
        "edge_parent": [*range(length - 1), leaf_parent % length],
        "edge_label": [0] * length,
    }


@pytest.mark.parametrize(
    ("variant", "leaf_parent", "node"),
    [("up", -1, 0), ("down-scaled", 0, -2), ("up-down", -1, 0), ("up-down", 0, -2), ("both", -1, 0), ("both", 0, -2)],
)
def test_a_key_covers_as_many_edges_as_the_stages_can_propagate(variant, leaf_parent, node):
    for length in range(1, 15):
        first, second = (compute_keys(create_chain(length, value, leaf_parent), variant)[node] for value in (1, 2))
        assert first != second


def test_a_key_is_independent_of_the_rest_of_the_state():
    assert compute_keys(create_chain(2, 1))[0] == compute_keys(create_chain(30, 1))[28]


def test_a_key_covers_the_value_if_scaled_and_otherwise_the_bucket():
    values = [62, 63, 2**30, 2**31 - 1]
    assert len({compute_keys(create_chain(1, value))[0] for value in values}) == 1
    assert len({compute_keys(create_chain(1, value), "down-scaled")[0] for value in values}) == len(values)


def test_swapping_grandchildren_changes_the_key():
    rng = np.random.default_rng(1)
    for _ in range(200):
        state = {
            "indices": [0, TYPE_IDS[5], TYPE_IDS[5], *rng.choice(VOCABULARY["leaf_ids"], 4, replace=False).tolist()],
            "values": [0] * 7,
            "edge_child": [1, 2, 3, 4, 5, 6],
            "edge_label": [0] * 6,
        }
        first, second = (compute_keys(state | {"edge_parent": [0, 0, *x]})[0] for x in ([1, 1, 2, 2], [1, 2, 2, 1]))
        assert first != second
