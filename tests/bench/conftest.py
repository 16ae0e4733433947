"""Fixtures of the benchmarks, and the summary of their ratios."""

import pytest
import torch

from netgraph_deploy import export_bundle
from netgraph_deploy.benchmarks.traces import PLAYED_TRACE, SEARCH_TRACE, SELF_PLAY_TRACE, read_positions, read_workload
from netgraph_deploy.reference.evaluator import Reference
from netgraph_deploy.release.source import find_source
from netgraph_deploy.schema.families import ENTITY
from tests.support import GAMES, SAMPLE_GOLDENS

NOTES = []


@pytest.fixture(scope="session")
def bundles(tmp_path_factory):
    root = tmp_path_factory.mktemp("bundles")
    for precision in ("fp32", "int8"):
        export_bundle("sample", root / precision, precision=precision)
    return root


@pytest.fixture(scope="session")
def workloads():
    games = read_positions(GAMES)
    sizes = sorted(len(position.state["indices"]) for position in games)
    return {
        "goldens": read_positions(SAMPLE_GOLDENS),
        "search": read_positions(SEARCH_TRACE),
        "played": read_positions(PLAYED_TRACE),
        "self-play": read_workload("self-play", SELF_PLAY_TRACE, ENTITY).positions,
        "games": games,
        "large states": [
            position for position in games if len(position.state["indices"]) >= sizes[len(sizes) * 3 // 4]
        ],
    }


@pytest.fixture(scope="session")
def reference():
    torch.set_num_threads(1)
    return Reference(find_source("sample").read())


@pytest.fixture
def note(request):
    return lambda text: NOTES.append(f"{request.node.name}: {text}")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("side by side")
    for line in NOTES:
        terminalreporter.line(line)
