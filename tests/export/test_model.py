import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

from netgraph_deploy import check, export_bundle, read_goldens
from netgraph_deploy.bundle.model_file import read_model_file
from netgraph_deploy.export.plan.sequence import _STATE_WEIGHTS
from netgraph_deploy.goldens.parity import check_parity
from netgraph_deploy.goldens.records import load_goldens
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.metadata import MANIFEST_KEY
from tests.goldens.fixed_limits import assert_within_fixed_limits
from tests.support import (
    ENTITY_CASES,
    GOLDEN_FILES,
    MAGEZERO_CASES,
    ODD_STATES,
    ROOT,
    limit_cache_entries,
    load_case,
    open_cpu_backend,
    read_directory,
    read_records,
    write_records,
    write_unchecked_model,
)

thorough = pytest.mark.thorough
STANDALONE_CHECK = [sys.executable, ROOT / "tests" / "standalone_check.py"]


def iterate_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from iterate_nodes(attribute.g)


@pytest.fixture(scope="module")
def default_session(small_bundle):
    """With default settings, and nothing from this package."""
    return ort.InferenceSession(str(small_bundle / "model.onnx"))


def test_the_sample_matches_upstream(sample_bundle):
    exported = json.loads((sample_bundle / "check.json").read_text())
    assert (exported["passed"], exported["goldens_origin"]) == (True, "the source's goldens.jsonl.gz")
    assert_within_fixed_limits(check(sample_bundle, ODD_STATES, threads=2))


@thorough
@pytest.mark.parametrize(("threads", "cache_entries"), [(1, 4096), (2, 4096), (1, 23)])
@pytest.mark.parametrize("name", GOLDEN_FILES)
def test_the_sample_matches_upstream_on_every_file(sample_bundle, name, threads, cache_entries):
    model = read_model_file(sample_bundle / "model.onnx")
    backend = limit_cache_entries(open_cpu_backend(model, threads), cache_entries)
    report = check_parity(model, backend, load_goldens(GOLDEN_FILES[name]))
    assert_within_fixed_limits(report)


@pytest.mark.parametrize(
    "case", ["deep", "shallow", pytest.param("wide", marks=thorough), *MAGEZERO_CASES, *ENTITY_CASES]
)
def test_other_networks_match_upstream_on_two_threads_and_through_an_evicting_cache(get_bundle, case):
    exported = json.loads((get_bundle(case) / "check.json").read_text())
    model = read_model_file(get_bundle(case) / "model.onnx")
    backend = limit_cache_entries(open_cpu_backend(model, threads=2), 23)
    for report in (exported, check_parity(model, backend, load_goldens(load_case(case).goldens))):
        assert_within_fixed_limits(report)
        assert report["modes"]["warm_cache"]["measures"]["node_scores"] < 1e-4


def test_the_file_requires_only_the_encoders_arrays(default_session):
    names = [model_input.name for model_input in default_session.get_inputs()]
    assert names == ["indices", "values", "edge_child", "edge_parent", "edge_label"]


@pytest.mark.parametrize("error", [0, 2e-4])
def test_the_standalone_check_passes_only_within_the_limit(small_bundle, tmp_path, error):
    goldens = read_goldens(small_bundle / "goldens.jsonl.gz")
    goldens[-1]["expected"]["option_logits"][0] += error
    command = [*STANDALONE_CHECK, small_bundle / "model.onnx", write_records(tmp_path / "goldens.jsonl", goldens)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, f"{len(goldens)} goldens" in result.stdout) == (1 if error else 0, True), result


@thorough
@pytest.mark.parametrize("name", GOLDEN_FILES)
def test_a_whole_file_runs_as_one_batch_without_this_package(sample_bundle, name):
    subprocess.run([*STANDALONE_CHECK, sample_bundle / "model.onnx", GOLDEN_FILES[name]], check=True)


@pytest.mark.parametrize("name", ["edge_child", "edge_parent"])
@pytest.mark.parametrize("end", [-1, 8])
@pytest.mark.parametrize("state_count", [1, 3])
def test_the_file_itself_rejects_an_edge_that_leaves_its_state(default_session, name, end, state_count):
    feed = pack_states([read_records(ODD_STATES)[8]["state"]] * state_count).to_feed()
    feed[name] = feed[name].copy()
    feed[name][len(feed[name]) // 2] = end
    with pytest.raises(Exception, match=r"out of data bounds|Out of range value"):
        default_session.run(["value"], feed)


@pytest.mark.parametrize("case", ["sample", "hidden-registers", "up-down-root", "both"])
def test_the_file_is_standard_onnx_with_no_float_scatter_reduction(get_bundle, case):
    model = onnx.load(get_bundle(case) / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    nodes = list(iterate_nodes(model.graph))
    assert {node.domain for node in nodes} == {"", "ai.onnx.ml"}
    reducing = [node for node in nodes if any(attribute.name == "reduction" for attribute in node.attribute)]
    assert reducing
    assert all(node.op_type == "ScatterElements" and node.name.startswith("plan/") for node in reducing)


def test_the_same_source_gives_the_same_bytes(source, small_bundle, tmp_path):
    export_bundle(source, tmp_path / "again")
    assert read_directory(tmp_path / "again") == read_directory(small_bundle)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "int8"])
def test_the_manifest_describes_every_weight(tmp_path, precision):
    model = write_unchecked_model(tmp_path, load_case("both"), precision)
    manifest = json.loads(model.metadata[MANIFEST_KEY])
    graph = onnx.load(model.path).graph
    graphs = [graph, *(attribute.g for node in iterate_nodes(graph) for attribute in node.attribute)]
    arrays = {tensor.name: numpy_helper.to_array(tensor) for graph in graphs for tensor in graph.initializer}
    # The graph's own constants are named by their scope and a counter.
    weights = {name: x for name, x in arrays.items() if "/" in name and not name.rpartition("_")[2].isdigit()}
    assert {name: (record["dtype"], tuple(record["shape"])) for name, record in manifest.items()} == {
        name: (array.dtype.name, array.shape) for name, array in weights.items()
    }
    assert all(
        name in weights
        for name, x in arrays.items()
        if x.ndim == 2 and x.dtype.kind == "f" and len(np.unique(x)) > 1 and not np.array_equal(x, _STATE_WEIGHTS)
    )


@pytest.mark.parametrize(("precision", "gain"), [("fp32", 1), ("fp16", 1), ("fp16", 1e5), ("bf16", 1)])
def test_a_named_weight_is_the_folded_weight_times_its_scale(tmp_path, precision, gain):
    release, prefix = load_case("both"), "local_layers.1.CARD"
    weight = release.weights[f"{prefix}.linear1.weight"] * np.float32(gain)
    model = write_unchecked_model(tmp_path, release, precision, {f"{prefix}.linear1.weight": weight})
    name = "local/pass1/CARD/block0/up_projection/weight"
    stored = next(numpy_helper.to_array(x) for x in onnx.load(model.path).graph.initializer if x.name == name)
    scale = json.loads(model.metadata[MANIFEST_KEY])[name]["scale"]
    expected = (weight * release.weights[f"{prefix}.norm2.weight"]).T
    assert (scale < 1) == (gain > 1)
    np.testing.assert_allclose(stored.astype(float) / scale, expected, rtol=2**-8, atol=1e-7 * gain)
