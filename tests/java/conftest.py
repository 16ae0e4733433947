"""Runs the output of `make java` in new JVMs."""

import os
import subprocess

import pytest

from tests.java.paths import JAR, OLDEST_ONNXRUNTIME


@pytest.fixture(scope="session")
def run_java(tmp_path_factory):
    if not (JAR.exists() and OLDEST_ONNXRUNTIME.exists()):
        pytest.skip("requires the Java build: make java")
    crash_log = tmp_path_factory.mktemp("java") / "crash-%p.log"

    def run_java(*arguments, launcher=(), env=None, java="java"):
        """`launcher` is a command prefix. The working directory is the one that the Java fixtures expect."""
        options = ["-Xmx256m", "-XX:TieredStopAtLevel=1", f"-XX:ErrorFile={crash_log}", "-XX:-CreateCoredumpOnCrash"]
        options.append("-XX:+IgnoreUnrecognizedVMOptions")  # for Java 8
        return subprocess.run(
            [*launcher, java, *options, *map(str, arguments)],
            cwd=JAR.parents[1],
            env=env or os.environ,
            capture_output=True,
            text=True,
            check=False,
            timeout=300,
        )

    return run_java
