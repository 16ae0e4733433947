from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netgraph_deploy import Evaluator, StateError, option_logits
from tests.schema.strategies import arbitrary_values
from tests.support import (
    GAMES,
    INVALID_STATES,
    ODD_STATES,
    assert_same_scores,
    mutate_state,
    read_records,
    to_packed,
)

RECORDS = read_records(GAMES)[200:260]
STATES = [record["state"] for record in RECORDS]


@pytest.fixture(scope="module")
def uncached(small_bundle):
    return Evaluator(small_bundle, cache=False)


@pytest.fixture(scope="module")
def cached(small_bundle):
    return Evaluator(small_bundle)


def test_decide_and_value_agree_with_evaluate(uncached):
    decisions = [(x["state"], x["graph_type"], x["options"]) for x in RECORDS[::2] + read_records(ODD_STATES)]
    states = [state for state, _, _ in decisions]
    rows = zip(
        decisions, uncached.evaluate(states), uncached.decide_many(decisions), uncached.values(states), strict=True
    )
    for decision, scores, batched, value in rows:
        single = uncached.decide(*decision)
        for actual in (single, batched):
            np.testing.assert_allclose(actual.logits, option_logits(scores, *decision[1:]), rtol=0, atol=1e-4)
        assert [single.value, value, uncached.value(decision[0])] == pytest.approx([scores["value"]] * 3, abs=1e-4)
        assert single.win_probability == pytest.approx(1 / (1 + np.exp(-2 * scores["value_x"])), abs=1e-4)


@pytest.mark.parametrize("state_count", [0, 1, 2, 40])
def test_evaluate_packed_returns_the_concatenated_scores(net, uncached, state_count):
    states = STATES[:state_count]
    scores = net.evaluate_packed(to_packed(states))
    assert_same_scores(scores.split(), [uncached.evaluate([state])[0] for state in states])
    node_count = sum(len(state["indices"]) for state in states)
    shapes = [scores[name].shape for name in ("priority", "target", "use", "value", "value_x")]
    assert shapes == [(node_count,), (node_count,), (state_count, 2), (state_count,), (state_count,)]
    assert net.coverage()["edge_labels"] == sum(len(state["edge_label"]) for state in states)


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        np.array,
        lambda items: np.array(items, float),
        lambda items: np.array(items, ">i4"),
        lambda items: np.array(items, np.int32).repeat(2)[::2],
        lambda items: pytest.importorskip("torch").tensor(items),
    ],
    ids=["tuple", "int64", "float64", "big-endian", "strided", "tensor"],
)
def test_any_integer_array_is_accepted(uncached, convert):
    states = [{name: convert(array) for name, array in state.items()} for state in STATES[:2]]
    packed = {name: convert(list(array)) for name, array in to_packed(STATES[:2]).items()}
    assert uncached.value(states[0]) == uncached.value(STATES[0])
    assert (
        uncached.values(states)
        == uncached.values(STATES[:2])
        == pytest.approx(uncached.evaluate_packed(packed).value, abs=1e-4)
    )


@pytest.mark.parametrize("name", ["indices", "edge_label"])
def test_float32_ids_are_rejected_by_every_call(uncached, name):
    state = {key: np.array(array, np.float32 if key == name else np.int32) for key, array in STATES[0].items()}
    packed = state | {"offsets": [0], "edge_offsets": [0]}
    for call, argument in (uncached.value, state), (uncached.values, [state] * 2), (uncached.evaluate_packed, packed):
        with pytest.raises(StateError, match=f"{name}.*float32"):
            call(argument)


def refill_buffers(records):
    """Decisions whose arrays, state mapping and option lists are all overwritten by the next."""
    buffers, state, options = {name: np.zeros(5000, np.int32) for name in STATES[0]}, {}, [[0]]
    for record in records:
        for name, array in record["state"].items():
            state[name] = buffers[name][: len(array)]
            state[name][:] = array
        options[0][0] = record["options"][0][0]
        yield state, 3, options


def test_a_generator_may_refill_its_buffers(uncached):
    records = [record for record in RECORDS if record["graph_type"] != 5][::8]
    states = [record["state"] for record in records]
    expected = [uncached.decide(*decision).logits[0] for decision in refill_buffers(records)]
    assert len(set(expected)) == len(records) > 3
    assert [x.logits[0] for x in uncached.decide_many(refill_buffers(records))] == pytest.approx(expected, abs=1e-4)
    assert uncached.values(state for state, _, _ in refill_buffers(records)) == uncached.values(states)
    assert_same_scores(
        uncached.evaluate(state for state, _, _ in refill_buffers(records)), uncached.evaluate(states), 0
    )


