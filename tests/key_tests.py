"""The caches are exact only if nodes with different outputs never share a key. Every implementation runs these."""

from collections import defaultdict
from functools import cache
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings

from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.features import TYPE_IDS, NodeType, get_value_buckets
from tests.schema.strategies import generate_states
from tests.support import GAMES, VOCABULARY, create_release, mutate_state, read_records, write_unchecked_model

VARIANTS = {
    "up": {},
    "down-scaled": {"directions": ["down", "down"], "value_encoding": "scaled"},
    "up-down": {"directions": ["up", "down"]},
    "both": {"directions": ["both", "both"]},
    "both-up": {"directions": ["both", "up"]},
    "entity": {"family": "entity"},
}


@cache
def get_release(variant):
    return create_release(variant, {"d_model": 4, "ff": 4, **VARIANTS[variant]})


def compute_identities(release, state, interned):
    """What each typed node's output depends on, stage by stage as the network runs, interned with no hashing."""
    types, rows = (
        release.architecture.get_family().get_node_types(state["indices"]),
        release.leaves.lookup(state["indices"]),
    )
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
        for node_type in release.architecture.get_stage_order(direction):
            nodes = np.flatnonzero(types == node_type).tolist()
            inputs = [(identity[n], *sorted((identity[sender], label) for sender, label in messages[n])) for n in nodes]
            for node, node_inputs in zip(nodes, inputs, strict=True):
                identity[node] = interned[node_inputs]
    return {node: identity[node] for node in np.flatnonzero(is_typed).tolist()}


def create_chain(length, value, leaf_parent=-1):
    """Each ability is the child of the one before, and one of them has a leaf."""
    return {
        "indices": [TYPE_IDS[NodeType.ABILITY]] * length + VOCABULARY["leaf_ids"][:1],
        "values": [0] * length + [value],
        "edge_child": list(range(1, length + 1)),
        "edge_parent": [*range(length - 1), leaf_parent % length],
        "edge_label": [0] * length,
    }


class KeyTests:
    """A subclass provides the fixture `compute_keys(state, variant="up")`, which gives one key per node."""

    subtree_count, example_count, chain_lengths = 60_000, 100, range(1, 15)

    @pytest.mark.parametrize("variant", VARIANTS)
    def test_different_subtrees_never_share_a_key(self, compute_keys, variant, scale):
        rng, records = np.random.default_rng(7), read_records(GAMES)
        interned, identity_by_key = defaultdict(count().__next__), {}
        for iteration in count():
            state = records[iteration // 4 % len(records)]["state"]
            if iteration % 4:
                state = mutate_state(state, rng, change_count=(1, 8, 120)[iteration % 4 - 1])
            keys = compute_keys(state, variant)
            for node, identity in compute_identities(get_release(variant), state, interned).items():
                assert identity_by_key.setdefault(keys[node], identity) == identity
            if len(identity_by_key) > self.subtree_count * (5 / 3 if variant == "up" else 2 / 3) * scale:
                break

        # Any 32 bits should collide about as often as random ones do; far more would mean weak mixing.
        keys = np.array(list(identity_by_key)).view(np.uint64)
        expected_collisions = len(keys) ** 2 / 2**33
        for shift in (0, 16, 32):
            collisions = len(keys) - len(np.unique((keys >> np.uint64(shift)).astype(np.uint32)))
            assert collisions < 2 * expected_collisions + 10

    def test_subtrees_of_random_graphs_never_share_a_key(self, compute_keys):
        interned, identity_by_key = defaultdict(count().__next__), {}

        @settings(max_examples=self.example_count)
        @given(generate_states())
        def check_state(state):
            for variant in VARIANTS:
                keys = compute_keys(state, variant)
                for node, identity in compute_identities(get_release(variant), state, interned).items():
                    assert identity_by_key.setdefault((variant, keys[node]), identity) == identity

        check_state()

    @pytest.mark.parametrize(
        ("variant", "leaf_parent", "node"),
        [
            *(("up", -1, 0), ("entity", -1, 0), ("down-scaled", 0, -2)),
            *(("up-down", -1, 0), ("up-down", 0, -2), ("both", -1, 0), ("both", 0, -2)),
        ],
    )
    def test_a_key_covers_as_many_edges_as_the_stages_can_propagate(self, compute_keys, variant, leaf_parent, node):
        for length in self.chain_lengths:
            length = min(length, len(get_release(variant).architecture.list_stages()))
            first, second = (compute_keys(create_chain(length, value, leaf_parent), variant)[node] for value in (1, 2))
            assert first != second

    @pytest.mark.parametrize("variant", ["up", "entity"])
    def test_a_key_is_independent_of_the_rest_of_the_state(self, compute_keys, variant):
        longest = compute_keys(create_chain(30, 1), variant)
        for length in [length for length in self.chain_lengths if length <= 12]:
            assert compute_keys(create_chain(length, 1), variant)[0] == longest[30 - length]

    def test_a_key_covers_the_value_if_scaled_and_otherwise_the_bucket(self, compute_keys):
        values = [62, 63, 2**30, 2**31 - 1]
        assert len({compute_keys(create_chain(1, value))[0] for value in values}) == 1
        assert len({compute_keys(create_chain(1, value), "down-scaled")[0] for value in values}) == len(values)

    def test_swapping_grandchildren_changes_the_key(self, compute_keys):
        rng = np.random.default_rng(1)
        for _ in range(2 * self.example_count):
            leaves = rng.choice(VOCABULARY["leaf_ids"], 4, replace=False).tolist()
            state = {
                "indices": [0, TYPE_IDS[5], TYPE_IDS[5], *leaves],
                "values": [0] * 7,
                "edge_child": [1, 2, 3, 4, 5, 6],
                "edge_label": [0] * 6,
            }
            first, second = (compute_keys(state | {"edge_parent": [0, 0, *x]})[0] for x in ([1, 1, 2, 2], [1, 2, 2, 1]))
            assert first != second


def create_triton_key_function(open_backend, directory, monkeypatch):
    """`compute_keys` from the first kernel of the backend that `open_backend(model)` gives."""
    from netgraph_deploy.runtime.backends.triton.launchers import BatchLauncher

    def launch_state_plan_only(launcher, state_count):
        launcher._plan.counters.zero_()
        launcher.launch_state_plan(state_count)
        launcher._plan.miss_table_keys.zero_()

    monkeypatch.setattr(BatchLauncher, "launch_batch", launch_state_plan_only)
    get_backend = cache(lambda variant: open_backend(write_unchecked_model(directory, get_release(variant))))

    def compute_keys(state, variant="up"):
        get_backend(variant).run(pack_states([state]), None)
        return get_backend(variant)._buffers.plan.node_keys[: len(state["indices"])].tolist()

    return compute_keys
