"""Worker threads that each take the queued requests as one batch."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netgraph_deploy.protocol.messages import PackedRequest
from netgraph_deploy.server.responses import Response, create_error_response
from netgraph_deploy.server.throttled_log import ThrottledLog

# A client is the only one after this many consecutive requests. Two busy clients never get that far.
_SOLE_CLIENT_REQUESTS = 8
# About 8 ordinary states. It bounds how long a batch can block the event loop.
_MAX_INLINE_NODES = 2048


class QueueFullError(Exception):
    """A request's states do not fit in the queue now."""


@dataclass(frozen=True)
class BatchLimits:
    """`max_batch` and `max_queue` count states. A request is never split, so one may exceed `max_batch`."""

    workers: int = 1
    max_batch: int = 64
    max_queue: int = 4096
    linger_seconds: float = 0.0


class Job(NamedTuple):
    request: PackedRequest
    response: asyncio.Future[Response]


class Batcher:
    """Create and call it on the event loop."""

    def __init__(
        self, score: Callable[[Sequence[PackedRequest]], list[Response]], limits: BatchLimits, log: ThrottledLog
    ) -> None:
        self._score, self._limits, self._log = score, limits, log
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[Job] = deque()
        # Only the event loop writes the first count, and only the lock's holder the second, so queuing takes no lock.
        self._submitted_count = self._taken_count = 0
        self._changed = threading.Condition(threading.Lock())
        self._is_closing = self._is_wake_scheduled = False
        self._last_client: object = None
        self._consecutive_count = self._unfinished_count = 0
        self.worker_cpu_seconds = [0.0] * limits.workers
        self._workers = [
            threading.Thread(target=self._run_worker, args=(index,), daemon=True) for index in range(limits.workers)
        ]
        for worker in self._workers:
            worker.start()

    @property
    def waiting_count(self) -> int:
        return self._submitted_count - self._taken_count

    async def score_request(self, request: PackedRequest, client: object) -> Response:
        """A sole client's small request runs on the event loop, which saves two thread switches."""
        self._consecutive_count = self._consecutive_count + 1 if client is self._last_client else 0
        self._last_client = client
        if (
            self._consecutive_count >= _SOLE_CLIENT_REQUESTS
            and not (self._unfinished_count or self._limits.linger_seconds)
            and len(request.arrays[0]) // 4 <= _MAX_INLINE_NODES
        ):
            return self._score_batch([request])[0]
        self._queue_job(job := Job(request, self._loop.create_future()))
        self._unfinished_count += 1
        try:
            return await job.response
        finally:
            self._unfinished_count -= 1

    def _queue_job(self, job: Job) -> None:
        state_count = len(job.request.offsets)
        if self.waiting_count + state_count > self._limits.max_queue:
            raise QueueFullError(f"the queue is full: {self.waiting_count:,} states are waiting; try again")
        self._submitted_count += state_count
        self._jobs.append(job)
        # One wake-up after the loop has read every ready socket, so that those requests share a batch.
        if not self._is_wake_scheduled:
            self._is_wake_scheduled = True
            self._loop.call_soon(self._wake_worker)

    def _wake_worker(self) -> None:
        self._is_wake_scheduled = False
        with self._changed:
            self._changed.notify()

    def close(self) -> None:
        """Finish the queued jobs, and stop the workers."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()

    def _take_batch(self) -> list[Job] | None:
        """The next batch, without the jobs of disconnected clients. None stops the worker."""
        limits = self._limits
        with self._changed:
            while not self._jobs:
                if self._is_closing:
                    return None
                self._changed.wait()
            if limits.linger_seconds:
                self._changed.wait_for(lambda: self.waiting_count >= limits.max_batch, limits.linger_seconds)
            jobs: list[Job] = []
            state_count = 0
            while self._jobs and (not jobs or state_count + len(self._jobs[0].request.offsets) <= limits.max_batch):
                jobs.append(self._jobs.popleft())
                state_count += len(jobs[-1].request.offsets)
            self._taken_count += state_count
            if self._jobs:
                self._changed.notify()
        return [job for job in jobs if not job.response.cancelled()]

    def _score_batch(self, requests: Sequence[PackedRequest]) -> list[Response]:
        try:
            return self._score(requests)
        except Exception as error:  # the worker must survive, and its clients must get a response
            self._log.warn("A batch failed: %r", error)
            return [create_error_response(500, f"the batch failed: {error!r}")] * len(requests)

    def _run_worker(self, worker_index: int) -> None:
        while (jobs := self._take_batch()) is not None:
            if jobs:
                responses = self._score_batch([job.request for job in jobs])
                self.worker_cpu_seconds[worker_index] = time.thread_time()
                self._loop.call_soon_threadsafe(self._deliver_batch, jobs, responses)

    def _deliver_batch(self, jobs: list[Job], responses: list[Response]) -> None:
        for job, response in zip(jobs, responses, strict=True):
            if not job.response.cancelled():
                job.response.set_result(response)
