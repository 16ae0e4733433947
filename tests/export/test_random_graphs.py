"""The exported graph against the PyTorch reference, on random variants and random graphs."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netgraph_deploy.bundle.model_file import read_model_file
from tests.schema.strategies import generate_states
from tests.support import (
    assert_same_scores,
    create_release,
    create_scorer,
    evaluate_states,
    load_case,
    make_high_fan_in_state,
    shuffle_state,
    write_unchecked_model,
)

pytest.importorskip("torch")
from netgraph_deploy.reference.evaluator import Reference

DIRECTIONS = ["down", "both", "up down", "down up", "up both", "both up", "down down", "both both", "down up down"]
VARIANTS = list(product(DIRECTIONS, ["players", "root", "cls"]))


def draw_architecture(seed):
    rng, (directions, value_token) = np.random.default_rng(seed), VARIANTS[seed % len(VARIANTS)]
    choices = {
        "value_encoding": ["bucket", "scaled"],
        "value_loss": ["mse", "ce"],
        "hide_decider": [False, True],
        "decision_row": [-1, 0, 1],
        "registers": [0, 1, 3],
        "global_layers": [1, 2, 3],
        "local_depth": [1, 2],
        "heads": [1, 2],
    }
    arch = {"d_model": 16, "ff": 16, "head_hidden": 8, "value_token": value_token, "directions": directions.split()}
    return arch | {"passes": len(arch["directions"])} | {key: rng.choice(x).item() for key, x in choices.items()}


@pytest.fixture(scope="module", params=["deep", "shallow", "hidden-registers", "entity-root-first"])
def scorer_and_reference(request, get_bundle):
    model = read_model_file(get_bundle(request.param) / "model.onnx")
    return create_scorer(model, cache=50), Reference(load_case(request.param))


@settings(max_examples=50)
@given(st.lists(generate_states(), min_size=1, max_size=4))
def test_random_graphs_match_the_reference(scorer_and_reference, states):
    scorer, reference = scorer_and_reference
    assert_same_scores(evaluate_states(scorer, states), reference.evaluate(states))


def draw_entity_architecture(seed):
    rng = np.random.default_rng(seed)
    choices = {"decision_row": [-1, 0, 1], "registers": [0, 2], "global_layers": [1, 2, 3], "passes": [1, 2, 3]}
    arch = {"family": "entity", "d_model": 16, "ff": 16, "head_hidden": 8, "root_first": bool(seed % 2)}
    return arch | {key: rng.choice(values).item() for key, values in choices.items()}


@pytest.mark.parametrize("draw", [draw_architecture, draw_entity_architecture])
@pytest.mark.parametrize(
    "seed", [pytest.param(x, marks=() if x < 27 and x % 3 == x // 3 % 3 else pytest.mark.thorough) for x in range(81)]
)
def test_random_variants_match_the_reference(tmp_path, seed, draw):
    release = create_release(f"variant-{seed}", draw(seed))
    scorer, reference = create_scorer(write_unchecked_model(tmp_path, release), cache=200), Reference(release)

    @settings(max_examples=25)
    @given(st.lists(generate_states(has_one_root=release.architecture.value_token == "root"), min_size=1, max_size=4))
    def check_states(states):
        assert_same_scores(evaluate_states(scorer, states), reference.evaluate(states))

    check_states()


@settings(max_examples=30)
@given(generate_states(), st.integers(0, 1000))
def test_node_and_edge_order_have_no_effect(scorer_and_reference, state, seed):
    scorer, (shuffled, order) = scorer_and_reference[0], shuffle_state(state, np.random.default_rng(seed))
    scorer.reset()
    (expected,) = evaluate_states(scorer, [state])
    scorer.reset()
    expected |= {key: expected[key][order] for key in ("priority", "target")}
    assert_same_scores(evaluate_states(scorer, [shuffled]), [expected])


def test_long_sequences_and_mixed_size_classes(scorer_and_reference):
    scorer, reference = scorer_and_reference
    mixed = make_high_fan_in_state(1100, root_leaf_count=200)
    mixed["edge_parent"][1200:1500] = 5  # permanents with 3, about 70 and about 300 children
    mixed["edge_parent"][1500:1570] = 6
    states = [mixed, make_high_fan_in_state(3), make_high_fan_in_state(513)]
    assert_same_scores(evaluate_states(scorer, states), reference.evaluate(states))
