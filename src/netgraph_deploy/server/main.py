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

from netgraph_deploy.api.backend_candidates import list_candidates
from netgraph_deploy.release.source import Location
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.machine import count_usable_cores
from netgraph_deploy.server.batcher import BatchLimits
from netgraph_deploy.server.model_loader import ModelLoader
from netgraph_deploy.server.model_reloader import ModelReloader
from netgraph_deploy.server.state_recorder import StateRecorder
from netgraph_deploy.settings import LOGGER_NAME, BackendName, Precision

# Containers often report far more cores than they may use.
_MAX_DEFAULT_WORKERS = 4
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
    registration = config.registration
    cores_per_worker = 1 if registration.is_gpu else config.threads or 1
    return registration.server_workers or max(1, min(_MAX_DEFAULT_WORKERS, count_usable_cores() // cores_per_worker))


def get_loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    """uvloop, which has no Windows build."""
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop
    return uvloop.new_event_loop


async def _serve_until_signal(
    settings: ServerSettings, reloader: ModelReloader, recorder: StateRecorder | None
) -> None:
    # Imported here, so that a source's export starts before aiohttp is imported.
    from netgraph_deploy.server.graph_server import GraphServer
    from netgraph_deploy.server.http_connection import ConnectionLimits

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for signal_number in _STOP_SIGNALS:
        # Not loop.add_signal_handler, which Windows lacks.
        signal.signal(signal_number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(stop.set))
    worker_count = settings.workers or _get_default_worker_count(reloader.loader.selector.config)
    limits = BatchLimits(worker_count, settings.max_batch, settings.max_queue, settings.linger_seconds)
    server = GraphServer(reloader, limits, ConnectionLimits(), recorder)
    _logger.info("Serving on http://%s:%d", settings.host, await server.start(settings.host, settings.port))
    await stop.wait()
    await server.stop()


def _run_server(settings: ServerSettings) -> bool:
    """Returns False if a reload is still running."""
    candidates = list_candidates(settings.backend, settings.device, settings.threads)
    locations = [settings.model] if settings.value_model is None else [settings.model, settings.value_model]
    loader = ModelLoader(locations, candidates, settings.precision, settings.cache_entries)
    recording = StateRecorder(settings.record_path, settings.record_limit) if settings.record_path else nullcontext()
    with recording as recorder:
        reloader = ModelReloader(loader)
        reloader.start()
        try:
            asyncio.run(_serve_until_signal(settings, reloader, recorder), loop_factory=get_loop_factory())
        finally:
            has_stopped = reloader.stop()
            reloader.slot.close()
    return has_stopped


def run_server(settings: ServerSettings) -> None:
    """Serve until SIGTERM or Ctrl-C, then complete the accepted requests."""
    handlers = {signal_number: signal.getsignal(signal_number) for signal_number in _STOP_SIGNALS}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # during the first load, this also stops its export
    try:
        if not _run_server(settings):
            os._exit(0)  # finalizing the interpreter while a thread is in native code can crash it
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
