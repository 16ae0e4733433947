"""The result cache is exact and bounded, and is hit whenever everything that a call reads is in it."""

from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import numpy as np
import pytest

from netgraph_deploy import Evaluator, feature_id
from netgraph_deploy.bundle.model_file import read_model_file
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.features import TYPE_IDS, NodeType, node_types
from tests.support import (
    GAMES,
    MAGEZERO_CASES,
    PLAYED_TRACE,
    VOCABULARY,
    assert_same_scores,
    create_scorer,
    make_high_fan_in_state,
    read_records,
    shuffle_state,
)

# Each has fewer tokens than an entry has rows, in every variant.
STATES = [read_records(GAMES)[index]["state"] for index in (100, 150, 200, *range(350, 700, 50))]


@pytest.fixture(scope="module")
def open_evaluators(get_bundle):
    """A case's evaluator with an empty cache, and one with no cache."""
    opened = {}

    def open_evaluators(case):
        if case not in opened:
            opened[case] = Evaluator(get_bundle(case)), Evaluator(get_bundle(case), cache=False)
        opened[case][0].reset()
        return opened[case]

    return open_evaluators


def count_hits(net, call, *arguments):
    """A call's result, and how many of its states the result cache served."""
    before = net.get_cache_statistics()["result_hits"]
    return call(*arguments), net.get_cache_statistics()["result_hits"] - before


def find_nodes(state, node_type):
    return np.flatnonzero(node_types(state["indices"]) == node_type)


@pytest.mark.parametrize("case", ["deep", *MAGEZERO_CASES])
def test_a_state_in_another_node_order_is_a_bitwise_identical_hit(open_evaluators, case):
    (net, _), rng = open_evaluators(case), np.random.default_rng(0)
    for state, expected in zip(STATES[:6], net.evaluate(STATES[:6]), strict=True):
        shuffled, order = shuffle_state(state, rng)
        actual, hit_count = count_hits(net, net.evaluate, [shuffled])
        assert hit_count == 1
        assert_same_scores(actual, [expected | {key: expected[key][order] for key in ("priority", "target")}], 0)


@pytest.mark.parametrize("case", ["deep", *MAGEZERO_CASES])
def test_calls_in_any_order_are_exact_and_hit_what_earlier_ones_computed(open_evaluators, case):
    (net, uncached), state = open_evaluators(case), STATES[3]
    (expected,) = uncached.evaluate([state])
    players, zones = find_nodes(state, NodeType.PLAYER), find_nodes(state, NodeType.ZONE)
    reads = {"value": set(), "players": {"players"}, "zones": {"zones"}, "evaluate": {"players", "zones", "others"}}
    for names in permutations(reads):
        net.reset()
        for index, name in enumerate(names):
            if name == "evaluate":
                scores, hit_count = count_hits(net, net.evaluate, [state])
                assert_same_scores(scores, [expected])
            elif name == "value":
                value, hit_count = count_hits(net, net.value, state)
                assert value == pytest.approx(expected["value"], abs=1e-4)
            else:
                nodes = players if name == "players" else zones
                decision, hit_count = count_hits(net, net.decide, state, 3, nodes[:, None])
                actual = [*decision.logits, *decision.use, decision.value_x]
                assert actual == pytest.approx(
                    [*expected["target"][nodes], *expected["use"], expected["value_x"]], abs=1e-4
                )
            assert hit_count == (index > 0 and reads[name] <= set().union(*map(reads.get, names[:index])))
        assert count_hits(net, net.evaluate, [state])[1] == 1


@pytest.mark.parametrize("case", ["deep", "hidden-registers", "up-down-root"])
def test_a_batch_computes_only_its_missing_states(open_evaluators, case):
    net, uncached = open_evaluators(case)
    net.evaluate(STATES[1::3])
    net.values(STATES[2::3])
    actual, hit_count = count_hits(net, net.evaluate, STATES)
    assert hit_count == len(STATES[1::3])
    assert_same_scores(actual, uncached.evaluate(STATES))
    repeated, hit_count = count_hits(net, net.evaluate, STATES[::-1])
    assert hit_count == len(STATES)
    assert_same_scores(repeated[::-1], actual, 0)


