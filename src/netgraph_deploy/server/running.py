"""The server process: start-up, signals and shutdown."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from netgraph_deploy.release.source import Location
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.machine import count_usable_cores
from netgraph_deploy.server.app import GraphServer
from netgraph_deploy.server.batcher import BatchLimits
from netgraph_deploy.server.devices import list_candidates
from netgraph_deploy.server.http_connection import ConnectionLimits
from netgraph_deploy.server.loading import ModelLoader
from netgraph_deploy.server.recording import StateRecorder
from netgraph_deploy.server.reloading import ModelReloader
from netgraph_deploy.settings import LOGGER_NAME, BackendName, Precision

# Containers often report far more cores than they may use.
_MAX_DEFAULT_WORKERS = 4
# Triton runs one batch at a time. A second worker prepares the next; more would only make batches smaller.
_TRITON_WORKERS = 2
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_logger = logging.getLogger(LOGGER_NAME)


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """The flags of `netgraph serve`."""

    model: Location
    value_model: Location | None
    precision: Precision | None
    host: str
    port: int
    backend: BackendName | None
    device: str
    workers: int | None
    threads: int | None
    max_batch: int
    max_queue: int
    linger_seconds: float
    cache_entries: int | None
    record_path: Path | None
    record_limit: int


def _get_default_worker_count(config: BackendConfig) -> int:
    if config.backend == "triton":
        return _TRITON_WORKERS
    cores_per_worker = (config.threads or 1) if config.backend == "cpu" else 1
    return max(1, min(_MAX_DEFAULT_WORKERS, count_usable_cores() // cores_per_worker))


def get_loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    """uvloop, which has no Windows build."""
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop
    return uvloop.new_event_loop


async def _serve_until_signal(create_server: Callable[[], GraphServer], host: str, port: int) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in _STOP_SIGNALS:
        # Not loop.add_signal_handler, which Windows lacks.
        signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(stop.set))
    server = create_server()
    _logger.info("Serving on http://%s:%d", host, await server.start(host, port))
    await stop.wait()
    await server.stop()


def _run_server(settings: ServerSettings) -> bool:
    """Returns False if a reload is still running."""
    candidates = list_candidates(settings.backend, settings.device, settings.threads)
    locations = [settings.model] if settings.value_model is None else [settings.model, settings.value_model]
    loader = ModelLoader(locations, settings.precision, settings.cache_entries)
    recording = StateRecorder(settings.record_path, settings.record_limit) if settings.record_path else nullcontext()
    with recording as recorder:
        reloader = ModelReloader(loader, candidates)
        worker_count = settings.workers or _get_default_worker_count(loader.config)
        limits = BatchLimits(worker_count, settings.max_batch, settings.max_queue, settings.linger_seconds)
        reloader.start()
        try:
            asyncio.run(
                _serve_until_signal(
                    lambda: GraphServer(reloader, limits, ConnectionLimits(), recorder), settings.host, settings.port
                ),
                loop_factory=get_loop_factory(),
            )
        finally:
            has_stopped = reloader.stop()
            reloader.slot.close()
    return has_stopped


def run_server(settings: ServerSettings) -> None:
    """Serve until SIGTERM or Ctrl-C, then complete the accepted requests."""
    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # during the first load, this also stops its export
    try:
        if not _run_server(settings):
            os._exit(0)  # finalizing the interpreter while a thread is in native code can crash it
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
