"""The parity check of a bundle, and the record of where it has passed."""

from contextlib import closing, suppress
from pathlib import Path
from typing import cast

from netgraph_deploy.api.bundle_resolver import find_bundle
from netgraph_deploy.bundle.reader import GOLDENS_FILE, Bundle
from netgraph_deploy.errors import ParityError, SetupError
from netgraph_deploy.files.cache_directory import create_cache_key, get_cache_directory
from netgraph_deploy.files.fingerprint import get_package_fingerprint
from netgraph_deploy.goldens.parity import ParityReport, check_parity
from netgraph_deploy.goldens.records import load_goldens
from netgraph_deploy.release.source import Location
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.interface import Backend
from netgraph_deploy.runtime.backends.registry import open_backend
from netgraph_deploy.settings import BackendName


def _get_marker_path(bundle: Bundle, backend: Backend, outcome: str) -> Path:
    key = create_cache_key(bundle.model.sha256, bundle.get_snapshot(GOLDENS_FILE).sha256, backend.identity)
    return get_cache_directory("parity") / f"{key}.{outcome}"


def check_bundle_goldens(bundle: Bundle, backend: Backend) -> ParityReport:
    """Run a bundle's own goldens, and record the outcome."""
    snapshot = bundle.get_snapshot(GOLDENS_FILE)
    report = check_parity(bundle.model, backend, load_goldens(snapshot.path, snapshot.read_bytes()))
    outcome, opposite = ("passed", "failed") if report["passed"] else ("failed", "passed")
    with suppress(OSError, SetupError):  # with no writable directory, the goldens run at every load
        _get_marker_path(bundle, backend, opposite).unlink(missing_ok=True)
        _get_marker_path(bundle, backend, outcome).touch()
    return report


def has_passed_parity(bundle: Bundle, backend: Backend) -> bool:
    """Whether the latest check with this model, backend, device, library and package code passed."""
    with suppress(OSError, SetupError):
        for outcome in ("failed", "passed"):
            if _get_marker_path(bundle, backend, outcome).exists():
                return outcome == "passed"
    report = bundle.read_report()
    expected = {
        "passed": True,
        "model_sha256": bundle.model.sha256,
        "executed_by": backend.identity,
        "package_fingerprint": get_package_fingerprint(),
    }
    return all(report.get(key) == value for key, value in expected.items())


def check(
    folder: Location,
    goldens: Location | None = None,
    *,
    backend: BackendName = "cpu",
    threads: int | None = None,
    device: str | None = None,
) -> ParityReport:
    """Compare a bundle with its own goldens, or with those of another file. The report's `passed` is the result."""
    config = BackendConfig(backend, threads, device)
    external = load_goldens(Path(goldens)) if goldens else None
    try:
        bundle = find_bundle(folder)
    except ParityError as error:  # a source that failed during its export
        return cast(ParityReport, error.report)
    with closing(open_backend(bundle, config)) as opened:
        return check_parity(bundle.model, opened, external) if external else check_bundle_goldens(bundle, opened)
