"""A container's conditions, in user and mount namespaces."""

import os
import shlex
import shutil
import subprocess
import sys
from functools import cache

import pytest

from netgraph_deploy import Evaluator
from tests.release.mock_hub import run_mock_hub
from tests.support import NETGRAPH

UNLISTED_USER = ["unshare", "--map-user=54321", "--map-group=54321"]
PRIVATE_MOUNTS = ["unshare", "-rm"]


@cache
def has_namespaces():
    commands = [[*UNLISTED_USER, "true"], [*PRIVATE_MOUNTS, "mount", "--bind", ".", "."]]
    return shutil.which("unshare") and not any(subprocess.run(x, capture_output=True).returncode for x in commands)


pytestmark = pytest.mark.skipif(not has_namespaces(), reason="needs unprivileged user and mount namespaces")


@pytest.fixture
def hub(small_source):
    with run_mock_hub(small_source) as hub:
        yield hub


@pytest.fixture
def run_in_container(hub, tmp_path):
    """Runs netgraph in `tmp_path`/work after `mounts`, as a user with no passwd entry and no HOME."""
    for name in ("work", "tmp", "volume"):
        (tmp_path / name).mkdir()

    def run_in_container(*arguments, mounts=(), **variables):
        removed = ("HOME", "USER", "LOGNAME", "XDG_CACHE_HOME", "NETGRAPH_CACHE")
        environment = {key: value for key, value in hub.create_environment().items() if key not in removed}
        commands = [["mount", *mount] for mount in mounts] + [[*UNLISTED_USER, *NETGRAPH, *arguments]]
        script = " && ".join(shlex.join(map(str, command)) for command in commands)
        result = subprocess.run(
            [*PRIVATE_MOUNTS, "sh", "-c", script],
            cwd=tmp_path / "work",
            env=environment | {"TMPDIR": str(tmp_path / "tmp")} | {k: str(v) for k, v in variables.items()},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert "Traceback" not in result.stderr
        return result

    return run_in_container


def list_read_only_mounts(directory):
    return [["--bind", directory, directory], ["-o", "remount,bind,ro", directory]]


def test_export_from_the_hub_to_a_mounted_volume_without_a_home(run_in_container, tmp_path, net):
    (tmp_path / "work" / "out").mkdir()
    result = run_in_container(
        "export", "hf://someone/network", "-o", "out", mounts=[["--bind", tmp_path / "volume", "out"]]
    )
    assert result.returncode == 0, result.stderr
    assert Evaluator(tmp_path / "volume").bundle.model.sha256 == net.bundle.model.sha256
    assert (os.listdir(tmp_path / "work"), list(tmp_path.glob("tmp/netgraph-*"))) == (["out"], [])  # noqa: PTH208


def test_source_loads_with_a_read_only_home(run_in_container, tmp_path):
    home = tmp_path / "volume"
    result = run_in_container("check", "hf://someone/network", mounts=list_read_only_mounts(home), HOME=home)
    assert (result.returncode, "NETGRAPH_CACHE" in result.stderr) == (0, True), result.stderr


def test_read_only_hub_cache_is_used(run_in_container, hub, tmp_path):
    hub_home = tmp_path / "volume"
    environment = hub.create_environment() | {"HF_HOME": str(hub_home)}
    fill_cache = "from netgraph_deploy.release.source import find_source; find_source('hf://someone/network')"
    subprocess.run([sys.executable, "-c", fill_cache], env=environment, check=True)
    hub.requests.clear()
    result = run_in_container(
        "export", "hf://someone/network", mounts=list_read_only_mounts(hub_home), HF_HOME=hub_home
    )
    assert (result.returncode, hub.list_downloads()) == (0, []), result.stderr


def test_read_only_output_names_the_cause(run_in_container, small_source, tmp_path):
    volume = tmp_path / "volume"
    result = run_in_container("export", small_source, "-o", volume, mounts=list_read_only_mounts(volume))
    assert (result.returncode, f"{volume} is not writable" in result.stderr) == (2, True), result.stderr
