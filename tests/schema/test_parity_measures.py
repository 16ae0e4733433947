import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph_deploy.schema.limits import PARITY_LIMITS
from netgraph_deploy.schema.parity_measures import (
    OptionLogits,
    ParityMeasures,
    compute_limits,
    get_lower_precision,
    is_within_limits,
    measure_difference,
)

SCORES = {"priority": [0, -math.inf], "target": [0, -math.inf], "use": [0, 0], "value": 0, "value_x": 0}


def summarize_logits(*pairs):
    measures = ParityMeasures()
    for expected, actual in pairs:
        logits = OptionLogits(np.array(expected, float), np.array(actual, float))
        measures.add(measure_difference(SCORES, SCORES, [logits]))
    return measures.summarize()


@given(st.floats(0, 1e4))
def test_only_the_fp32_score_limits_grow(max_abs_score):
    limits = compute_limits("fp32", max_abs_score)
    assert limits.pop("top_option_changes") == 0
    assert list(limits.values()) == pytest.approx([1e-4 + 2e-5 * max_abs_score] * 5)
    assert all(compute_limits(name, max_abs_score) == PARITY_LIMITS[name] for name in ("fp16", "bf16", "int8"))


@pytest.mark.parametrize(("margin", "change_count"), [(4.1e-3, 0), (4.3e-3, 1)])
def test_a_tie_is_within_twice_the_limit_of_all_states(margin, change_count):
    changed, large = ([0, margin], [margin, 0]), ([-100, 0], [-100, 0])
    assert summarize_logits(changed, large)["top_option_changes"] == change_count
    assert summarize_logits(changed)["top_option_changes"] == 1


def test_a_single_option_does_not_dilute_the_mean():
    measures = summarize_logits(([0, 0], [math.log(3), 0]), ([1], [5]))
    assert (measures["option_points_mean"], measures["option_logits"]) == pytest.approx((25, 4))


def test_a_change_of_top_option_in_either_head_counts():
    same, changed = OptionLogits(*np.array([[9.0, 0], [9, 0]])), OptionLogits(*np.array([[1.0, 0], [0, 1]]))
    for logits in ([same, changed], [changed, same]):
        assert measure_difference(SCORES, SCORES, logits).top_option == (1, 0, 1)


def test_win_points_come_from_value_without_value_x():
    actual = {"use": [0, 0], "value": 0.5}
    errors = measure_difference(SCORES, actual, []).errors
    assert (errors["win_points"], "value_x" in errors) == (25, False)


@pytest.mark.parametrize("precision", PARITY_LIMITS)
def test_a_limit_that_was_not_measured_never_passes(precision):
    limits, measures = PARITY_LIMITS[precision], summarize_logits(([0, 1], [0, 1]))
    assert is_within_limits(measures, limits)
    assert not is_within_limits(ParityMeasures().summarize(), limits)
    for omitted in limits:
        assert not is_within_limits({name: value for name, value in measures.items() if name != omitted}, limits)


@pytest.mark.parametrize(("higher", "lower"), [("fp32", "fp16"), ("fp16", "bf16"), ("fp32", "int8")])
def test_the_lower_precision_has_the_wider_limits(higher, lower):
    assert get_lower_precision(higher, lower) == get_lower_precision(lower, higher) == lower
