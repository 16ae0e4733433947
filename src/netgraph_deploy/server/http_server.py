"""Accepts connections, and bounds their number and their duration."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import cast

from aiohttp import web

from netgraph_deploy.errors import SetupError
from netgraph_deploy.server.http_connection import ConnectionGroup, ConnectionLimits, HttpConnection
from netgraph_deploy.server.responses import Response
from netgraph_deploy.server.throttled_log import ThrottledLog

SHUTDOWN_TIMEOUT_SECONDS = 2.0
_MAX_CONNECTIONS = 8192
# For a reload, the recording, and sockets that are accepted before another is closed.
_RESERVED_DESCRIPTORS = 128


def _get_max_connections() -> int:
    """Raises the process's descriptor limit as far as is useful and permitted."""
    if sys.platform == "win32":
        return _MAX_CONNECTIONS
    import resource

    required = _MAX_CONNECTIONS + _RESERVED_DESCRIPTORS
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (required if limit == resource.RLIM_INFINITY else min(limit, required) for limit in limits)
    if soft < hard:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, limits[1]))
            soft = hard
    return max(soft - _RESERVED_DESCRIPTORS, soft // 2)


def _serve_request(request: web.BaseRequest) -> Awaitable[web.Response]:
    return cast(HttpConnection, request.protocol).serve_request(request)


class HttpServer:
    """`handle_request` gets each complete request and its body. `on_response` also sees those that were rejected."""

    def __init__(
        self,
        handle_request: Callable[[web.BaseRequest, bytes], Awaitable[Response]],
        on_response: Callable[[web.BaseRequest, Response], None],
        limits: ConnectionLimits,
        log: ThrottledLog,
    ) -> None:
        self._group = ConnectionGroup(handle_request, on_response, self._enforce_connection_limit, limits, log)
        self._log = log
        self._max_connections = _get_max_connections()

    async def start(self, host: str, port: int) -> int:
        """Returns the port, which the system chooses if `port` is 0."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(
            lambda _, context: self._log.warn("%s: %r", context["message"], context.get("exception"))
        )
        server = web.Server(_serve_request, handler_cancellation=True)
        try:
            self._server = await loop.create_server(
                lambda: HttpConnection(server, self._group), host, port, backlog=1024
            )
        except (OSError, UnicodeError) as error:
            raise SetupError(f"cannot listen on {host}:{port} ({error}); change --host or --port") from None
        self._timeouts = asyncio.create_task(self._enforce_timeouts())
        return int(self._server.sockets[0].getsockname()[1])

    def _enforce_connection_limit(self, opened: HttpConnection) -> None:
        """Close the longest-stalled connection, else the longest-idle one, so that they lock no client out."""
        if len(self._group.connections) <= self._max_connections:
            return
        self._log.warn("The limit of %d connections is reached; closing stalled or idle ones.", self._max_connections)
        candidates = (other for other in self._group.connections if other is not opened and other.phase != "handling")
        min(candidates, key=lambda other: (other.phase == "idle", other.phase_start), default=opened).abort()

    async def _enforce_timeouts(self) -> None:
        """One periodic pass, since a timer per request would cost as much as parsing it."""
        while True:
            await asyncio.sleep(self._group.limits.header_timeout_seconds / 10)
            now = time.monotonic()
            if stalled_count := sum(connection.enforce_timeout(now) for connection in list(self._group.connections)):
                self._log.warn("%d stalled connections timed out.", stalled_count)

    async def drain(self) -> None:
        """Reject new requests and complete the accepted ones. Only transfers are subject to the timeout."""
        self._server.close()
        self._group.is_stopping = True
        connections, deadline = self._group.connections, time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        while any(connection.has_transfer for connection in connections):
            if any(connection.phase == "handling" for connection in connections):
                deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                break
            await asyncio.sleep(0.01)
        self._timeouts.cancel()
        for connection in list(connections):
            connection.abort()
        await asyncio.sleep(0.01)  # aiohttp's tasks end once their transports have closed
