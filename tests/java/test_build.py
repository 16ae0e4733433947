"""What the Maven build produces, and what it rejects."""

import shutil
import subprocess
from zipfile import ZipFile

import pytest

from tests.java.paths import JAR

pytestmark = pytest.mark.skipif(not JAR.exists(), reason="requires the Java build: make java")


def test_jar_has_no_class_outside_the_library_package():
    with ZipFile(JAR) as jar:
        names = jar.namelist()
    assert {"netgraph/deploy/internal/gson/JsonParser.class", "META-INF/LICENSE-gson.txt"} <= set(names)
    assert [name for name in names if name.endswith(".class") and not name.startswith("netgraph/deploy/")] == []


def test_a_copy_of_the_java_directory_alone_does_not_build(tmp_path):
    shutil.copytree(JAR.parents[1], tmp_path / "java", ignore=shutil.ignore_patterns("target"))
    command = [shutil.which("mvn"), "-B", "-q", "--offline", "-f", tmp_path / "java" / "pom.xml", "package"]
    process = subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)
    assert process.returncode == 1
    assert "needs the Python package's limits.properties" in process.stdout + process.stderr
    assert not list(tmp_path.rglob("*.jar"))
