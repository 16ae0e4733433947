import asyncio
from types import SimpleNamespace

import pytest

from netgraph_deploy.protocol.messages import PackedRequest
from netgraph_deploy.server.batcher import Batcher, BatchLimits, Job, QueueFullError
from netgraph_deploy.server.connection import Response
from netgraph_deploy.server.throttled_log import ThrottledLog


def create_job(state_count, is_closed=False):
    offsets = [0] * state_count
    return Job(PackedRequest([], offsets, offsets, False), SimpleNamespace(is_closed=is_closed, status=None))


def run_jobs(jobs, rejected_job=None, **limits):
    """Queue the jobs before the worker takes any. Returns each batch's state counts. A job of 13 states fails."""
    batches = []

    def score(requests):
        batches.append([len(request.offsets) for request in requests])
        if 13 in batches[-1]:
            raise MemoryError
        return [Response(200, b"")] * len(requests)

    def deliver(connection, response):
        connection.status = response.status

    async def run_batcher():
        batcher = Batcher(score, deliver, BatchLimits(**limits), ThrottledLog())
        with batcher._changed:
            for job in jobs:
                batcher.submit(job)
            if rejected_job:
                with pytest.raises(QueueFullError):
                    batcher.submit(rejected_job)
        await asyncio.to_thread(batcher.close)
        assert batcher.waiting_count == 0

    asyncio.run(run_batcher())
    return batches


def test_queued_requests_run_in_batches_up_to_the_limit():
    jobs = [create_job(count) for count in (1, 2, 2, 1, 9, 3)]
    assert run_jobs(jobs, max_batch=5) == [[1, 2, 2], [1], [9], [3]]
    assert [job.connection.status for job in jobs] == [200] * 6


def test_queue_is_bounded_and_skips_disconnected_clients():
    assert run_jobs([create_job(3, is_closed=True), create_job(1)], create_job(1), max_queue=4) == [[1]]


def test_worker_survives_an_unexpected_error():
    jobs = [create_job(13), create_job(1)]
    run_jobs(jobs, max_batch=1)
    assert [job.connection.status for job in jobs] == [500, 200]
