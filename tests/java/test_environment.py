"""The Java library's behaviour as a process: class path, temporary directory, telemetry and exit."""

import os
import shutil
import subprocess

import pytest

from tests.java.paths import DEFAULT_ONNXRUNTIME, JAR, OLDEST_ONNXRUNTIME, get_class_path_options
from tests.support import DATA

BUNDLE = DATA / "bundle-v2"


@pytest.fixture(scope="module")
def unshare():
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rnm", "true"], check=False).returncode:
        pytest.skip("requires unprivileged Linux namespaces")
    return ["unshare", "-rnm"]


def test_default_onnxruntime_writes_nothing_and_prints_no_jvm_warning(run_java, unshare, tmp_path):
    home, temporary = tmp_path / "home", tmp_path / "tmp"
    home.mkdir()
    temporary.mkdir()
    # Only PATH is inherited, because a CI or ORT_DISABLE_TELEMETRY variable would disable the telemetry.
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(temporary)}
    properties = f"-Duser.home={home}", f"-Djava.io.tmpdir={temporary}"
    process = run_java(*properties, "-jar", JAR, BUNDLE, launcher=unshare, env=env)
    assert process.returncode == 0, process.stdout
    assert not list(home.iterdir())
    assert not [path for path in temporary.rglob("*") if not path.is_dir()]
    assert all("untrained" in line for line in process.stderr.splitlines() if "WARNING" in line), process.stderr


def test_two_jars_check_a_version_1_bundle(run_java, tmp_path):
    # A copy, so that the manifest's Class-Path finds nothing.
    class_path = os.pathsep.join([shutil.copy(JAR, str(tmp_path)), str(DEFAULT_ONNXRUNTIME)])
    options = "--enable-native-access=ALL-UNNAMED", "-cp", class_path
    process = run_java(*options, "netgraph.deploy.tools.Check", DATA / "bundle-v1")
    assert process.returncode == 0, process.stdout + process.stderr
    assert "restricted" not in process.stderr


@pytest.mark.parametrize(("mount_option", "cause"), [("ro", "is not writable"), ("noexec", "mounted noexec")])
def test_unusable_temporary_directory_is_named(run_java, unshare, tmp_path, mount_option, cause):
    launcher = [*unshare, "sh", "-c", f'mount -t tmpfs -o {mount_option} tmpfs "$0" && exec "$@"', tmp_path]
    process = run_java(f"-Djava.io.tmpdir={tmp_path}", "-jar", JAR, BUNDLE, launcher=launcher)
    assert process.returncode == 2, process.stderr
    assert f"java.io.tmpdir ({tmp_path})" in process.stdout
    assert cause in process.stdout


@pytest.mark.parametrize("onnxruntime", [DEFAULT_ONNXRUNTIME, OLDEST_ONNXRUNTIME], ids=["default", "oldest"])
def test_exit_during_loads_and_calls_does_not_crash(run_java, onnxruntime, scale):
    for _ in range(scale):
        process = run_java(*get_class_path_options(onnxruntime), "netgraph.deploy.ExitWhileRunning", BUNDLE)
        assert process.returncode == 42, process.stdout + process.stderr
        rejections = ["the JVM is shutting down, so ONNX Runtime cannot be called"] * 4
        assert sorted(process.stdout.splitlines()) == [*rejections, "the running load finished"], process.stderr


def test_statistics_and_coverage_work_in_a_shutdown_hook(run_java):
    process = run_java(*get_class_path_options(), "netgraph.deploy.ReportAtExit", BUNDLE)
    assert process.stdout.splitlines() == ["1 1", "1 1"], process.stderr
