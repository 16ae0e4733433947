import json
import os
from dataclasses import replace

import numpy as np
import pytest

from netgraph_deploy import InputError
from netgraph_deploy.release.source import find_source
from tests.support import ENTITY_CASES, MAGEZERO_CASES, create_checkpoint, create_release, load_case, save_checkpoint

torch = pytest.importorskip("torch")

TINY = create_release("tiny", {"d_model": 8, "n_heads": 2, "d_ff": 8, "n_passes": 1})


@pytest.fixture
def checkpoint():
    return create_checkpoint(TINY)


@pytest.fixture
def save_and_read(tmp_path):
    return lambda checkpoint, name="model.pt": find_source(save_checkpoint(checkpoint, tmp_path / name)).read()


def assert_same_network(actual, expected):
    assert actual.architecture == expected.architecture
    np.testing.assert_equal(
        (actual.leaves.ids, actual.edges.ids, actual.weights),
        (expected.leaves.ids, expected.edges.ids, expected.weights),
    )


@pytest.mark.parametrize("case", ["deep", *MAGEZERO_CASES, *ENTITY_CASES])
def test_a_checkpoint_gives_the_network_that_was_saved(save_and_read, case):
    assert_same_network(save_and_read(create_checkpoint(load_case(case))), load_case(case))


def test_older_spellings_and_unused_heads_are_accepted(checkpoint, save_and_read):
    unused = {f"{head}.0.weight": torch.ones(2, 2) for head in ("legality_head", "target_legality_head")}
    checkpoint["model"] = checkpoint.pop("model_state_dict") | unused
    checkpoint["arch"].update(legality_weight=0.1, legality_heads=True)
    checkpoint["feature_vocab"]["feature_hash_bins"] = None
    checkpoint["edge_vocab"] = {"ids": checkpoint["edge_vocab"]["ids"], "hash_version": 2}
    release = save_and_read(checkpoint, "final.pt.gz")
    assert_same_network(release, TINY)
    assert release.config["name"] == "final"


@pytest.mark.parametrize("ff", [512, 1024])
def test_tensors_select_the_defaults_when_no_key_identifies_the_upstream(save_and_read, ff):
    release = create_release("ambiguous", {"d_model": 8, "ff": ff})
    assert_same_network(save_and_read(create_checkpoint(release) | {"arch": {"d_model": 8}}), release)


def test_a_checkpoint_without_arch_has_the_sizes_of_its_tensors(save_and_read):
    release = create_release("v0.3.0", {"d_model": 16, "ff": 24, "passes": 3, "global_layers": 1})
    checkpoint = create_checkpoint(release)
    del checkpoint["arch"]
    assert_same_network(save_and_read(checkpoint), release)


def test_draftzeros_resume_file_is_accepted(checkpoint, save_and_read):
    resume_file = {
        "model": checkpoint["model_state_dict"],
        "vocab": checkpoint["feature_vocab"],
        "edge_vocab": checkpoint["edge_vocab"],
        "config": {"arch": checkpoint["arch"], "lr": 1e-3},
        "rng": torch.get_rng_state(),
    }
    assert_same_network(save_and_read(resume_file, "latest.pt"), TINY)


def test_a_stored_torch_version_is_accepted(checkpoint, save_and_read):
    assert_same_network(save_and_read(checkpoint | {"torch": torch.__version__}), TINY)


@pytest.mark.parametrize("is_archive", [True, False])
@pytest.mark.parametrize("protocol", [4, 5])
def test_a_newer_pickle_protocol_is_named_as_the_cause(checkpoint, tmp_path, protocol, is_archive):
    torch.save(checkpoint, tmp_path / "model.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=is_archive)
    with pytest.raises(InputError, match=f"saved with pickle protocol {protocol}"):
        find_source(tmp_path).read()


@pytest.mark.parametrize("case", ENTITY_CASES)
def test_entity_tensors_have_upstreams_shapes_and_block_order(case):
    release = load_case(case)
    expected = json.loads(release.goldens.with_name("checkpoint.json").read_text())["tensors"]
    assert {name: list(tensor.shape) for name, tensor in release.weights.items()} == expected
    actual_order, expected_order = ([n for n in x if n.endswith("linear1.bias")] for x in (release.weights, expected))
    assert actual_order == expected_order


def test_an_entity_network_takes_its_sizes_from_the_tensors(save_and_read):
    release = load_case("entity-root-first")
    checkpoint = create_checkpoint(release) | {"arch": {"decision_row": 552, "root_first": True}}
    assert_same_network(save_and_read(checkpoint), release)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c["arch"].update(interleave=True), "arch.interleave is True"),
        (lambda c: c["arch"].update(local_d_model=32), "arch.local_d_model is 32"),
        (lambda c: c["arch"].update(local_n_heads=2), "arch.local_n_heads is 2"),
        (lambda c: c["arch"].update(local_d_ff=64), "arch.local_d_ff is 64"),
        (lambda c: c["arch"].update(value_token="cls"), "arch.value_token is cls, but the entity network"),
        (lambda c: c["arch"].update(directions=["down", "down"]), "arch.directions"),
        (lambda c: c["arch"].update(registers=2), "tensors are missing.*registers"),
        (lambda c: c.pop("arch"), "arch.decision_row is missing"),
        (lambda c: c.update(model_state_dict=dict(sorted(c["model_state_dict"].items()))), "stage order ABILITY, CARD"),
    ],
)
def test_unsupported_entity_networks_are_rejected_by_name(save_and_read, change, cause):
    checkpoint = create_checkpoint(load_case("entity-odd"))
    change(checkpoint)
    with pytest.raises(InputError, match=cause):
        save_and_read(checkpoint)


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod.", "_orig_mod.module."])
def test_wrapper_prefixes_are_removed(checkpoint, save_and_read, prefix):
    tensors = checkpoint["model_state_dict"].items()
    checkpoint["model_state_dict"] = {prefix + name.replace("_head.", f"_head.{prefix}"): x for name, x in tensors}
    assert_same_network(save_and_read(checkpoint), TINY)


