"""Loads a bundle on a backend. No model serves before it has passed its checks there."""

import logging

from netgraph_deploy.api.check import check_bundle_goldens, has_passed_parity
from netgraph_deploy.bundle.reader import Bundle
from netgraph_deploy.errors import ParityError
from netgraph_deploy.goldens.parity import ParityReport
from netgraph_deploy.goldens.report import format_report
from netgraph_deploy.goldens.self_test import run_self_test
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.interface import Backend
from netgraph_deploy.runtime.backends.registry import open_backend
from netgraph_deploy.runtime.scorer import Scorer
from netgraph_deploy.schema.metadata import SELF_TEST_KEY
from netgraph_deploy.settings import LOGGER_NAME

_logger = logging.getLogger(LOGGER_NAME)


def _require_passed(bundle: Bundle, report: ParityReport) -> None:
    if not report["passed"]:
        raise ParityError(f"{format_report(report)}\n\n{bundle.directory or bundle.model.path} was not loaded.", report)


def _needs_goldens(bundle: Bundle, backend: Backend, config: BackendConfig) -> bool:
    if backend.capabilities.is_interpreted:
        return False
    if bundle.directory is None:
        # A few self-test states say little about rounding or another backend, so those need the whole bundle.
        return config.registration.is_gpu or bundle.model.info.precision != "fp32"
    return not has_passed_parity(bundle, backend)


def open_checked_scorer(bundle: Bundle, config: BackendConfig, cache: bool | int) -> Scorer:
    """The self-test runs at every load, and the goldens at the first with this backend, device, library or code."""
    backend = open_backend(bundle, config)
    try:
        if _needs_goldens(bundle, backend, config):
            _logger.info("Checking %s on the %s backend for the first time", bundle.model.path, config.backend)
            _require_passed(bundle, check_bundle_goldens(bundle, backend))
            if backend.capabilities.retains_batch_memory:
                backend.close()
                backend = open_backend(bundle, config)
        if SELF_TEST_KEY in bundle.model.metadata:
            _require_passed(bundle, run_self_test(bundle.model, backend))
        scorer = Scorer(bundle.model, backend, cache)
        backend.warm_up(scorer.cache)
        return scorer
    except BaseException:
        backend.close()
        raise
