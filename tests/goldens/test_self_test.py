from dataclasses import replace

import numpy as np
import pytest

from netgraph_deploy.bundle.model_file import read_model_file
from netgraph_deploy.goldens.records import load_goldens
from netgraph_deploy.goldens.self_test import format_self_test, parse_self_test, run_self_test, select_self_test
from netgraph_deploy.schema.metadata import SELF_TEST_KEY
from tests.support import load_case, open_cpu_backend


def test_the_text_format_preserves_states_options_and_outputs():
    goldens = load_goldens(load_case("both").goldens)
    assert {golden.query.graph_type for golden in goldens} == {0, 3, 5}
    for actual, expected in zip(parse_self_test(format_self_test(goldens)), goldens, strict=True):
        np.testing.assert_equal(tuple(actual.state), tuple(expected.state))
        assert actual.query == expected.query
        for key in ("option_logits", "use", "value", "value_x"):
            np.testing.assert_allclose(actual.expected[key], expected.expected[key], rtol=0, atol=1e-6)


def run_with_goldens(bundle, goldens):
    model = read_model_file(bundle / "model.onnx")
    model = replace(model, metadata={**model.metadata, SELF_TEST_KEY: format_self_test(goldens)})
    return run_self_test(model, open_cpu_backend(model))


@pytest.mark.parametrize(("limit_share", "is_passed"), [(0.8, True), (1.2, False)])
def test_the_limit_grows_with_the_scores_of_its_own_goldens(small_bundle, limit_share, is_passed):
    goldens = parse_self_test(read_model_file(small_bundle / "model.onnx").metadata[SELF_TEST_KEY])
    limit = 1e-4 + 2e-5 * max(np.abs(score).max() for golden in goldens for score in golden.expected.values())
    goldens[1].expected["value"] += limit_share * limit
    assert 0.8 * limit > 1e-4
    assert run_with_goldens(small_bundle, goldens)["passed"] == is_passed


def test_states_with_a_choice_are_preferred_but_not_required(get_bundle):
    goldens = load_goldens(load_case("entity-odd").goldens)
    forced = [golden for golden in goldens if len(golden.query.options) == 1]
    choice = max((golden for golden in goldens if golden.query.options[1:]), key=lambda x: len(x.state.indices))
    cases = [*forced, choice]
    assert select_self_test(cases, [golden.state for golden in cases])[0] is choice
    report = run_with_goldens(get_bundle("entity-odd"), forced[:3])
    assert (report["passed"], "top_option_changes" in report["limits"]) == (True, False)
