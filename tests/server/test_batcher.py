import asyncio
import threading

import pytest

from netgraph_deploy.protocol.messages import PackedRequest
from netgraph_deploy.server.batcher import Batcher, BatchLimits, QueueFullError
from netgraph_deploy.server.responses import Response
from netgraph_deploy.server.throttled_log import ThrottledLog


def create_request(state_count, node_count=1):
    return PackedRequest([bytes(4 * node_count)], [0] * state_count, [0] * state_count, False)


def run_requests(state_counts, cancelled_index=None, **limits):
    """Queue the requests before the worker takes any. Returns the batches and the outcomes. 13 states fail."""
    batches = []

    def score_requests(requests):
        batches.append([len(request.offsets) for request in requests])
        if 13 in batches[-1]:
            raise MemoryError
        return [Response(200, b"")] * len(requests)

    async def run_batcher():
        batcher, loop = Batcher(score_requests, BatchLimits(**limits), ThrottledLog()), asyncio.get_running_loop()
        with batcher._changed:
            calls = [batcher.score_request(create_request(count), object()) for count in state_counts]
            tasks = [asyncio.Task(call, loop=loop, eager_start=True) for call in calls]
            if cancelled_index is not None:
                tasks[cancelled_index].cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.to_thread(batcher.close)
        assert batcher.waiting_count == 0
        return [getattr(outcome, "status", type(outcome)) for outcome in outcomes]

    return batches, asyncio.run(run_batcher())


def test_queued_requests_run_in_batches_up_to_the_limit():
    assert run_requests([1, 2, 2, 1, 9, 3], max_batch=5) == ([[1, 2, 2], [1], [9], [3]], [200] * 6)


def test_queue_is_bounded_and_skips_disconnected_clients():
    assert run_requests([3, 1, 1], 0, max_queue=4) == ([[1]], [asyncio.CancelledError, 200, QueueFullError])


def test_worker_survives_an_unexpected_error():
    assert run_requests([13, 1], max_batch=1)[1] == [500, 200]


@pytest.mark.parametrize(
    ("clients", "node_count", "linger_seconds", "inline_count"),
    [("a" * 20, 500, 0, 12), ("ab" * 10, 500, 0, 0), ("a" * 20, 5000, 0, 0), ("a" * 20, 500, 0.001, 0)],
    ids=["sole client", "two clients", "large requests", "linger"],
)
def test_only_a_sole_clients_small_requests_run_on_the_event_loop(clients, node_count, linger_seconds, inline_count):
    threads = []

    def score_requests(_):
        threads.append(threading.current_thread())
        return [Response(200, b"")]

    async def run_batcher():
        batcher = Batcher(score_requests, BatchLimits(linger_seconds=linger_seconds), ThrottledLog())
        for client in clients:
            assert (await batcher.score_request(create_request(2, node_count), client)).status == 200
        await asyncio.to_thread(batcher.close)

    asyncio.run(run_batcher())
    assert threads.count(threading.current_thread()) == inline_count
