"""Replays a trace's requests against two running graph servers, in alternating passes."""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from threading import Barrier
from typing import NamedTuple

import numpy as np

from netgraph_deploy.benchmarks.records import ReplayRow
from netgraph_deploy.benchmarks.timer import Timing, summarize_samples
from netgraph_deploy.benchmarks.traces import Workload, create_batches
from netgraph_deploy.errors import InputError, add_error_context
from netgraph_deploy.protocol.client import GraphClient
from netgraph_deploy.protocol.client_messages import EncodedRequest, decode_response, encode_request
from netgraph_deploy.schema.families import Family
from netgraph_deploy.schema.features import NodeType
from netgraph_deploy.schema.scores import ScoreBatch

_MIN_REQUESTS = 5  # one that detects the protocol, and a warm-up and a timed pass for each client count
_WARM_UP_SHARE = 0.05
# A short pass spreads noise over both servers. A long one has little time at its end in which clients are idle.
_MIN_PASS_REQUESTS, _MIN_PASS_REQUESTS_PER_CLIENT = 64, 16


class ReplayPass(NamedTuple):
    """Consecutive requests, which go to one server and then to the other."""

    requests: range
    client_count: int
    is_timed: bool
    is_other_first: bool


class _PassResult(NamedTuple):
    seconds: float
    samples_ms: list[float]
    responses: list[bytes]


def _split_range(start: int, stop: int, part_count: int) -> Iterator[range]:
    bounds = (start + (stop - start) * index // part_count for index in range(part_count + 1))
    return (range(*pair) for pair in pairwise(bounds))


def schedule_passes(request_count: int, client_count: int) -> list[ReplayPass]:
    """Every request but the first is in exactly one pass, so neither server's cache has seen more than the other's.

    Passes alternate between one client and `client_count`, which a short trace reduces to its requests per pass.
    """
    warm_up_stop = 1 + max(2, int(request_count * _WARM_UP_SHARE))
    timed_count = request_count - warm_up_stop
    pair_count = max(1, timed_count // (2 * max(_MIN_PASS_REQUESTS, _MIN_PASS_REQUESTS_PER_CLIENT * client_count)))
    client_counts = 1, min(client_count, timed_count // (2 * pair_count))
    ranges = [*_split_range(1, warm_up_stop, 2), *_split_range(warm_up_stop, request_count, 2 * pair_count)]
    return [
        ReplayPass(requests, client_counts[index % 2], is_timed=index >= 2, is_other_first=index % 4 >= 2)
        for index, requests in enumerate(ranges)
    ]


def _time_pass(url: str, requests: Sequence[EncodedRequest], client_count: int) -> _PassResult:
    """Each client has one request in flight, and then takes the trace's next one."""
    samples_ms, responses = [0.0] * len(requests), [b""] * len(requests)
    pending, barrier = list(reversed(range(len(requests)))), Barrier(client_count)

    def run_client(client: GraphClient) -> tuple[float, float]:
        barrier.wait()
        start_time = end_time = time.perf_counter()
        while True:
            try:
                index = pending.pop()
            except IndexError:
                return start_time, end_time
            send_time = time.perf_counter()
            responses[index] = client.send_request(requests[index])
            end_time = time.perf_counter()
            samples_ms[index] = 1000 * (end_time - send_time)

    with ExitStack() as stack:
        clients = [stack.enter_context(GraphClient(url)) for _ in range(client_count)]
        for client in clients:
            client.connect()
        pool = stack.enter_context(ThreadPoolExecutor(client_count))
        # After a failure or an interrupt, these stop the other clients.
        stack.callback(pending.clear)
        stack.callback(barrier.abort)
        start_times, end_times = zip(*pool.map(run_client, clients), strict=True)
    return _PassResult(max(end_times) - min(start_times), samples_ms, responses)


def _collect_scores(scores: ScoreBatch, request: EncodedRequest, family: Family) -> np.ndarray:
    """Every output of a request, which must be finite: a server that omits nodes does less work."""
    is_typed = family.get_node_types(request.batch.indices) != NodeType.LEAF
    outputs = np.concatenate([scores.priority[is_typed], scores.target[is_typed], scores.use.ravel(), scores.value])
    if missing_count := np.count_nonzero(~np.isfinite(outputs)):
        raise InputError(f"{missing_count:,} of a response's {len(outputs):,} scores are not finite")
    return outputs


def _summarize_passes(results: Sequence[_PassResult], state_count: int) -> Timing:
    samples_ms = [sample for result in results for sample in result.samples_ms]
    timing = summarize_samples(samples_ms, state_count / len(samples_ms))
    timing["states_per_second"] = state_count / sum(result.seconds for result in results)  # round trips overlap
    return timing


def replay_workload(
    own_url: str, other_url: str, workload: Workload, family: Family, *, client_count: int, request_size: int | None
) -> list[ReplayRow]:
    """One row per client count. Without `request_size`, requests are the recorded ones, or else single states."""
    batch_size = request_size or (None if workload.has_requests else 1)
    batches = create_batches(workload.positions, batch_size)
    if len(batches) < _MIN_REQUESTS:
        raise InputError(f"the {workload.name} trace gives {len(batches)} requests; a replay needs {_MIN_REQUESTS}")
    # A new seed, so that the other server's node cache starts empty like ours, whatever it was sent before.
    hash_seed = secrets.randbits(64)
    with GraphClient(other_url) as other, GraphClient(own_url) as own:
        for client in (other, own):
            client.evaluate(batches[0].pack(), hash_seed=hash_seed)
    is_binary = bool(other.is_binary)

    results: dict[tuple[str, int], list[_PassResult]] = defaultdict(list)
    state_counts: dict[int, int] = defaultdict(int)
    max_difference = 0.0
    for indices, pass_clients, is_timed, is_other_first in schedule_passes(len(batches), client_count):
        requests = [encode_request(batches[i].pack(), is_binary=is_binary, hash_seed=hash_seed) for i in indices]
        outputs = []
        for url in (other_url, own_url) if is_other_first else (own_url, other_url):
            result = _time_pass(url, requests, pass_clients)
            with add_error_context(url):
                pairs = zip(result.responses, requests, strict=True)
                parts = [_collect_scores(decode_response(*pair).scores, pair[1], family) for pair in pairs]
            outputs.append(np.concatenate(parts, dtype=np.float64))
            if is_timed:
                results[url, pass_clients].append(result._replace(responses=[]))
        max_difference = max(max_difference, float(np.abs(outputs[0] - outputs[1]).max()))
        if is_timed:
            state_counts[pass_clients] += sum(len(request.batch) for request in requests)

    rows = []
    for clients, state_count in state_counts.items():
        own_timing, other_timing = (
            _summarize_passes(results[url, clients], state_count) for url in (own_url, other_url)
        )
        rows.append(
            ReplayRow(
                workload=workload.name,
                batch=batch_size,
                clients=clients,
                states=state_count,
                is_binary=is_binary,
                timing=own_timing,
                other_timing=other_timing,
                ratio_to_other=own_timing["states_per_second"] / other_timing["states_per_second"],
                max_score_difference=max_difference,
            )
        )
    return rows
