"""`netgraph serve`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from netgraph_deploy.cli.options import BUNDLE_HELP, DONE
from netgraph_deploy.errors import InputError
from netgraph_deploy.settings import BackendName, Precision

DRAFTZERO_PORT, MAGEZERO_PORT = 50062, 50052


def _select_model(model: str | None, deck: str | None, version: str | None) -> str | Path:
    if model:
        return model
    if deck is None or version is None:
        raise InputError("specify --model, or both --deck and --version")
    return Path("models", deck, f"ver{version}")


def run_serve(
    model: Annotated[str | None, Option(metavar="BUNDLE", help=f"{BUNDLE_HELP} Reloaded when it changes.")] = None,
    value_model: Annotated[str | None, Option(metavar="BUNDLE", help="A second model, which supplies value.")] = None,
    deck: Annotated[str | None, Option(metavar="D", help="With --version: serve MageZero's models/D/verN.")] = None,
    version: Annotated[str | None, Option(metavar="N", help="See --deck.")] = None,
    precision: Annotated[
        Precision | None, Option(help="At which a source is exported. Default: fp16 on a GPU, else fp32.")
    ] = None,
    host: Annotated[str, Option(help="There is no authentication.")] = "127.0.0.1",
    port: Annotated[
        int | None, Option(min=0, max=65535, help=f"Default: {DRAFTZERO_PORT}, or {MAGEZERO_PORT} with --deck.")
    ] = None,
    backend: Annotated[BackendName | None, Option(help="Default: the first that works on the device.")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N. auto prefers a GPU.")] = "auto",
    workers: Annotated[
        int | None, Option(min=1, max=256, metavar="N", help="Concurrent batches. Default: the cores, up to 4.")
    ] = None,
    torch_threads: Annotated[int | None, Option(min=0, max=256, metavar="N", help="Threads per batch.")] = None,
    _threads: Annotated[
        int | None, Option("--threads", metavar="N", help="Accepted for DraftZero's scripts, and unused.")
    ] = None,
    max_batch: Annotated[int, Option(min=1, max=4096, metavar="N", help="States per batch.")] = 64,
    linger_ms: Annotated[float, Option(min=0, max=1000, metavar="MS", help="The wait for a fuller batch.")] = 0.0,
    max_queue: Annotated[int, Option(min=1, max=10**6, metavar="N", help="States that may wait.")] = 4096,
    cache: Annotated[int | None, Option(min=0, metavar="N", help="Subtrees to cache. Default: 32768.")] = None,
    record: Annotated[
        Path | None, Option(metavar="FILE", help="Save a sample of the states to this new file, as JSON lines.")
    ] = None,
    record_limit: Annotated[int, Option(min=1, max=10**6, metavar="N", help="States in that sample.")] = 2000,
) -> int:
    """Run a graph server."""
    location = _select_model(model, deck, version)
    if math.isnan(linger_ms):
        raise InputError("--linger-ms is nan; it must be in [0, 1000]")
    if port is None:
        port = DRAFTZERO_PORT if deck is None else MAGEZERO_PORT

    from netgraph_deploy.server.main import ServerSettings, run_server

    run_server(
        ServerSettings(
            model=location,
            value_model=value_model or None,
            precision=precision,
            host=host,
            port=port,
            backend=backend,
            device=device,
            workers=workers,
            threads=torch_threads or None,
            max_batch=max_batch,
            max_queue=max_queue,
            linger_seconds=linger_ms / 1000,
            cache_entries=cache,
            record_path=record,
            record_limit=record_limit,
        )
    )
    return DONE
