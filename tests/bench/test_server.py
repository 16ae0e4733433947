"""States per second and front-end CPU time, with blocking clients that replay searches against a new server.

NETGRAPH_BENCH_BACKEND    the backend (cpu)
NETGRAPH_BENCH_PRECISION  the precision (the server's default)
NETGRAPH_BENCH_FLAGS      more flags of `netgraph serve`
NETGRAPH_BENCH_TRACE      search or played (search)
NETGRAPH_BENCH_STATES     states per case (6144); every client sends at least one request
NETGRAPH_BENCH_FLASK      1 adds the Flask baseline
"""

import asyncio
import multiprocessing
import os
import re
import shlex
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import batched, count, islice
from pathlib import Path

import numpy as np
import pytest

from netgraph_deploy.runtime.machine import count_usable_cores
from netgraph_deploy.server.main import get_loop_factory
from tests.server.client import TIMEOUT_SECONDS, Client, encode_request, format_post, serve_in_subprocess
from tests.support import NETGRAPH, PLAYED_TRACE, SEARCH_TRACE, VOCABULARY, read_records

WARM_UP_STATE_COUNT = 256


def get_setting(name, default=""):
    return os.environ.get(f"NETGRAPH_BENCH_{name}", default)


def generate_states(first_seed):
    """Copies of the trace, each with its leaf ids permuted, so that no copy repeats another copy's states."""
    records = read_records({"search": SEARCH_TRACE, "played": PLAYED_TRACE}[get_setting("TRACE", "search")])
    leaf_ids = VOCABULARY["leaf_ids"]
    for seed in count(first_seed):
        permuted = dict(zip(leaf_ids, np.random.default_rng(seed).permutation(leaf_ids).tolist(), strict=True))
        for record in records:
            yield record["state"] | {"indices": [permuted.get(id_, id_) for id_ in record["state"]["indices"]]}


def create_requests(first_seed, request_count, states_per_request):
    options = {"raw": True, "binary": True} if states_per_request > 1 else {}
    groups = islice(batched(generate_states(first_seed), states_per_request), request_count)
    return [format_post(encode_request(states, **options)) for states in groups]


async def send_requests(reader, writer, requests):
    for request in requests:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        assert head.startswith(b"HTTP/1.1 200"), body
    writer.close()


def run_clients(port, requests_by_client, barrier=None):
    """One process's clients, each with one request in flight. Returns the start and end times."""

    async def run_all():
        streams = [await asyncio.open_connection("127.0.0.1", port, limit=1 << 20) for _ in requests_by_client]
        start_time, pairs = time.monotonic(), zip(streams, requests_by_client, strict=True)
        await asyncio.gather(*(send_requests(*stream, requests) for stream, requests in pairs))
        return start_time, time.monotonic()

    if barrier:
        barrier.wait(TIMEOUT_SECONDS)
    return asyncio.run(run_all(), loop_factory=get_loop_factory())


def time_clients(port, requests, client_count):
    """Seconds until all requests are complete. Each client sends its own consecutive range."""
    length, process_count = len(requests) // client_count, min(client_count, max(1, count_usable_cores() // 2))
    ranges = [requests[index * length : (index + 1) * length] for index in range(client_count)]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as pool:
        barrier = manager.Barrier(process_count)
        futures = [pool.submit(run_clients, port, ranges[n::process_count], barrier) for n in range(process_count)]
        start_times, end_times = zip(*(future.result() for future in futures), strict=True)
    return max(end_times) - min(start_times)


@pytest.mark.parametrize("client_count", [1, 28, 96])
@pytest.mark.parametrize("states_per_request", [1, 32], ids=["single", "binary32"])
def test_server(note, states_per_request, client_count):
    request_count = client_count * max(1, int(get_setting("STATES", "6144")) // states_per_request // client_count)
    requests, state_count = create_requests(0, request_count, states_per_request), request_count * states_per_request
    warm_up = create_requests(10**6, WARM_UP_STATE_COUNT // states_per_request, states_per_request)
    command = [*NETGRAPH, "serve", "--port", 0, "--model", "sample", "--backend", get_setting("BACKEND", "cpu")]
    command += ["--precision", get_setting("PRECISION")] if get_setting("PRECISION") else []
    with serve_in_subprocess(command + shlex.split(get_setting("FLAGS"))) as server:
        # Groups of several sizes, because a GPU backend prepares each batch size on first use.
        for start, stop in ((0, 1), (1, 4), (4, 8), (8, 32), (32, 96), (96, None)):
            run_clients(server.port, [[request] for request in warm_up[start:stop]])
        client = Client(server.port)
        before = client.get_stats()
        seconds = time_clients(server.port, requests, client_count)
        after = client.get_stats()
    assert after["states"] - before["states"] == state_count
    cpu_seconds, batch_count = (after[key] - before[key] for key in ("front_end_cpu_s", "batches"))
    note(
        f"{after['model']['backend']} {after['model']['precision']}: {state_count / seconds:,.0f} states/s, "
        f"{state_count / batch_count:.1f} states per batch, "
        f"{(after['cache']['result_hits'] - before['cache']['result_hits']) / state_count:.0%} result hits; front end "
        f"{1e3 * cpu_seconds / request_count:.3f} ms per request, {1e6 * cpu_seconds / state_count:.1f} us per state"
    )
    if get_setting("FLASK") == "1":
        with serve_in_subprocess([sys.executable, Path(__file__).with_name("flask_server.py")]) as server:
            run_clients(server.port, [warm_up[:4]])
            baseline_seconds = time_clients(server.port, requests, client_count)
        note(f"Flask: {state_count / baseline_seconds:,.0f} states/s; speed-up {baseline_seconds / seconds:.1f}x")
