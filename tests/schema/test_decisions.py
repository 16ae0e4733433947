import math

import numpy as np
import pytest

from netgraph_deploy import Decision, StateError, option_logits, priors

SCORES = {"priority": [1.0, 2.0, -math.inf, 900.0], "target": [5.0, 5.0, -math.inf, 0.0], "use": [0.5, -0.5]}


def test_option_logit_is_the_log_sum_exp_of_its_nodes():
    assert option_logits(SCORES, 0, [[0, 1], [3, 3]]) == pytest.approx(
        [math.log(math.e + math.e**2), 900 + math.log(2)]
    )
    assert option_logits(SCORES, np.int64(3), np.array([[0], [3]])).tolist() == [5, 0]
    assert option_logits(SCORES, 5.0, [[], []]).tolist() == [0.5, -0.5]


def test_priors_match_the_search():
    assert priors([1.5 * math.log(3), 0], [False, True]) == pytest.approx([0.85, 0.25])
    assert priors([math.nan, 0, 1, 2], [False] * 4).tolist() == [0.25] * 4


def test_only_a_priority_decision_requires_no_bonus():
    assert Decision(3, np.zeros(2), np.zeros(2), 0, 0).priors() == pytest.approx([0.6, 0.6])
    for no_bonus in (None, [1], [0, 1], [True]):
        with pytest.raises(StateError, match="no_bonus"):
            Decision(0, np.zeros(2), np.zeros(2), 0, 0).priors(no_bonus)


@pytest.mark.parametrize(
    "options",
    [[[True, False]], [[0, True]], [np.array([True, False])], np.eye(2, dtype=bool), [(np.True_,)], [True, False]],
    ids=repr,
)
def test_boolean_masks_are_rejected_as_options(options):
    with pytest.raises(StateError, match=r"options\[0\]"):
        option_logits(SCORES, 0, options)


@pytest.mark.parametrize("graph_type", [False, np.False_, "0", None, [0], 0.5, math.nan], ids=repr)
def test_invalid_graph_type_is_rejected(graph_type):
    with pytest.raises(StateError, match="graph_type"):
        option_logits(SCORES, graph_type, [[0]])


def test_options_may_be_a_tensor():
    torch = pytest.importorskip("torch")
    assert option_logits(SCORES, 0, torch.tensor([[1], [0]])).tolist() == [2, 1]
    with pytest.raises(StateError, match="booleans"):
        option_logits(SCORES, 0, torch.tensor([[True, False]]))


def test_option_count_is_limited():
    assert len(option_logits(SCORES, 0, [[0]] * 65_536)) == 65_536
    with pytest.raises(StateError, match="the limit is 65,536"):
        option_logits(SCORES, 0, [[0]] * 65_537)


@pytest.mark.parametrize("graph_type", [1, 4])
def test_numbers_and_choices_read_the_priority_head(graph_type):
    assert option_logits(SCORES, graph_type, [[1], [0]]).tolist() == [2, 1]


def test_priors_take_a_temperature_and_a_bonus():
    assert priors([2 * math.log(3), 0], [False, True], temperature=2, bonus=0.5) == pytest.approx([1.25, 0.25])
    assert Decision(0, np.array([math.log(3), 0]), np.zeros(2), 0, 0).priors(temperature=1, bonus=0) == pytest.approx(
        [0.75, 0.25]
    )
    assert priors([1, 900], temperature=1e-320, bonus=0).tolist() == [0, 1]


@pytest.mark.parametrize("name", ["temperature", "bonus"])
@pytest.mark.parametrize("value", [-1, math.nan, math.inf, None, "1", True], ids=repr)
def test_an_invalid_temperature_or_bonus_is_rejected(name, value):
    with pytest.raises(StateError, match=f"{name} is "):
        priors([0, 1], [False, False], **{name: value})
