"""`netgraph serve` as a child process, on a free loopback port."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from netgraph_deploy.errors import SetupError
from netgraph_deploy.runtime.backends.config import BackendConfig

_START_TIMEOUT_SECONDS, _STOP_TIMEOUT_SECONDS, _POLL_SECONDS = 600, 30, 0.05
_READY_LINE = re.compile(r"Serving on (http://\S+)\s")


def _wait_for_url(process: subprocess.Popen[bytes], log_path: Path) -> str:
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while True:
        has_exited = process.poll() is not None
        log = log_path.read_text(encoding="utf-8", errors="replace")
        if has_exited:
            raise SetupError(f"`netgraph serve` exited with status {process.returncode}: {log.strip()[-1000:]}")
        if match := _READY_LINE.search(log):
            return match[1]
        if time.monotonic() > deadline:
            raise SetupError(f"`netgraph serve` did not start within {_START_TIMEOUT_SECONDS} s: {log.strip()[-1000:]}")
        time.sleep(_POLL_SECONDS)


@contextmanager
def run_server_process(model: Path, config: BackendConfig) -> Iterator[str]:
    """Yields its URL. The workers, batch size and cache are the server's defaults."""
    flags = {"model": model, "port": 0, "backend": config.backend}
    flags |= {"device": config.device, "torch-threads": config.threads}
    command = [sys.executable, "-m", "netgraph_deploy", "serve"]
    command += [f"--{name}={value}" for name, value in flags.items() if value is not None]
    with tempfile.TemporaryDirectory(prefix="netgraph-bench-") as directory:
        log_path = Path(directory) / "server.log"  # not a pipe, which blocks the server when it is full
        with log_path.open("wb") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            yield _wait_for_url(process, log_path)
        finally:
            process.terminate()
            try:
                process.wait(_STOP_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
