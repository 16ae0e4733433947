"""Exports a source in a subprocess, which returns the export's memory when it exits and can be stopped at once.

The child writes pickles to its standard output: log records, then the bundle's directory or an error.
"""

import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import cast

from netgraph_deploy.errors import NetGraphError, SetupError
from netgraph_deploy.files.cache_directory import get_cache_directory
from netgraph_deploy.settings import LOGGER_NAME, Precision

_TERMINATE_TIMEOUT_SECONDS = 1.0
_logger = logging.getLogger(LOGGER_NAME)


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.terminate()  # lets it delete its temporary files
    try:
        process.wait(_TERMINATE_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()


class SubprocessExporter:
    """Runs one export at a time. Another thread may cancel it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_cancelled = False

    def export_source(self, location: Path | str, precision: Precision, while_waiting: Callable[[], None]) -> Path:
        """The directory of the source's bundle, in the cache. `location` is resolved. `while_waiting` runs once."""
        # A temporary cache must be this process's, because the child's own would be deleted at its exit.
        environment = os.environ | {"NETGRAPH_CACHE": str(get_cache_directory("bundles").parent)}
        command = [sys.executable, "-P", "-m", __name__, str(location), precision]
        with self._lock:
            if self._is_cancelled:
                raise SetupError(f"the export of {location} was cancelled")
            # In its own session, so that Ctrl-C reaches only the server.
            self._process = process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment, start_new_session=True
            )
        with process:
            assert process.stdout
            try:
                while_waiting()
                while isinstance(message := pickle.load(process.stdout), tuple):
                    _logger.log(message[0], "%s", message[1])
            except (EOFError, pickle.UnpicklingError):
                status = process.wait()
                hint = "; it may have run out of memory" if status == -9 else ""
                raise SetupError(f"the process that exported {location} exited with status {status}{hint}") from None
            except BaseException:
                _stop_process(process)
                raise
        if isinstance(message, Exception):
            raise message
        return cast(Path, message)

    def cancel(self) -> None:
        """Stop the running export, and reject later ones."""
        with self._lock:
            self._is_cancelled = True
        if self._process:
            _stop_process(self._process)


def _run_child(location: str, precision: Precision) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    gc.set_threshold(100_000)  # importing torch would trigger hundreds of collections that free nothing
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's output must not corrupt the pickles

    def send_message(message: object) -> None:
        pipe.write(pickle.dumps(message))
        pipe.flush()

    class ForwardingHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send_message((record.levelno, record.getMessage()))

    from netgraph_deploy.api.bundle_resolver import find_bundle

    _logger.addHandler(ForwardingHandler())
    _logger.setLevel(logging.INFO)
    try:
        send_message(find_bundle(location, precision).directory)
    except (NetGraphError, OSError, MemoryError) as error:
        send_message(error)
    os._exit(0)  # the server waits for this process, and finalizing torch is slow


if __name__ == "__main__":
    _run_child(sys.argv[1], cast(Precision, sys.argv[2]))
