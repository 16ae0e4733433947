import shutil

import pytest

from netgraph_deploy import Evaluator, InputError, NotFoundError, check, read_goldens
from netgraph_deploy.files.directories import PENDING
from tests.support import DATA, edit_json


@pytest.fixture(params=[1, 2, 3], ids=["v1", "v2", "v3"])
def stored_bundle(request, tmp_path):
    return shutil.copytree(DATA / f"bundle-v{request.param}", tmp_path / f"bundle-v{request.param}")


@pytest.mark.parametrize("backend", ["cpu", "torch"])
def test_every_format_version_passes_its_goldens(stored_bundle, backend):
    if backend == "torch":
        pytest.importorskip("torch")
    assert check(stored_bundle, backend=backend, device="cpu")["passed"]
    with Evaluator(stored_bundle, backend, device="cpu") as net:
        assert net.info.name == stored_bundle.name
        for golden in read_goldens(stored_bundle / "goldens.jsonl.gz"):
            decision = net.decide(golden["state"], golden["graph_type"], golden["options"])
            assert decision.logits == pytest.approx(golden["expected"]["option_logits"], abs=1e-4)


@pytest.mark.parametrize("name", ["model.onnx", "goldens.jsonl.gz", "check.json", "SHA256SUMS"])
@pytest.mark.parametrize("corruption", ["flip", "truncate", "delete"])
def test_a_corrupt_bundle_is_rejected(stored_bundle, name, corruption):
    data = bytearray((stored_bundle / name).read_bytes())
    data[-20] ^= 1
    (stored_bundle / name).write_bytes(data if corruption == "flip" else data[: len(data) // 2])
    if corruption == "delete":
        (stored_bundle / name).unlink()
    with pytest.raises((InputError, NotFoundError)):
        Evaluator(stored_bundle)


def test_a_model_inside_a_bundle_is_verified_with_it(stored_bundle):
    data = bytearray((stored_bundle / "model.onnx").read_bytes())
    data[len(data) // 2] ^= 1
    (stored_bundle / "model.onnx").write_bytes(data)
    with pytest.raises(InputError, match="corrupt"):
        Evaluator(stored_bundle / "model.onnx")


def test_a_later_format_asks_for_an_upgrade(bundle):
    edit_json(bundle / "check.json", lambda report: report.update(netgraph_bundle_format=99))
    with pytest.raises(InputError, match=r"unsupported format_version 99 \(supported: 1, 2, 3.*\); upgrade"):
        Evaluator(bundle)


def test_a_bare_model_loads_and_other_files_do_not(stored_bundle, tmp_path):
    assert Evaluator(shutil.copy(stored_bundle / "model.onnx", tmp_path / "net.onnx")).info.name == stored_bundle.name
    for content in (b"", b"not a model", b"not a model" * 100):
        (tmp_path / "net.onnx").write_bytes(content)
        with pytest.raises(InputError, match=r"net\.onnx"):
            Evaluator(tmp_path / "net.onnx")


def test_a_committed_export_loads_before_its_files_are_moved(bundle):
    shutil.copytree(DATA / "bundle-v2", bundle / PENDING)
    for path in sorted((bundle / PENDING).iterdir()):
        assert Evaluator(bundle).info.name == "bundle-v2"
        path.replace(bundle / path.name)
    assert Evaluator(bundle).info.name == "bundle-v2"