def test_modifying_a_result_does_not_change_later_results(net, uncached):
    for _ in range(3):
        (scores,) = net.evaluate(STATES[:1])
        assert_same_scores([scores], uncached.evaluate(STATES[:1]))
        for name in ("priority", "target", "use"):
            scores[name][:] = 7


@pytest.mark.parametrize("case", INVALID_STATES, ids=lambda case: case["case"])
def test_invalid_states_are_rejected_and_affect_no_later_call(cached, uncached, case):
    with pytest.raises(StateError, match=case["names"]):
        cached.decide(case["state"], case["graph_type"], case["options"])
    assert_same_scores(cached.evaluate(STATES[:2]), uncached.evaluate(STATES[:2]))


def test_a_batch_error_names_the_invalid_state(net):
    for case in INVALID_STATES[3], INVALID_STATES[9]:
        states = [*STATES[:40], case["state"]]
        for call, argument in (net.evaluate, states), (net.evaluate_packed, to_packed(states)):
            with pytest.raises(StateError, match=rf"states\[40\]: .*{case['names']}"):
                call(argument)
    with pytest.raises(StateError, match="put it in a list"):
        net.evaluate(STATES[0])
    assert net.evaluate([]) == net.values(iter(())) == net.decide_many([]) == []


def test_a_batch_error_names_the_decision_whose_option_is_a_leaf(net):
    decisions = [(x["state"], x["graph_type"], x["options"]) for x in (*RECORDS[:2], INVALID_STATES[13])]
    with pytest.raises(StateError, match=r"states\[2\]: options\[\d\] contains .* a leaf"):
        net.decide_many(decisions)


@settings(max_examples=400)
@given(st.data())
def test_fuzzed_input_raises_a_state_error_or_gives_the_right_result(cached, uncached, data):
    valid = {"state": read_records(ODD_STATES)[8]["state"], "graph_type": 3, "options": [[1]]}
    call = valid | {"state": {key: list(value) for key, value in valid["state"].items()}, "options": [[1]]}
    container = data.draw(st.sampled_from([call, call["state"], call["options"], *call["state"].values()]))
    key = data.draw(st.sampled_from(list(container) if isinstance(container, dict) else range(len(container))))
    container[key] = data.draw(arbitrary_values)
    try:
        actual = cached.decide(**call)
    except StateError:
        actual, call = cached.decide(**valid), valid
    np.testing.assert_allclose(actual.logits, uncached.decide(**call).logits, rtol=0, atol=1e-4)


def test_the_same_calls_give_bitwise_identical_results(small_bundle, uncached):
    def run_calls(net):
        return [net.value(state) for state in STATES[:30]] + net.values(STATES[20:])

    net = Evaluator(small_bundle, cache=200)
    first = run_calls(net)
    net.reset()
    assert first == run_calls(net) == run_calls(Evaluator(small_bundle, cache=200))
    assert list(map(uncached.value, STATES[:30])) == list(map(uncached.value, STATES[29::-1]))[::-1]


@pytest.mark.parametrize("case", ["deep", "hidden-registers"])
def test_a_long_mixed_run_matches_the_uncached_results(get_bundle, case, scale):
    rng, games = np.random.default_rng(3), read_records(GAMES)
    net, uncached = (Evaluator(get_bundle(case), cache=cache) for cache in (600, False))
    for iteration in range(80 * scale):
        nearby = [games[(iteration + step) % len(games)]["state"] for step in range(rng.integers(1, 5))]
        states = [mutate_state(state, rng, 2) if rng.random() < 0.5 else state for state in nearby]
        if iteration % 3:
            assert_same_scores(net.evaluate(states), uncached.evaluate(states))
        else:
            assert net.values(states) == pytest.approx(uncached.values(states), abs=1e-4)


@pytest.mark.parametrize("cache_entries", [1, 90, 4096])
def test_threads_share_one_evaluator(small_bundle, uncached, cache_entries):
    net, expected = Evaluator(small_bundle, cache=cache_entries), uncached.evaluate(STATES)

    def run_calls(seed):
        for index in np.random.default_rng(seed).integers(len(STATES), size=30):
            assert_same_scores(net.evaluate([STATES[index]]), [expected[index]])
            if index == seed:
                net.reset()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run_calls, range(8)))
    assert net.coverage()["states"] == net.get_cache_statistics()["states"] == 240


def test_two_models_do_not_share_a_cache(net, uncached, sample_bundle):
    sample = Evaluator(sample_bundle)
    for golden in read_records(ODD_STATES) * 2:
        assert sample.value(golden["state"]) == pytest.approx(golden["expected"]["value"], abs=1e-4)
        assert net.value(golden["state"]) == pytest.approx(uncached.value(golden["state"]), abs=1e-4)
