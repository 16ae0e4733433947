import os
import shutil

import pytest
from filelock import FileLock
from hypothesis import settings

# Set before NumPy loads: the workers of pytest-xdist already use every core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from netgraph_deploy import Evaluator, export_bundle
from netgraph_deploy.release.source import find_source
from tests.support import write_release

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption(
        "--thorough", action="store_true", help="run the full matrix, and seeded tests at ten times the size"
    )
    parser.addoption("--gpu", help="the backends to test on a GPU, separated by spaces")


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: runs only with --thorough")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("thorough")])
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]


@pytest.fixture(scope="session")
def scale(request):
    return 10 if request.config.getoption("thorough") else 1


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["NETGRAPH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def get_bundle(tmp_path_factory):
    """The bundle of a sample or of a test case, exported on first use and shared by all workers. Do not modify it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def get_bundle(case, precision="fp32"):
        directory = root / f"{case}-{precision}"
        with FileLock(root / f"{case}-{precision}.lock"):
            if not (directory / "bundle").exists():
                shutil.rmtree(directory, ignore_errors=True)
                source = case if case.startswith("sample") else write_release(directory / "release", case)
                export_bundle(source, directory / "bundle", precision=precision)
        return directory / "bundle"

    return get_bundle


@pytest.fixture(scope="session")
def sample_bundle(get_bundle):
    return get_bundle("sample")


@pytest.fixture(scope="session")
def small_bundle(get_bundle):
    return get_bundle("deep")


@pytest.fixture(scope="session")
def small_source(small_bundle):
    return small_bundle.with_name("release")


@pytest.fixture(scope="session")
def small_release(small_source):
    return find_source(small_source).read()


@pytest.fixture
def net(small_bundle):
    with Evaluator(small_bundle) as evaluator:
        yield evaluator


@pytest.fixture
def source(small_source, tmp_path):
    """A release directory that the test may modify."""
    return shutil.copytree(small_source, tmp_path / "release")


@pytest.fixture
def bundle(small_bundle, tmp_path):
    """A bundle that the test may modify."""
    return shutil.copytree(small_bundle, tmp_path / "bundle")
