"""Generated goldens come from the reference, so it is tested against upstream's own outputs."""

import pytest

from netgraph_deploy.release.source import find_source
from tests.support import (
    ENTITY_CASES,
    MAGEZERO_CASES,
    ODD_STATES,
    assert_same_scores,
    get_expected_scores,
    load_case,
    read_records,
)

torch = pytest.importorskip("torch")
from netgraph_deploy.reference.evaluator import Reference  # noqa: E402


@pytest.mark.parametrize("case", ["sample", "deep", "shallow", *MAGEZERO_CASES, *ENTITY_CASES])
def test_the_reference_matches_upstream(case):
    release = find_source(case).read() if case == "sample" else load_case(case)
    reference, goldens = Reference(release), read_records(ODD_STATES if case == "sample" else release.goldens)
    states, expected = [golden["state"] for golden in goldens], list(map(get_expected_scores, goldens))
    assert_same_scores([reference.evaluate([state])[0] for state in states], expected)
    batches = [reference.evaluate(states[start : start + 4]) for start in range(0, len(states), 4)]
    assert_same_scores([scores for batch in batches for scores in batch], expected)


@pytest.mark.parametrize("case", ["deep", "hidden-registers"])
def test_the_reference_runs_under_autocast(case):
    states = [golden["state"] for golden in read_records(ODD_STATES)[-3:]]
    exact, rounded = (Reference(load_case(case), "cpu", dtype).evaluate(states) for dtype in (None, torch.bfloat16))
    assert_same_scores(rounded, exact, tolerance=0.5)
    assert rounded[0]["value"] != exact[0]["value"]


def test_creating_a_reference_does_not_advance_the_random_generator():
    expected = torch.get_rng_state()
    Reference(load_case("deep"))
    assert torch.equal(torch.get_rng_state(), expected)
