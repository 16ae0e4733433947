"""The server's routes. The event loop only reads, decodes and writes; workers do the rest per batch."""

import asyncio
import json
import time

from netgraph_deploy.errors import StateError
from netgraph_deploy.protocol.messages import TooManyStatesError, decode_request
from netgraph_deploy.server.batcher import Batcher, BatchLimits, Job, QueueFullError
from netgraph_deploy.server.connection import Connection, ConnectionLimits, Request, Response, create_error_response
from netgraph_deploy.server.listener import Listener
from netgraph_deploy.server.recording import StateRecorder
from netgraph_deploy.server.reloading import ModelReloader
from netgraph_deploy.server.scoring import RequestScorer
from netgraph_deploy.server.statistics import ServerStatistics, collect_model_statistics
from netgraph_deploy.server.throttled_log import ThrottledLog

_METHODS = {b"/evaluate": (b"POST",), b"/healthz": (b"GET", b"HEAD"), b"/stats": (b"GET", b"HEAD")}


def _get_path(target: bytes) -> bytes:
    """A target may have a query, and one from a proxy has a scheme and a host."""
    path = target.partition(b"?")[0]
    return path if path.startswith(b"/") else b"/" + path.partition(b"://")[2].partition(b"/")[2]


class GraphServer:
    """DraftZero's and MageZero's protocol. Create and use it on the event loop."""

    def __init__(
        self,
        reloader: ModelReloader,
        batch_limits: BatchLimits,
        connection_limits: ConnectionLimits,
        recorder: StateRecorder | None = None,
    ) -> None:
        self._reloader, self._max_states, self._log = reloader, batch_limits.max_queue, ThrottledLog()
        self._scorer = RequestScorer(reloader.slot, recorder, self._log)
        self._batcher = Batcher(self._scorer.score_requests, self._finish_evaluation, batch_limits, self._log)
        self._listener = Listener(self._handle_request, connection_limits, self._log)
        self._request_count = self._refused_count = 0
        self._initial_cpu_seconds = time.thread_time()

    async def start(self, host: str, port: int) -> int:
        """Returns the port."""
        return await self._listener.start(host, port)

    async def stop(self) -> None:
        """Complete the accepted requests."""
        await self._listener.drain()
        await asyncio.to_thread(self._batcher.close)

    def _handle_request(self, request: Request) -> None:
        path = request.target if request.target in _METHODS else _get_path(request.target)
        is_evaluation = path == b"/evaluate" and request.method == b"POST"
        try:
            response = request.error or (self._submit(request) if is_evaluation else self._route(request.method, path))
        except Exception as error:  # the connection waits for a response
            self._log.warn("A request failed: %r", error)
            response = create_error_response(500, f"the request failed: {error!r}")
        if response and is_evaluation:
            self._finish_evaluation(request.connection, response)
        elif response:
            request.connection.respond(response)

    def _submit(self, request: Request) -> Response | None:
        """Queue a request, or return its refusal."""
        try:
            self._batcher.submit(Job(decode_request(request.take_body(), self._max_states), request.connection))
        except StateError as error:
            return create_error_response(413 if isinstance(error, TooManyStatesError) else 400, error)
        except QueueFullError as error:
            return create_error_response(503, error)
        return None

    def _finish_evaluation(self, connection: Connection, response: Response) -> None:
        self._request_count += 1
        self._refused_count += response.status != 200
        connection.respond(response)

    def _route(self, method: bytes, path: bytes) -> Response:
        if path not in _METHODS:
            return create_error_response(404, "unknown path; the paths are /evaluate, /healthz and /stats")
        if method not in _METHODS[path]:
            allowed = b", ".join(_METHODS[path])
            return create_error_response(405, f"{path.decode()} accepts {allowed.decode()}", b"Allow: %b\r\n" % allowed)
        if path == b"/healthz":
            return Response(200, b"ok")
        return Response(200, json.dumps(self._collect_statistics()).encode(), b"Content-Type: application/json\r\n")

    def _collect_statistics(self) -> ServerStatistics:
        scorer = self._scorer
        worker_cpu_seconds = max(0.0, sum(self._batcher.worker_cpu_seconds) - scorer.model_cpu_seconds)
        return {
            "requests": self._request_count,
            "states": scorer.state_count,
            "batches": scorer.batch_count,
            "forward_s": scorer.forward_seconds,
            "states_per_batch": scorer.state_count / max(scorer.batch_count, 1),
            "refused": self._refused_count,
            "waiting": self._batcher.waiting_count,
            "unknown_states": scorer.unknown_state_count,
            "front_end_cpu_s": time.thread_time() - self._initial_cpu_seconds + worker_cpu_seconds,
            "reloads": self._reloader.reload_count,
            "reload_error": self._reloader.last_error,
            **self._reloader.slot.call(collect_model_statistics),
        }
