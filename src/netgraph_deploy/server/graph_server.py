"""The server's routes."""

import asyncio
import json
import time

from aiohttp import web

from netgraph_deploy.errors import StateError
from netgraph_deploy.protocol.messages import TooManyStatesError, decode_request
from netgraph_deploy.server.batcher import Batcher, BatchLimits, QueueFullError
from netgraph_deploy.server.http_connection import ConnectionLimits
from netgraph_deploy.server.http_server import HttpServer
from netgraph_deploy.server.model_reloader import ModelReloader
from netgraph_deploy.server.request_scorer import RequestScorer
from netgraph_deploy.server.responses import Response, create_error_response
from netgraph_deploy.server.state_recorder import StateRecorder
from netgraph_deploy.server.statistics import ServerStatistics, collect_model_statistics
from netgraph_deploy.server.throttled_log import ThrottledLog

_METHODS = {"/evaluate": ("POST",), "/healthz": ("GET", "HEAD"), "/stats": ("GET", "HEAD")}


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
        self._batcher = Batcher(self._scorer.score_requests, batch_limits, self._log)
        self._http_server = HttpServer(self._handle_request, self._count_response, connection_limits, self._log)
        self._request_count = self._rejected_count = 0
        self._initial_cpu_seconds = time.thread_time()

    async def start(self, host: str, port: int) -> int:
        """Returns the port."""
        return await self._http_server.start(host, port)

    async def stop(self) -> None:
        """Complete the accepted requests."""
        await self._http_server.drain()
        await asyncio.to_thread(self._batcher.close)

    async def _handle_request(self, request: web.BaseRequest, body: bytes) -> Response:
        try:
            if request.path == "/evaluate" and request.method == "POST":
                return await self._batcher.score_request(decode_request(body, self._max_states), request.protocol)
            return self._route_request(request.method, request.path)
        except StateError as error:
            return create_error_response(413 if isinstance(error, TooManyStatesError) else 400, error)
        except QueueFullError as error:
            return create_error_response(503, error)
        except Exception as error:  # aiohttp's own response would not name the cause
            self._log.warn("A request failed: %r", error)
            return create_error_response(500, f"the request failed: {error!r}")

    def _count_response(self, request: web.BaseRequest, response: Response) -> None:
        if request.path == "/evaluate" and request.method == "POST":
            self._request_count += 1
            self._rejected_count += response.status != 200

    def _route_request(self, method: str, path: str) -> Response:
        if path not in _METHODS:
            return create_error_response(404, "unknown path; the paths are /evaluate, /healthz and /stats")
        if method not in _METHODS[path]:
            allowed = ", ".join(_METHODS[path])
            return create_error_response(405, f"{path} accepts {allowed}", Allow=allowed)
        if path == "/healthz":
            return Response(200, b"ok")
        return Response(200, json.dumps(self._collect_statistics()).encode(), {"Content-Type": "application/json"})

    def _collect_statistics(self) -> ServerStatistics:
        scorer = self._scorer
        cpu_seconds = time.thread_time() - self._initial_cpu_seconds + sum(self._batcher.worker_cpu_seconds)
        return {
            "requests": self._request_count,
            "states": scorer.state_count,
            "batches": scorer.batch_count,
            "forward_s": scorer.forward_seconds,
            "states_per_batch": scorer.state_count / max(scorer.batch_count, 1),
            "refused": self._rejected_count,
            "waiting": self._batcher.waiting_count,
            "unknown_states": scorer.unknown_state_count,
            "front_end_cpu_s": max(0.0, cpu_seconds - scorer.model_cpu_seconds),
            "reloads": self._reloader.reload_count,
            "reload_error": self._reloader.last_error,
            **self._reloader.slot.call(collect_model_statistics),
        }
