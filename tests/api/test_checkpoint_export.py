"""A checkpoint has no goldens, so its export generates them."""

import json

import numpy as np
import pytest

from netgraph_deploy import InputError, check, export_bundle, read_goldens
from netgraph_deploy.goldens.parity import check_parity
from netgraph_deploy.goldens.records import load_goldens
from netgraph_deploy.release.source import find_source
from tests.support import (
    GAMES,
    MAGEZERO_CASES,
    create_checkpoint,
    create_release,
    load_case,
    open_cpu_backend,
    read_records,
    save_checkpoint,
    write_records,
    write_unchecked_model,
)

pytest.importorskip("torch")
TINY_ARCH = {"d_model": 16, "n_heads": 2, "d_ff": 16, "n_passes": 1}


@pytest.mark.parametrize(
    "case",
    [pytest.param(x, marks=() if x == "hidden-registers" else pytest.mark.thorough) for x in ("deep", *MAGEZERO_CASES)],
)
def test_a_checkpoint_matches_upstreams_goldens(tmp_path, case):
    checkpoint, bundle = create_checkpoint(load_case(case)) | {"hide_opponent_hand": True}, tmp_path / "bundle"
    report = export_bundle(save_checkpoint(checkpoint, tmp_path / "model.pt.gz"), bundle)
    assert "the PyTorch reference, on 300 states from the package" in report["goldens_origin"]
    assert json.loads((bundle / "check.json").read_text()) == report
    assert "| `hide_opponent_hand` | true: " in (bundle / "README.md").read_text()
    assert check(bundle, load_case(case).goldens)["passed"]


def test_generated_goldens_use_all_of_another_vocabulary(tmp_path):
    leaf_ids = list(range(1000, 2500))
    path = save_checkpoint(create_checkpoint(create_release("tiny", TINY_ARCH, leaf_ids)), tmp_path / "model.pt")
    export_bundle(path, tmp_path / "bundle")
    goldens = tmp_path / "bundle" / "goldens.jsonl.gz"
    assert {feature for golden in read_goldens(goldens) for feature in golden["state"]["indices"]} >= set(leaf_ids)

    release = find_source(path).read()
    swapped = release.weights["embedding.weight"][np.r_[: len(leaf_ids) - 2, -1, -2]]
    model = write_unchecked_model(tmp_path, release, "fp32", {"embedding.weight": swapped})
    assert not check_parity(model, open_cpu_backend(model), load_goldens(goldens))["passed"]

    with pytest.raises(InputError, match="only 0% of the leaves"):
        export_bundle(path, tmp_path / "other", states=GAMES)


def test_the_users_states_become_goldens_and_do_not_change_the_model(tmp_path):
    path = save_checkpoint(create_checkpoint(create_release("tiny", TINY_ARCH)), tmp_path / "model.pt")
    hashes = set()
    for start in (0, 40):
        states = write_records(tmp_path / "user.jsonl", [x["state"] for x in read_records(GAMES)[start : start + 40]])
        report = export_bundle(path, tmp_path / "bundle", states=states)
        assert "on 40 states from user.jsonl" in report["goldens_origin"]
        hashes.add(report["model_sha256"])
    assert len(hashes) == 1