def test_numpy_values_are_accepted(checkpoint, save_and_read):
    checkpoint.update(loss=np.float64(0.5), counts=np.arange(3), history=[np.float32(1)], hide_opponent_hand=np.True_)
    checkpoint["arch"]["d_model"] = np.int64(8)
    checkpoint["feature_vocab"]["ids"] = TINY.leaves.ids
    safe_globals = set(torch.serialization.get_safe_globals())
    release = save_and_read(checkpoint)
    assert_same_network(release, TINY)
    assert release.config["hide_opponent_hand"] is True
    assert set(torch.serialization.get_safe_globals()) == safe_globals


def test_bf16_tensors_are_read_as_float32(checkpoint, save_and_read):
    tensors = {name: tensor.bfloat16() for name, tensor in checkpoint["model_state_dict"].items()}
    expected = replace(TINY, weights={name: tensor.float().numpy() for name, tensor in tensors.items()})
    assert_same_network(save_and_read(checkpoint | {"model_state_dict": tensors}), expected)


@pytest.mark.parametrize("settings", [{"load.mmap": True}, {"save.compute_crc32": False}], ids=str)
def test_torchs_serialization_settings_have_no_effect(checkpoint, save_and_read, settings):
    from torch.utils.serialization import config

    with config.patch(settings):
        assert_same_network(save_and_read(checkpoint), TINY)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c.pop("edge_vocab"), "older flat network"),
        (lambda c: c["feature_vocab"].update(hash_version=1), "older flat network"),
        (lambda c: c["arch"].update(local="parallel"), "arch.local is 'parallel'"),
        (lambda c: c["arch"].update(global_tokens="all"), "arch.global_tokens"),
        (lambda c: c["arch"].update(net="mlp"), "mlp"),
        (lambda c: c.update(net="mlp"), "mlp"),
        (lambda c: c.clear() or c.update(format="dzg-model-1"), "DraftZero v0.2 trains another network"),
        (lambda c: c["arch"].update(gated=True), "arch.gated is unknown"),
        (lambda c: c["arch"].update(value_encoding="scaled"), "unknown tensors.*value_embedding"),
        (lambda c: c["arch"].update(d_ff=16), "arch.d_ff is 16, but the tensors show 8"),
        (lambda c: c["arch"].update(n_passes=2), "arch.n_passes is 2, but the tensors show 1"),
        (lambda c: c["arch"].update(root_first=True), "arch.root_first is True, but the tree network"),
        (lambda c: c["model_state_dict"].pop("cls"), "tensors are missing"),
        (lambda c: c["model_state_dict"].update({"gate.weight": torch.ones(1)}), "gate.weight"),
        (lambda c: c["model_state_dict"].update({"module.cls": torch.ones(8)}), "cls occurs twice"),
        (lambda c: c.pop("model_state_dict"), "not a training checkpoint"),
    ],
)
def test_other_networks_are_rejected_by_name(checkpoint, save_and_read, change, cause):
    change(checkpoint)
    with pytest.raises(InputError, match=cause):
        save_and_read(checkpoint)


@pytest.mark.parametrize("vocabulary", ["feature_vocab", "edge_vocab"])
@pytest.mark.parametrize(
    ("key", "value"),
    [("feature_hash_bins", 2_000_000), ("hash_algorithm", "murmur3"), ("format_version", 3), ("hash_version", 3)],
)
def test_another_encoders_vocabulary_is_rejected_by_name(checkpoint, save_and_read, vocabulary, key, value):
    checkpoint[vocabulary][key] = value
    with pytest.raises(InputError, match=f"{vocabulary}.{key} is {value!r}"):
        save_and_read(checkpoint)


@pytest.mark.parametrize(
    "wrap", [lambda item: item, lambda item: np.array([item], object)], ids=["bare", "in an array"]
)
def test_no_code_runs_from_a_checkpoint(checkpoint, save_and_read, tmp_path, wrap):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(InputError, match="only tensors and plain values"):
        save_and_read(checkpoint | {"extra": wrap(DirectoryCreator())})
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("name", ["model.pt", "model.pt.gz"])
def test_a_truncated_checkpoint_is_rejected(checkpoint, tmp_path, name):
    path = save_checkpoint(checkpoint, tmp_path / name)
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(InputError, match="corrupt"):
        find_source(path).read()


def test_a_zeroed_block_in_a_tensor_fails_its_crc(checkpoint, tmp_path):
    path = save_checkpoint(checkpoint, tmp_path / "model.pt")
    path.write_bytes(path.read_bytes().replace(TINY.weights["embedding.weight"].tobytes()[:4096], bytes(4096)))
    with pytest.raises(InputError, match="corrupt: the CRC"):
        find_source(path).read()


@pytest.mark.parametrize("name", ["model.pt", "model.pt.gz"])
def test_damage_anywhere_is_rejected_or_changes_no_weight(checkpoint, tmp_path, scale, name):
    path = save_checkpoint(checkpoint, tmp_path / name)
    content, refused_count = path.read_bytes(), 0
    starts = np.linspace(0, len(content) - 64, 30 * scale, dtype=int)
    for start in starts:
        path.write_bytes(content[:start] + bytes(64) + content[start + 64 :])
        try:
            assert_same_network(find_source(path).read(), TINY)
        except InputError:
            refused_count += 1
    assert refused_count > len(starts) / 2
