"""Newly exported bundles of every variant, in Java."""

import json

import pytest

from netgraph_deploy import Evaluator, read_goldens
from netgraph_deploy.bundle.model_file import embed_checksum
from netgraph_deploy.schema.features import PLAYER_NAME_IDS
from tests.java.paths import OLDEST_ONNXRUNTIME, get_class_path_options
from tests.support import DATA, ENTITY_CASES, MAGEZERO_CASES, PLAYED_TRACE, SEARCH_TRACE, load_case, read_records

ROOT_ERROR = (
    "states[0]: the state has {} ROOT nodes; this model reads its value at the ROOT, so it requires exactly one"
)


def check_bundles(run_java, bundles, *class_path):
    process = run_java(*get_class_path_options(*class_path), "netgraph.deploy.CheckBundles", *bundles)
    assert process.returncode == 0, process.stderr
    results = list(map(json.loads, process.stdout.splitlines()))
    assert len(results) == len(bundles)
    for result in results:
        assert result["status"] == 0, result["report"]
        assert result["passed_evicting_cache"]
        assert result["own_encoder_log"] == []
        assert len(result["other_encoder_log"]) == 1
    return results


@pytest.mark.parametrize(
    "class_path", [(), pytest.param((OLDEST_ONNXRUNTIME,), marks=pytest.mark.thorough)], ids=["default", "oldest"]
)
def test_magezero_cases(run_java, get_bundle, class_path):
    results = check_bundles(run_java, [get_bundle(case) for case in MAGEZERO_CASES], *class_path)
    for case, result in zip(MAGEZERO_CASES, results, strict=True):
        assert result["root_errors"] == [ROOT_ERROR.format(count) for count in (0, 2) if case == "up-down-root"]
        assert "tree network was likely given states of the entity encoder" in result["other_encoder_log"][0]
        assert result["zone_error"] == "the state has 8,193 typed nodes; the limit is 8,192"
        assert not set(result["missing_leaves"]) & set(PLAYER_NAME_IDS), case
    # The states do contain player names that a vocabulary omits.
    assert set(PLAYER_NAME_IDS) <= set(read_records(SEARCH_TRACE)[0]["state"]["indices"])
    assert (load_case("down-players-scaled").leaves.lookup(PLAYER_NAME_IDS) < 0).all()


@pytest.mark.parametrize("class_path", [(), (OLDEST_ONNXRUNTIME,)], ids=["default", "oldest"])
@pytest.mark.parametrize(
    "cases", [ENTITY_CASES, pytest.param(["sample-entity"], marks=pytest.mark.thorough)], ids=["small", "sample"]
)
def test_entity_cases(run_java, get_bundle, cases, class_path):
    for result in check_bundles(run_java, [get_bundle(case) for case in cases], *class_path):
        assert "entity network was likely given states of the tree encoder" in result["other_encoder_log"][0]
        assert "zone_error" not in result  # ZONE is a leaf, so the limit on typed nodes does not count it


@pytest.mark.parametrize("class_path", [(), (OLDEST_ONNXRUNTIME,)], ids=["default", "oldest"])
def test_int8_passes(run_java, get_bundle, class_path):
    for result in check_bundles(run_java, [get_bundle(case, "int8") for case in ("deep", "entity-odd")], *class_path):
        assert result["report"].startswith("Parity passed: int8 limits")


def test_a_model_for_a_newer_onnxruntime_names_the_minimum_version(run_java, bundle):
    key = b"min_onnxruntime\x12\x04"
    content = (bundle / "model.onnx").read_bytes().replace(key + b"1.18", key + b"1.99")
    (bundle / "newer.onnx").write_bytes(embed_checksum(content))
    arguments = "netgraph.deploy.tools.Check", bundle / "newer.onnx", bundle / "goldens.jsonl.gz"
    process = run_java(*get_class_path_options(OLDEST_ONNXRUNTIME), *arguments)
    assert process.returncode == 2
    assert "fp32 model requires ONNX Runtime 1.99 or newer (its min_onnxruntime), but 1.18.0" in process.stdout


def test_bench_reports_the_hits_of_an_empty_cache(run_java):
    bundle, state_count = DATA / "bundle-v2", 40
    process = run_java(*get_class_path_options(), "netgraph.deploy.tools.Bench", bundle, PLAYED_TRACE, state_count)
    assert process.returncode == 0, process.stderr
    with Evaluator(bundle) as net:
        values = [
            net.decide(record["state"], record["graph_type"], record["options"]).value
            if record.get("searcher_decides", "options" in record)
            else net.value(record["state"])
            for record in read_goldens(PLAYED_TRACE)[:state_count]
        ]
        expected_hits = net.get_cache_statistics()["result_hits"]
    result = json.loads(process.stdout)
    assert 0 < result["result_hits"] == expected_hits < state_count
    assert result["sum_of_values"] == pytest.approx(sum(values), abs=1e-3)
    assert len(result["samples_ms"]) == state_count
    assert "ONNX Runtime" in result["runtime"]


def test_bench_calls_value_for_entity_states_without_options(run_java, get_bundle, tmp_path):
    bundle, goldens = get_bundle("entity-odd"), read_records(load_case("entity-odd").goldens)[:4]
    decisions = [
        {},
        {"graph_type": None, "options": None, "searcher_decides": True},
        {"graph_type": 0, "options": [], "searcher_decides": True},
        {key: goldens[3][key] for key in ("graph_type", "options")},
    ]
    lines = [json.dumps({"state": golden["state"]} | fields) for golden, fields in zip(goldens, decisions, strict=True)]
    (trace := tmp_path / "trace.jsonl").write_text("\n".join(lines))
    process = run_java(*get_class_path_options(), "netgraph.deploy.tools.Bench", bundle, trace, 100)
    assert process.returncode == 0, process.stderr
    expected_sum = sum(golden["expected"]["value"] for golden in goldens)
    assert json.loads(process.stdout)["sum_of_values"] == pytest.approx(expected_sum, abs=4e-4)