def test_equal_states_in_a_batch_may_read_different_nodes(open_evaluators):
    net, uncached = open_evaluators("down-players")
    decisions = [(STATES[0], 3, [[node]]) for node in find_nodes(STATES[0], NodeType.ZONE)]
    expected = [decision.logits[0] for decision in uncached.decide_many(decisions)]
    for _ in range(2):
        assert [decision.logits[0] for decision in net.decide_many(decisions)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("case", "constant_token_count"), [("deep", 1), ("hidden-registers", 5)])
@pytest.mark.parametrize("token_count", [127, 128, 129, 300])
def test_tokens_beyond_an_entry_are_computed_again(open_evaluators, case, constant_token_count, token_count):
    net, uncached = open_evaluators(case)
    states = [make_high_fan_in_state(token_count - constant_token_count - 2), STATES[0]]
    net.evaluate(states)
    actual, hit_count = count_hits(net, net.evaluate, states)
    assert hit_count == (2 if token_count <= 128 else 1)
    assert_same_scores(actual, uncached.evaluate(states))
    assert count_hits(net, net.value, states[0]) == (actual[0]["value"], 1)


def test_equal_players_have_their_own_signs(open_evaluators):
    """The decision leaf is hidden, so these states have equal subtrees and differ only in the signs."""
    net, _ = open_evaluators("hidden-registers")

    def create_state(deciders):
        return {
            "indices": [0, *[TYPE_IDS[NodeType.PLAYER]] * 2, feature_id("IsDecisionPlayer"), feature_id("LifeTotal")],
            "values": [0, 0, 0, 0, 20],
            "edge_child": [1, 2, 4, 4, *[3] * len(deciders)],
            "edge_parent": [0, 0, 1, 2, *deciders],
            "edge_label": VOCABULARY["edge_ids"][:1] * (4 + len(deciders)),
        }

    results = [count_hits(net, net.value, create_state(deciders)) for deciders in ([1, 2], [1], [2, 2], [])]
    value = results[0][0]
    assert abs(value) > 0.01
    assert results == [(value, 0), (0, 0), (0, 1), (pytest.approx(-value, abs=1e-5), 0)]


def test_the_count_of_duplicate_subtrees_is_part_of_the_key(open_evaluators):
    net, uncached = open_evaluators("deep")
    no_edges = dict.fromkeys(("edge_child", "edge_parent", "edge_label"), ())
    states = [{"indices": [0, *[TYPE_IDS[5]] * count], "values": [0] * (count + 1), **no_edges} for count in (1, 2, 3)]
    assert [net.value(state) for state in states] == pytest.approx(uncached.values(states), abs=1e-4)
    assert np.abs(np.diff(uncached.values(states))).min() > 1e-3


def test_old_results_are_evicted_and_reset_clears_the_rest(small_bundle):
    scorer = create_scorer(read_model_file(small_bundle / "model.onnx"), cache=16)

    def is_hit(state):
        return scorer.score(pack_states([state])).computed_states == 0

    assert not any(map(is_hit, STATES))
    assert scorer.cache.rings[1].entries.nbytes == (8 + 1) * 2048
    assert [is_hit(state) for state in STATES[:-8:-1]] == [True] * 6 + [False]
    scorer.reset()
    assert not is_hit(STATES[-1])


def test_a_played_search_is_mostly_hits_on_several_threads(open_evaluators):
    net, uncached = open_evaluators("down-players-scaled")
    states = [record["state"] for record in read_records(PLAYED_TRACE)[:200]]
    with ThreadPoolExecutor(4) as pool:
        actual, hit_count = count_hits(net, lambda: list(pool.map(net.value, states)))
    assert actual == pytest.approx(uncached.values(states), abs=1e-4)
    assert hit_count > len(states) / 4
    assert uncached.get_cache_statistics()["result_hit_rate"] == 0
