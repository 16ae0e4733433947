import hashlib

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save, save_file

from netgraph_deploy import InputError, NotFoundError
from netgraph_deploy.files.checksums import write_checksums
from netgraph_deploy.release.source import find_source
from tests.support import edit_json


def read_source(source):
    return find_source(source).read()


def test_sample_weights_are_bitwise_identical_to_the_specification():
    sample = read_source("sample")
    assert hashlib.sha256(save(sample.weights)).hexdigest() == (
        "9e57c533d4a5ad3d93c2d48b38bc6614f6bd3ebb74ccb5aa62ca249e5a50fb07"
    )
    assert (len(sample.weights), sample.untrained) == (215, True)


def test_other_weights_are_not_marked_untrained(source):
    edit_json(source / "config.json", lambda config: config.update(name="trained"))
    assert not read_source(source).untrained


def test_release_code_and_unknown_keys_are_ignored(source):
    (source / "graph_net.py").write_text("raise SystemExit")
    edit_json(source / "config.json", lambda config: config.update(pins={"x": 1}))
    write_checksums(source, ["graph_net.py", "config.json", "model.safetensors"])
    (source / "graph_net.py").unlink()  # listed, but not needed
    assert read_source(source).architecture.passes == 3


def test_a_windows_checkout_still_verifies(source):
    write_checksums(source, ["config.json", "vocab.json"])
    expected = find_source(source).hashes
    for name in ("config.json", "SHA256SUMS"):
        (source / name).write_bytes(b"\xef\xbb\xbf" + (source / name).read_bytes().replace(b"\n", b"\r\n"))
    assert read_source(source).hashes == expected


def test_symlinks_are_followed(source, tmp_path):
    (snapshot := tmp_path / "instantané 1").mkdir()
    for path in source.iterdir():
        (snapshot / path.name).symlink_to(path)
    assert read_source(snapshot).hashes == read_source(source).hashes


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c["arch"].update(ff=128), "linear1.weight has shape"),
        (lambda c: c["arch"].update(passes=4), "missing"),
        (lambda c: c["arch"].update(passes=2), "unknown tensors"),
        (lambda c: c["arch"].update(heads=5), "multiple of heads"),
        (lambda c: c["arch"].update(heads="2"), "arch.heads"),
        (lambda c: c["arch"].update(n_heads=4), "twice"),
        (lambda c: c["arch"].update(rotary=True), "arch.rotary is unknown"),
        (lambda c: c["arch"].update(type="flat"), "another network"),
        (lambda c: c.pop("arch"), "arch"),
        (lambda c: c["node_types"].update(CARD=4), "node_types"),
        (lambda c: c["value_bounds"].pop(), "value_bounds"),
        (lambda c: c["feature_hash"].update(bins=2_000_000), "feature_hash.bins"),
        (lambda c: c.update(num_leaves=5), "num_leaves"),
    ],
)
def test_a_mismatched_config_is_rejected(source, change, cause):
    edit_json(source / "config.json", change)
    with pytest.raises(InputError, match=cause):
        read_source(source)


def test_a_duplicate_id_is_rejected(source):
    edit_json(source / "vocab.json", lambda vocab: vocab["leaf_ids"].append(vocab["leaf_ids"][0]))
    with pytest.raises(InputError, match="leaf_ids contains a duplicate id"):
        read_source(source)


def test_non_finite_weights_are_rejected(source):
    weights = load_file(source / "model.safetensors")
    save_file(weights | {"cls": weights["cls"] * np.float32("nan")}, source / "model.safetensors")
    with pytest.raises(InputError, match="cls contains NaN"):
        read_source(source)


@pytest.mark.parametrize(
    ("damage", "listed", "cause"),
    [
        (lambda data: data[: len(data) // 2], False, "incomplete.*download it again"),
        (lambda data: data[:-1] + b"\1", True, "corrupt.*download it again"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", True, "git lfs pull"),
    ],
)
def test_damaged_weights_are_rejected_with_a_hint(source, damage, listed, cause):
    if listed:
        write_checksums(source, ["model.safetensors"])
    (source / "model.safetensors").write_bytes(damage((source / "model.safetensors").read_bytes()))
    with pytest.raises(InputError, match=cause):
        read_source(source)


def test_nothing_falls_back_to_synthetic_weights(source):
    (source / "model.safetensors").unlink()
    with pytest.raises(NotFoundError, match=r"model\.safetensors"):
        read_source(source)


def test_a_mistyped_path_is_not_resolved_as_a_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(NotFoundError, match="does not exist"):
        find_source("runs/typo")


def test_a_source_that_changes_while_it_is_read_is_rejected(source):
    opened = find_source(source)
    edit_json(source / "config.json", lambda config: config.update(name="next"))
    with pytest.raises(InputError, match="changed while"):
        opened.read()


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float64])
def test_weights_of_other_float_types_are_read_as_float32(source, dtype):
    weights = {name: tensor.astype(dtype) for name, tensor in load_file(source / "model.safetensors").items()}
    save_file(weights, source / "model.safetensors")
    for name, tensor in read_source(source).weights.items():
        np.testing.assert_array_equal(tensor, weights[name].astype(np.float32), strict=True)
