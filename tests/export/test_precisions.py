import json

import numpy as np
import onnx
import pytest

from netgraph_deploy import Evaluator, SetupError, check
from netgraph_deploy.export.folded_weights import create_unbiased
from netgraph_deploy.export.network.precisions import Int8Emitter
from netgraph_deploy.goldens.parity import check_parity
from netgraph_deploy.goldens.records import load_goldens
from netgraph_deploy.onnx_builder import FLOAT, Builder
from netgraph_deploy.release.source import find_source
from netgraph_deploy.runtime import sessions
from tests.support import (
    GAMES,
    GOLDEN_FILES,
    MAGEZERO_CASES,
    ODD_STATES,
    assert_same_scores,
    create_scorer,
    evaluate_states,
    load_case,
    open_cpu_backend,
    read_records,
    run_graph,
    write_unchecked_model,
)

thorough = pytest.mark.thorough
LOW_PRECISIONS = ["fp16", "bf16", "int8"]
MIN_USE_ERRORS = {"fp16": 2e-3, "bf16": 2e-2, "int8": 2e-3}


@thorough
@pytest.mark.parametrize("precision", LOW_PRECISIONS)
@pytest.mark.parametrize("name", ["odd", "search"])
def test_limits_hold_beyond_the_goldens_of_the_export(get_bundle, precision, name):
    report = check(get_bundle("sample", precision), GOLDEN_FILES[name])
    assert report["passed"], report


@pytest.mark.parametrize("precision", LOW_PRECISIONS)
def test_the_sample_is_rounded_and_within_its_limits(tmp_path, precision):
    model = write_unchecked_model(tmp_path, find_source("sample").read(), precision)
    goldens = load_goldens(ODD_STATES) + load_goldens(GOLDEN_FILES["sample"])[::10]
    report = check_parity(model, open_cpu_backend(model), goldens)
    assert report["passed"], report
    assert report["modes"]["single"]["measures"]["use"] > MIN_USE_ERRORS[precision]
    assert ("rounded" in report["executed_by"].get("arithmetic", "")) == (precision != "int8")


@pytest.mark.parametrize("precision", LOW_PRECISIONS)
@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=() if x == "down-players-scaled" else thorough) for x in MAGEZERO_CASES]
)
def test_variants_export_at_every_precision(get_bundle, case, precision):
    report = json.loads((get_bundle(case, precision) / "check.json").read_text())
    assert (report["passed"], report["precision"]) == (True, precision)
    assert report["modes"]["warm_cache"]["measures"]["use"] > 1e-4


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_scaled_values_at_the_int32_extremes_match_the_reference(get_bundle, precision):
    torch = pytest.importorskip("torch")

    from netgraph_deploy.reference.evaluator import Reference

    real = [record["state"] for record in read_records(GAMES)[100:700:200]]
    extremes = [-(2**31), 2**31 - 1, 2_000_000, 3]
    states = [state | {"values": np.resize(np.roll(extremes, i), len(state["values"]))} for i, state in enumerate(real)]
    expected = Reference(load_case("down-players-scaled"), dtype=torch.float64).evaluate(states)
    actual = Evaluator(get_bundle("down-players-scaled", precision)).evaluate(states)
    assert_same_scores(actual, expected, {"fp32": 1e-4, "fp16": 0.03}[precision])


@pytest.mark.parametrize("scaled", ["embedding", "linear1", "linear2", "out_proj", "in_proj", "norm", "head.0"])
def test_very_large_activations_stay_finite(tmp_path, scaled):
    release = load_case("shallow")
    changed = {name: tensor * 1e5 for name, tensor in release.weights.items() if scaled in name}
    states = [golden["state"] for golden in read_records(ODD_STATES) if len(golden["state"]["indices"]) < 300]

    def compute_values(precision):
        scorer = create_scorer(write_unchecked_model(tmp_path, release, precision, changed))
        return np.array([scores["value_x"] for scores in evaluate_states(scorer, states)])

    exact = compute_values("fp32")
    for rounded in map(compute_values, ("fp16", "bf16")):
        assert np.isfinite(rounded).all()
        if scaled not in ("in_proj", "norm"):  # those saturate the softmax, whose argmax any rounding can change
            assert np.median(np.abs(rounded - exact)) < 0.05 * np.abs(exact).max()


def multiply_in_int8(x, weight):
    builder = Builder()
    layer = create_unbiased("layer", weight, input_bound=1)
    builder.add_output(
        "y", Int8Emitter(builder, ["layer"]).emit_linear(builder.add_input("x", FLOAT, None), layer), FLOAT, None
    )
    return run_graph(builder, x=x.astype(np.float32))[0]


@pytest.mark.parametrize("row_count", [1, 7])
@pytest.mark.parametrize("width", [8, 32, 96, 256, 1024])
def test_int8_sums_do_not_saturate(row_count, width):
    """Without VNNI, x86 adds pairs of 8-bit terms in 16 bits, which the largest weights and inputs would overflow."""
    x, weight = np.outer(np.resize([1, -1], row_count), np.ones(width)), np.outer([1, -1, 1, 1, -1], np.ones(width))
    np.testing.assert_allclose(multiply_in_int8(x, weight), x @ weight.T, rtol=0.01)


def test_an_int8_row_is_independent_of_the_other_rows():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(9, 300)) * np.logspace(-4, 4, 9)[:, None], rng.normal(size=(20, 300))
    batched, exact = multiply_in_int8(x, weight), x @ weight.T
    magnitude = np.abs(exact).max(axis=1, keepdims=True)
    single = np.concatenate([multiply_in_int8(row[None], weight) for row in x])
    assert np.abs((batched - single) / magnitude).max() < 1e-6
    assert 1e-3 < np.abs((batched - exact) / magnitude).max() < 0.03


def test_a_model_names_the_onnx_runtime_that_it_requires(small_bundle, monkeypatch):
    monkeypatch.setattr(sessions.ort, "__version__", "1.17.3")
    with pytest.raises(SetupError, match=r"fp32 model requires ONNX Runtime 1\.18 or newer"):
        Evaluator(small_bundle)
    assert "ONNX Runtime 1.18 or newer" in (small_bundle / "README.md").read_text()


def test_int8_weight_pairs_fit_16_bits_on_any_processor(get_bundle):
    graph = onnx.load(get_bundle("down-players-scaled", "int8") / "model.onnx").graph
    tensors = [tensor for tensor in graph.initializer if tensor.data_type == tensor.INT8 and len(tensor.dims) == 2]
    matrices = [onnx.numpy_helper.to_array(tensor).astype(int) for tensor in tensors]
    assert len(matrices) == 16
    for pairs in (matrix.reshape(-1, 2, matrix.shape[1]) for matrix in matrices):
        assert 255 * max(pairs.clip(min=0).sum(1).max(), -pairs.clip(max=0).sum(1).min()) < 2**15


def test_an_int8_states_scores_are_independent_of_its_batch(get_bundle):
    """float32 sums depend slightly on the batch's shape, which can still move an activation by one int8 step."""
    states = [record["state"] for record in read_records(GAMES)[:640:20]]
    int8, fp32 = (Evaluator(get_bundle("down-players-scaled", x), cache=False) for x in ("int8", "fp32"))
    single = np.array(list(map(int8.value, states)))
    assert np.abs(single - int8.values(states)).mean() < np.abs(single - fp32.values(states)).mean() / 10
