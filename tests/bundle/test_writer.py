"""Nothing of the user's is lost or exposed when a bundle is replaced."""

import shutil
import stat

import pytest

from netgraph_deploy.bundle.reader import open_bundle
from netgraph_deploy.bundle.writer import install_bundle
from netgraph_deploy.files.directories import lock_directory
from tests.support import DATA, linux_only, read_directory


@pytest.fixture
def exported(tmp_path):
    return shutil.copytree(DATA / "bundle-v2", tmp_path / "exported", ignore=shutil.ignore_patterns("SHA256SUMS"))


@pytest.fixture
def output(tmp_path):
    return shutil.copytree(DATA / "bundle-v1", tmp_path / "output")


def install(exported, output):
    with lock_directory(output):
        install_bundle(exported, output)
    assert open_bundle(output).model.info.name == "bundle-v2"


def test_an_unedited_bundle_is_replaced_entirely(exported, output):
    install(exported, output)
    assert read_directory(output) == read_directory(DATA / "bundle-v2")


def test_edited_readmes_survive_every_later_export(exported, output, caplog):
    (output / "README.md").write_text("first edit")
    for _ in range(2):
        install(exported, output)
        assert (output / "README.generated.md").read_bytes() == (exported / "README.md").read_bytes()
    assert "README.md was edited" in caplog.text
    (output / "README.generated.md").write_text("second edit")
    for _ in range(2):
        install(exported, output)
    assert [(output / name).read_text() for name in ("README.md", "README.generated.md")] == [
        "first edit",
        "second edit",
    ]


def test_an_open_log_keeps_its_later_writes(exported, output):
    (output / "logs").mkdir()
    inode = output.stat().st_ino  # a mount point cannot be renamed, and a shell may have it as its directory
    with (output / "run.log").open("w") as log, (output / "logs" / "run.log").open("w") as nested_log:
        install(exported, output)
        log.write("later"), nested_log.write("later")
    assert [(output / name).read_text() for name in ("run.log", "logs/run.log")] == ["later", "later"]
    assert output.stat().st_ino == inode


@linux_only
def test_modes_are_kept_and_a_new_engine_is_as_private_as_the_model(exported, output):
    (output / "token").touch(), (exported / "network.engine").write_text("weights")
    modes = {"model.onnx": 0o600, "token": 0o600, "goldens.jsonl.gz": 0o440, "README.md": 0o664, ".": 0o750}
    for name, mode in modes.items():
        (output / name).chmod(mode)
    install(exported, output)
    modes["network.engine"] = 0o600
    assert {name: stat.S_IMODE((output / name).stat().st_mode) for name in modes} == modes


def test_only_an_engine_that_an_export_wrote_is_removed(exported, output):
    (exported / "network.engine").write_text("exported")
    install(exported, output)
    (exported / "network.engine").unlink()
    install(exported, output)
    assert not (output / "network.engine").exists()
    (output / "network.engine").write_text("built by the user")
    install(exported, output)
    assert (output / "network.engine").read_text() == "built by the user"
