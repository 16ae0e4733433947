import json
from dataclasses import replace

import numpy as np
import pytest

from netgraph_deploy import InputError, check, export_bundle, read_goldens
from netgraph_deploy.bundle.model_file import read_model_file
from netgraph_deploy.goldens.parity import check_parity
from netgraph_deploy.goldens.records import load_goldens
from netgraph_deploy.goldens.report import format_report
from netgraph_deploy.schema.limits import PARITY_LIMITS
from tests.goldens.fixed_limits import assert_within_fixed_limits
from tests.support import (
    ARCHITECTURES,
    DATA,
    ENTITY_CASES,
    GAMES,
    MAGEZERO_CASES,
    open_cpu_backend,
    write_records,
    write_release,
    write_unchecked_model,
)


@pytest.fixture
def goldens(small_release):
    return read_goldens(small_release.goldens)


def test_the_limits_are_the_published_ones():
    assert json.loads((DATA / "parity-limits.json").read_text()) == PARITY_LIMITS


@pytest.mark.parametrize("case", [*ARCHITECTURES, *MAGEZERO_CASES, *ENTITY_CASES, "sample", "sample-entity"])
def test_the_test_networks_are_within_the_unscaled_limit(get_bundle, case):
    assert_within_fixed_limits(json.loads((get_bundle(case) / "check.json").read_text()))


def test_the_fp32_limit_grows_with_the_largest_finite_score(small_bundle, goldens):
    scores = np.hstack([np.array(score, float) for golden in goldens for score in golden["expected"].values()])
    limits = check(small_bundle)["limits"]
    assert limits.pop("top_option_changes") == 0
    assert list(limits.values()) == pytest.approx([1e-4 + 2e-5 * np.nanmax(np.abs(scores))] * 5)


def scale_policy_heads(release, factor):
    heads = ("priority_head", "target_head", "binary_head")
    scaled = {name: tensor * np.float32(factor) for name, tensor in release.weights.items() if name.startswith(heads)}
    return replace(release, weights=release.weights | scaled, goldens=None)


@pytest.mark.parametrize("factor", [3, 10])
def test_large_policy_heads_pass_and_a_wrong_weight_still_fails(small_release, tmp_path, factor):
    release = scale_policy_heads(small_release, factor)
    export_bundle(write_release(tmp_path / "release", release), tmp_path / "bundle")  # also runs the self-test
    report = json.loads((tmp_path / "bundle" / "check.json").read_text())
    assert report["passed"]
    assert factor == 3 or report["modes"]["batched"]["measures"]["node_scores"] > 1e-4

    wrong = {"target_head.2.weight": release.weights["target_head.2.weight"] * np.float32(1.0002)}
    model = write_unchecked_model(tmp_path, release, "fp32", wrong)
    goldens = load_goldens(tmp_path / "bundle" / "goldens.jsonl.gz")[:20]
    assert not check_parity(model, open_cpu_backend(model), goldens)["passed"]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_goldens_without_a_choice_leave_a_limit_unmeasured(get_bundle, goldens, tmp_path, precision):
    golden = next(golden for golden in goldens if golden["graph_type"] != 5)
    del golden["options"][1:], golden["expected"]["option_logits"][1:]
    report = check(get_bundle("deep", precision), write_records(tmp_path / "goldens.jsonl", [golden]))
    text = format_report(report)
    assert (report["passed"], "NOT MEASURED" in text, "OVER" in text) == (False, True, False)


def test_goldens_without_node_scores_claim_no_limit_on_them(small_bundle, goldens, tmp_path):
    for golden in goldens:
        del golden["expected"]["priority"], golden["expected"]["target"]
    report = check(small_bundle, write_records(tmp_path / "goldens.jsonl", goldens))
    assert (report["passed"], "node_scores" in report["limits"]) == (True, False)


def test_control_characters_in_a_report_are_escaped(small_bundle):
    report = check(small_bundle)
    report["model"] = report["executed_by"]["device"] = "模型\x1b[2J"
    assert format_report(report).count("模型\\x1b[2J") == 2


