"""Selects the backend for a model, and the precision at which its source is exported."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from netgraph_deploy.api.backend_candidates import Candidates, find_gpu_problem
from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.bundle.reader import is_model_location
from netgraph_deploy.errors import ParityError, SetupError
from netgraph_deploy.settings import LOGGER_NAME, Precision

_logger = logging.getLogger(LOGGER_NAME)


def _summarize_error(error: Exception) -> str:
    if isinstance(error, ParityError):
        return "it failed the parity check"
    return str(error).strip().partition("\n")[0] or repr(error)


class BackendSelector:
    """Its locations are resolved. `export_source` returns the directory of a source's bundle at a precision."""

    def __init__(
        self,
        candidates: Candidates,
        export_source: Callable[[Path | str, Precision], Path],
        precision: Precision | None = None,
        cache_entries: int | None = None,
    ) -> None:
        self._candidates, self._export_source = candidates, export_source
        self._precision, self._cache_entries = precision, cache_entries
        self._exports: dict[tuple[Path | str, Precision], Path | Exception] = {}
        self._is_selected = False
        self.config = candidates.configs[0]
        """The selected backend, or the one that is being tried."""

    def open_evaluators(self, locations: Sequence[Path | str]) -> list[Evaluator]:
        """The first call selects the first candidate on which all locations pass their checks. Later calls keep it."""
        self._exports.clear()
        if not self._is_selected and len(self._candidates.configs) == 1:
            self._confirm_selection(self._candidates.gpu_problem)
        return self._open_locations(locations) if self._is_selected else self._try_candidates(locations)

    def _try_candidates(self, locations: Sequence[Path | str]) -> list[Evaluator]:
        errors: dict[str, Exception] = {}
        for config in self._candidates.configs:
            self.config = config
            if not self.config.registration.is_gpu:
                self._confirm_selection("no GPU backend is usable" if errors else None)
                return self._open_locations(locations)
            _logger.info("Trying the %s backend", self.config.backend)
            try:
                evaluators = self._open_locations(locations)
            except Exception as error:  # GPU libraries raise their own types
                if error in self._exports.values():  # the source's fault
                    raise
                errors[self.config.backend] = error
                _logger.warning("Skipped the %s backend: %s", self.config.backend, _summarize_error(error))
            else:
                self._confirm_selection(None)
                return evaluators
        for failure in errors.values():
            if isinstance(failure, ParityError):
                raise failure
        raise SetupError(f"none of the backends {', '.join(errors)} can serve on {self.config.device}")

    def _confirm_selection(self, reason: str | None) -> None:
        self._is_selected = True
        device = f" on {self.config.device}" if self.config.device else ""
        _logger.info("Using the %s backend%s%s", self.config.backend, device, f", because {reason}" if reason else "")

    def _open_locations(self, locations: Sequence[Path | str]) -> list[Evaluator]:
        with ExitStack() as on_error:
            evaluators = [on_error.enter_context(self._open_location(location)) for location in locations]
            on_error.pop_all()
        return evaluators

    def _open_location(self, location: Path | str) -> Evaluator:
        if isinstance(location, Path) and is_model_location(location):
            return self._open_bundle(location, self._precision)
        precision = self.config.registration.default_precision
        if not self._precision and precision != "fp32" and self.config.device != "cpu" and not find_gpu_problem():
            try:
                evaluator = self._open_bundle(self._export_once(location, precision))
            except ParityError:
                _logger.warning("%s failed the parity check at %s; using fp32.", location, precision)
            else:
                if evaluator.capabilities.on_gpu:
                    return evaluator
                evaluator.close()  # the default device of a CPU build of torch
        return self._open_bundle(self._export_once(location, self._precision or "fp32"))

    def _export_once(self, location: Path | str, precision: Precision) -> Path:
        """The outcome is kept, so that the next candidate does not repeat the export."""
        if (location, precision) not in self._exports:
            try:
                self._exports[location, precision] = self._export_source(location, precision)
            except Exception as error:
                self._exports[location, precision] = error
        if isinstance(outcome := self._exports[location, precision], Exception):
            raise outcome
        return outcome

    def _open_bundle(self, path: Path, precision: Precision | None = None) -> Evaluator:
        config, cache = self.config, self._cache_entries
        if cache is None:
            cache = config.registration.server_cache_entries or True
        return Evaluator(path, config.backend, config.threads, cache, device=config.device, precision=precision)
