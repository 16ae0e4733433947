import hashlib

import numpy as np
import onnx
import pytest

from netgraph_deploy import InputError
from netgraph_deploy.bundle.model_file import embed_checksum, read_model_file
from tests.support import DATA

CONTENT = (DATA / "bundle-v2" / "model.onnx").read_bytes()


@pytest.fixture
def read_content(tmp_path):
    def read_content(content):
        (tmp_path / "net.onnx").write_bytes(content)
        return read_model_file(tmp_path / "net.onnx")

    return read_content


def replace_metadata(key, value):
    model = onnx.load_model_from_string(CONTENT)
    next(entry for entry in model.metadata_props if entry.key == f"netgraph.{key}").value = value
    return model.SerializeToString()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_metadata_and_hash_match_those_of_the_standard_libraries(version):
    path = DATA / f"bundle-v{version}" / "model.onnx"
    model = read_model_file(path)
    assert model.metadata == {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert (model.sha256, model.info.format_version) == (hashlib.sha256(path.read_bytes()).hexdigest(), version)


def test_corruption_anywhere_is_rejected(read_content, scale):
    size, metadata_start = len(CONTENT), CONTENT.index(b"netgraph.format_version")
    positions = np.r_[:40, metadata_start - 8 : metadata_start + 30, size - 90 : size, 0 : size : 3001 // scale]
    for position in positions.tolist():
        start, end = CONTENT[:position], CONTENT[position:]
        flipped, zeroed = bytes([end[0] ^ 1]) + end[1:], bytes(len(end[:64])) + end[64:]
        for corrupt in {start + flipped, start + zeroed, start} - {CONTENT}:
            with pytest.raises(InputError, match=r"net\.onnx: .*the file is corrupt"):
                read_content(corrupt)
    with pytest.raises(InputError, match="corrupt"):
        read_content(CONTENT + b"\n")


@pytest.mark.parametrize("version", ["1", "3"])
def test_a_corrupt_version_number_is_reported_as_corruption(read_content, version):
    with pytest.raises(InputError, match="checksum differs"):
        read_content(replace_metadata("format_version", version))


@pytest.mark.parametrize(("key", "value"), [("format_version", "99"), ("precision", "fp8")])
def test_a_model_from_a_later_release_asks_for_an_upgrade(read_content, key, value):
    with pytest.raises(InputError, match=f"unsupported {key} '?{value}.*upgrade"):
        read_content(embed_checksum(replace_metadata(key, value)))


def test_only_the_verified_bytes_are_returned(read_content):
    model = read_content(CONTENT)
    assert model.drop_content().read_bytes() == CONTENT
    model.path.write_bytes(CONTENT[:-1])
    assert model.read_bytes() == CONTENT
    with pytest.raises(InputError, match="has changed since"):
        model.drop_content().read_bytes()