def test_a_wrong_weight_fails(small_release, tmp_path):
    weight = small_release.weights["local_extra.0.ZONE.0.linear2.weight"].copy()
    weight[1, 2] += 0.05
    model = write_unchecked_model(tmp_path, small_release, "fp32", {"local_extra.0.ZONE.0.linear2.weight": weight})
    report = check_parity(model, open_cpu_backend(model), load_goldens(small_release.goldens))
    assert not any(mode["passed"] for mode in report["modes"].values())


@pytest.mark.parametrize("key", ["option_logits", "use", "value_x", "value", "priority"])
def test_a_wrong_golden_fails_and_is_named(small_bundle, goldens, tmp_path, key):
    expected = goldens[4]["expected"]
    if isinstance(expected[key], list):
        index = next(i for i, score in enumerate(expected[key]) if score is not None)
        expected[key][index] += 4e-4
    else:
        expected[key] += 4e-4
    report = check(small_bundle, write_records(tmp_path / "goldens.jsonl", goldens))
    assert (report["passed"], report["modes"]["batched"]["worst"][0]["golden"]) == (False, 5)
    assert "OVER" in format_report(report)


def test_a_change_of_top_option_is_shown_with_its_margin(small_bundle, goldens, tmp_path):
    golden = next(golden for golden in goldens if len(golden["options"]) == 2)
    logits = golden["expected"]["option_logits"]
    logits.reverse()
    report = check(small_bundle, write_records(tmp_path / "goldens.jsonl", [golden]))
    assert f"the reference's margin is {abs(logits[0] - logits[1]):.3g}" in format_report(report)
    assert report["modes"]["single"]["measures"]["top_option_changes"] == 1


def test_a_tie_may_break_either_way(small_bundle, goldens, tmp_path):
    golden = next(golden for golden in goldens if golden["graph_type"] != 5)
    logit = golden["expected"]["option_logits"][0]
    golden["options"], golden["expected"]["option_logits"] = [golden["options"][0]] * 2, [logit, logit + 5e-5]
    report = check(small_bundle, write_records(tmp_path / "goldens.jsonl", [golden]))
    assert (report["passed"], report["modes"]["single"]["top_option_agrees"]) == (True, 0)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
def test_a_low_precision_fails_on_its_own_limits(get_bundle, tmp_path, precision):
    bundle = get_bundle("down-players-scaled", precision)
    golden = min(read_goldens(bundle / "goldens.jsonl.gz"), key=lambda golden: abs(golden["expected"]["value_x"]))
    golden["expected"]["value_x"] += 0.2
    report = check(bundle, write_records(tmp_path / "goldens.jsonl", [golden]))
    assert (report["passed"], report["limits"]) == (False, PARITY_LIMITS[precision])


@pytest.mark.parametrize("ring_index", [0, 1], ids=["subtrees", "results"])
def test_a_faulty_cache_fails_only_the_cached_modes(small_bundle, small_release, ring_index):
    model = read_model_file(small_bundle / "model.onnx")
    backend = open_cpu_backend(model)
    cache = backend.create_cache(4096)
    ring, store_entries = cache.rings[ring_index], cache.rings[ring_index].store_entries
    ring.store_entries = lambda keys, entries: store_entries(keys, entries * 1.01)
    backend.create_cache = lambda _: cache
    modes = check_parity(model, backend, load_goldens(small_release.goldens))["modes"]
    assert [name for name, mode in modes.items() if not mode["passed"]] == ["filling_cache", "warm_cache"]


def test_a_non_finite_output_fails(small_release, tmp_path):
    overflowing = {name: tensor * 1e25 for name, tensor in small_release.weights.items() if "value_head" in name}
    model = write_unchecked_model(tmp_path, small_release, "fp32", overflowing)
    report = check_parity(model, open_cpu_backend(model), load_goldens(small_release.goldens))
    assert not report["passed"]
    assert "NaN or infinity" in format_report(json.loads(json.dumps(report, allow_nan=False)))


def test_a_file_without_goldens_is_rejected(small_bundle, tmp_path):
    with pytest.raises(InputError, match="no goldens"):
        check(small_bundle, write_records(tmp_path / "empty.jsonl", []))
    with pytest.raises(InputError, match="line 1: there is no `expected`"):
        check(small_bundle, GAMES)
