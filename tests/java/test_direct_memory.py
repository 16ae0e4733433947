"""The entity network's default cache under -Xmx256m, which also limits direct memory before Java 22."""

import os
import re
from pathlib import Path

import pytest

from tests.java.paths import get_class_path_options

FIRST_ARENA_VERSION = 22


@pytest.fixture(scope="module")
def old_java():
    """The oldest installed runtime that allocates direct buffers."""
    homes = [*Path("/usr/lib/jvm").glob("*"), *(v for k, v in os.environ.items() if k.startswith("JAVA_HOME"))]
    runtimes = [
        (int(match[1]), Path(home, "bin", "java"))
        for home in homes
        if (release := Path(home, "release")).exists()
        and (match := re.search(r'JAVA_VERSION="(?:1\.)?(\d+)', release.read_text()))
        and int(match[1]) < FIRST_ARENA_VERSION
    ]
    if not runtimes:
        pytest.skip(f"requires a Java runtime older than {FIRST_ARENA_VERSION}, in /usr/lib/jvm or in JAVA_HOME_*")
    return min(runtimes)[1]


@pytest.fixture
def load_instances(run_java, get_bundle):
    def load_instances(*arguments, java="java", options=()):
        program = "netgraph.deploy.LoadInstances", get_bundle("sample-entity"), *arguments
        return run_java(*options, *get_class_path_options(), *program, java=java)

    return load_instances


def get_reduced_sizes(process):
    assert process.stdout.split() == ["true", "true"], process.stderr
    return re.findall(r"the cache has ([\d,]+) entries, not the model's default of 32,768", process.stderr)


def test_two_instances_get_the_whole_default_from_arenas(load_instances):
    assert get_reduced_sizes(load_instances(2)) == []


def test_two_instances_share_limited_direct_memory(load_instances, old_java):
    assert get_reduced_sizes(load_instances(2, java=old_java)) == ["16,384", "16,384"]


def test_a_raised_limit_gives_the_whole_default(load_instances, old_java):
    assert get_reduced_sizes(load_instances(2, java=old_java, options=["-XX:MaxDirectMemorySize=512m"])) == []


def test_an_explicit_size_is_not_reduced(load_instances, old_java):
    process = load_instances(1, 100_000, java=old_java)
    assert re.search(r"cacheEntries is 100,000, which needs \d+ MB of direct memory", process.stderr), process.stderr
