"""Loads new weights when the model's files change."""

import logging
import math
import threading
import time
from pathlib import Path

from netgraph_deploy.bundle.reader import VERIFIED_FILES
from netgraph_deploy.files.checksums import CHECKSUMS_FILE
from netgraph_deploy.files.file_version import FileVersion, get_file_versions
from netgraph_deploy.release.directory import GOLDENS_FILES, REQUIRED_FILES
from netgraph_deploy.release.source import CHECKPOINT_FILES
from netgraph_deploy.server.model_loader import ModelLoader
from netgraph_deploy.server.served_model import ModelSlot
from netgraph_deploy.settings import LOGGER_NAME

POLL_INTERVAL_SECONDS = 0.5
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 2.0, 600.0
_STOP_TIMEOUT_SECONDS = 2.0
_WATCHED_FILES = sorted({*VERIFIED_FILES, CHECKSUMS_FILE, *REQUIRED_FILES, *GOLDENS_FILES, *CHECKPOINT_FILES})
_logger = logging.getLogger(LOGGER_NAME)


class ModelReloader:
    """Loads the first model. A later one replaces it only after it has passed its checks."""

    def __init__(self, loader: ModelLoader) -> None:
        self.loader = loader
        self._previous_versions = self._tried_versions = self._get_file_versions()
        self.slot = ModelSlot(loader.load_model())
        self.reload_count = 0
        self.last_error: str | None = None
        self._retry_time, self._retry_seconds = math.inf, MIN_RETRY_SECONDS
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch_files, daemon=True)

    def _get_file_versions(self) -> dict[Path, FileVersion]:
        paths = [location for location in self.loader.locations if isinstance(location, Path)]
        return get_file_versions([*paths, *(path / name for path in paths for name in _WATCHED_FILES)])

    def poll_files(self) -> None:
        """Reload if the files are as at the previous poll, and they are new or a failed reload is due for a retry."""
        versions = self._get_file_versions()
        is_stable, self._previous_versions = versions == self._previous_versions, versions
        is_retry = versions == self._tried_versions
        if not is_stable or (is_retry and time.monotonic() < self._retry_time):
            return
        self._tried_versions = versions
        try:
            model = self.loader.load_model()
        except Exception as error:  # no fault of the new files may stop the server
            if not self._stop.is_set():
                self._schedule_retry(str(error) or repr(error), is_retry)
            return
        self.slot.replace(model)
        self.reload_count, self.last_error, self._retry_time = self.reload_count + 1, None, math.inf
        _logger.info("Now serving model %s", model.evaluator.bundle.model.sha256[:12])

    def _schedule_retry(self, cause: str, is_retry: bool) -> None:
        """Every failure is retried, since libraries report a lack of memory as they report a corrupt file."""
        self._retry_seconds = min(2 * self._retry_seconds, MAX_RETRY_SECONDS) if is_retry else MIN_RETRY_SECONDS
        self._retry_time = time.monotonic() + self._retry_seconds
        if not is_retry or cause != self.last_error:
            _logger.error("The model's files changed but were not loaded; the previous model serves: %s", cause)
        self.last_error = cause

    def _watch_files(self) -> None:
        while not self._stop.wait(POLL_INTERVAL_SECONDS):
            self.poll_files()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> bool:
        """Returns False if a load is still running. Native code, such as an engine build, cannot be interrupted."""
        self._stop.set()
        self.loader.exporter.cancel()
        self._thread.join(_STOP_TIMEOUT_SECONDS)
        return not self._thread.is_alive()
