import json
from dataclasses import replace

import pytest

from netgraph_deploy import Evaluator, ParityError, check, export_bundle, option_logits, read_goldens
from netgraph_deploy.export.network.precisions import list_int8_layers
from netgraph_deploy.goldens.report import format_report
from netgraph_deploy.schema.metadata import MANIFEST_KEY
from tests.support import (
    GAMES,
    SAMPLE_DIRECTORY,
    create_release,
    read_records,
    write_records,
    write_release,
)

pytest.importorskip("torch")
from netgraph_deploy.reference.evaluator import Reference

ILL_CONDITIONED_LAYER = "global/layer0/down_projection"


@pytest.fixture
def ill_conditioned_source(tmp_path):
    """One hidden unit is always zero and has very large weights, which leave int8 no resolution for the others."""
    release = create_release("small", {"d_model": 32, "ff": 32, "passes": 1, "global_layers": 1, "head_hidden": 16})
    for name in ("linear1.weight", "linear1.bias"):
        release.weights[f"global_layers.layers.0.{name}"][0] = 0
    release.weights["global_layers.layers.0.linear2.weight"][:, 0] = 100
    records, goldens = read_records(GAMES)[:600:50], []
    for record, scores in zip(records, Reference(release).evaluate([x["state"] for x in records]), strict=True):
        expected = {"option_logits": option_logits(scores, record["graph_type"], record["options"]).tolist()}
        expected |= {"use": scores["use"].tolist(), "value": scores["value"], "value_x": scores["value_x"]}
        goldens.append(record | {"expected": expected})
    goldens_file = write_records(tmp_path / "goldens.jsonl.gz", goldens)
    return write_release(tmp_path / "release", replace(release, goldens=goldens_file))


def test_the_worst_layer_is_kept_in_fp32_and_recorded(ill_conditioned_source, tmp_path):
    export_bundle(ill_conditioned_source, tmp_path / "bundle", precision="int8")
    report, net = json.loads((tmp_path / "bundle" / "check.json").read_text()), Evaluator(tmp_path / "bundle")
    assert report["int8_layers_kept_in_fp32"] == [ILL_CONDITIONED_LAYER]
    assert {*report["int8_layers"]} == {*list_int8_layers(net.info.architecture)} - {ILL_CONDITIONED_LAYER}
    assert f"Kept in fp32 to meet the limits: {ILL_CONDITIONED_LAYER}" in format_report(report)
    manifest = json.loads(net.bundle.model.metadata[MANIFEST_KEY])
    assert [manifest[f"global/layer0/{x}_projection/weight"]["dtype"] for x in ("up", "down")] == ["int8", "float32"]
    assert check(tmp_path / "bundle")["passed"]


def test_the_export_fails_if_no_selection_of_layers_passes(ill_conditioned_source, tmp_path):
    goldens = read_goldens(ill_conditioned_source / "goldens.jsonl.gz")
    for golden in goldens:
        golden["expected"]["value_x"] *= -1
    write_records(ill_conditioned_source / "goldens.jsonl.gz", goldens)
    with pytest.raises(ParityError, match="No bundle was written"):
        export_bundle(ill_conditioned_source, tmp_path / "bundle", precision="int8")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.thorough
@pytest.mark.parametrize("case", ["sample", "down-players-scaled", *(f"seed-{seed}" for seed in range(1, 6))])
def test_full_size_weights_export_with_margin(get_bundle, tmp_path, case):
    if case.startswith("seed"):
        release = create_release(case, json.loads((SAMPLE_DIRECTORY / "config.json").read_text())["arch"])
        report = export_bundle(write_release(tmp_path / "release", release), tmp_path / "bundle", precision="int8")
    else:
        report = json.loads((get_bundle(case, "int8") / "check.json").read_text())
    measures = {key: max(mode["measures"][key] for mode in report["modes"].values()) for key in report["limits"]}
    print(case, measures, "kept in fp32:", report["int8_layers_kept_in_fp32"])
    assert all(measures[key] <= 0.75 * limit for key, limit in report["limits"].items())
    assert len(report["int8_layers"]) >= len(report["int8_layers_kept_in_fp32"])


def test_a_narrow_networks_int8_export_says_that_fp32_is_as_fast(tmp_path, caplog):
    export_bundle(write_release(tmp_path / "release", "entity-odd"), tmp_path / "bundle", precision="int8")
    assert "At d_model 64, fp32 is about as fast as int8" in caplog.text
