"""aiohttp's connection, with what it lacks: read timeouts, memory limits, half-close and immediate ACKs."""

import asyncio
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Literal, cast

from aiohttp import HttpVersion11, StreamReader, web

from netgraph_deploy.server.responses import Response, create_error_response
from netgraph_deploy.server.throttled_log import ThrottledLog

type Phase = Literal["new", "idle", "headers", "body", "handling", "sending", "closing"]


@dataclass(frozen=True)
class ConnectionLimits:
    # A state at the size limits takes under 3 MiB, and 512 ordinary ones about as much.
    max_body_bytes: int = 8 << 20
    max_held_bytes: int = 256 << 20
    max_header_bytes: int = 256 << 10
    """Applies to trailers too."""
    header_timeout_seconds: float = 10.0
    """From a request's first byte."""
    body_timeout_seconds: float = 30.0
    idle_timeout_seconds: float = 3600.0


@dataclass
class ConnectionGroup:
    """What a server's connections share."""

    handle_request: Callable[[web.BaseRequest, bytes], Awaitable[Response]]
    on_response: Callable[[web.BaseRequest, Response], None]
    on_open: Callable[["HttpConnection"], None]
    limits: ConnectionLimits
    log: ThrottledLog
    connections: set["HttpConnection"] = field(default_factory=set)
    held_bytes: int = 0
    is_stopping: bool = False


class _UnreadableRequestError(Exception):
    """Its arguments are the status and the cause."""


class HttpConnection(web.RequestHandler):
    """Uses one private name of aiohttp: `_messages`, the parsed requests and parse errors that await the handler."""

    def __init__(self, server: web.Server, group: ConnectionGroup) -> None:
        self._group, self._limits = group, group.limits
        parser_limit = 4 * group.limits.max_header_bytes  # `data_received` enforces the limit on the headers' sum
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            keepalive_timeout=group.limits.idle_timeout_seconds,
            max_line_size=parser_limit,
            max_field_size=parser_limit,
            max_headers=parser_limit,
        )
        self._body: StreamReader | None = None
        self._header_bytes = self._held_bytes = 0
        self._is_pipeline_paused = self._has_received_eof = False
        self._enter_phase("new")

    def _enter_phase(self, phase: Phase) -> None:
        self.phase, self.phase_start = phase, time.monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # aiohttp clears `transport` when it closes it, although buffered output may remain.
        self._transport, self._socket = cast(asyncio.Transport, transport), transport.get_extra_info("socket")
        super().connection_made(transport)
        self._group.connections.add(self)
        self._group.on_open(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._group.connections.discard(self)
        super().connection_lost(exc)

    def log_exception(self, *_: Any, exc_info: object = None, **__: Any) -> None:
        self._group.log.warn("A request failed: %.200r", exc_info)

    def data_received(self, data: bytes) -> None:
        if self.phase == "closing":
            return
        if not data:  # aiohttp resumes its parser
            super().data_received(data)
            return
        # Under Nagle's algorithm a client holds the rest of a request until this part's ACK, which Linux delays 40 ms.
        if sys.platform == "linux":
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # the kernel clears it again
        if self.phase in ("new", "idle") and not data.isspace():
            self._enter_phase("headers")
        body = self._body
        previous_size = body.total_bytes if body else 0
        super().data_received(data)
        if self.phase in ("handling", "sending"):
            # The bytes of pipelined requests do not count as held yet, so only one read of them is accepted.
            self._is_pipeline_paused = True
            self._transport.pause_reading()
        elif body and self._messages and not body.is_eof():  # aiohttp queues the error, and leaves the body waiting
            self._reject_request(400, "the body's chunked encoding is invalid")
        elif self._messages or (body and body.total_bytes > previous_size):
            self._header_bytes = 0
        else:
            self._header_bytes += len(data)
            if self._header_bytes > self._limits.max_header_bytes:
                self._reject_request(431, f"the headers exceed the limit of {self._limits.max_header_bytes >> 10} KiB")

    def eof_received(self) -> bool:  # type: ignore[override]
        """True keeps the transport open: a client that half-closes still gets its responses."""
        self._has_received_eof = True
        if self._body and not self._body.is_eof():
            self._reject_request(400, "the connection ended within the body")
        return self.phase != "closing" and (self.phase in ("body", "handling", "sending") or bool(self._messages))

    def _reject_request(self, status: int, cause: str) -> None:
        """Fail the request that is arriving."""
        if self._body:
            self._body.set_exception(_UnreadableRequestError(status, cause))
        elif not self._transport.is_closing():  # aiohttp cannot respond before the headers are complete
            self._transport.write(
                f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Type: text/plain\r\n"
                f"Content-Length: {len(cause) + 1}\r\nConnection: close\r\n\r\n{cause}\n".encode()
            )
            self._close_output()

    def _close_output(self) -> None:
        """Closing with unread input would reset the connection, and the client could lose its response."""
        self._enter_phase("closing")
        if self._has_received_eof:
            self._transport.close()
        elif not self._transport.is_closing():
            self._transport.write_eof()
            self._transport.resume_reading()

    def _resume_pipeline(self) -> None:
        if self._is_pipeline_paused and not self._transport.is_closing():
            self._is_pipeline_paused = False
            self._transport.resume_reading()

    async def serve_request(self, request: web.BaseRequest) -> web.Response:
        """aiohttp's handler. It cancels this if the connection is lost."""
        try:
            body = await self._read_body(request)
            self._enter_phase("handling")
            response, is_readable = await self._group.handle_request(request, body), True
        except _UnreadableRequestError as error:
            response, is_readable = create_error_response(*error.args), False
        finally:
            self._group.held_bytes -= self._held_bytes
            self._body, self._held_bytes, self._header_bytes = None, 0, 0
        self._group.on_response(request, response)
        self._enter_phase("sending")
        output = web.Response(status=response.status, body=response.body, headers=response.headers)
        if not is_readable or (self._has_received_eof and not self._messages):
            output.force_close()
        try:
            await output.prepare(request)
            await output.write_eof()
        except ConnectionError:
            raise asyncio.CancelledError from None  # aiohttp would log any other exception
        if not self._messages:
            self._resume_pipeline()
        if is_readable and (self._messages or not self._has_received_eof):
            self._enter_phase("idle")
            return output
        self._close_output()
        return await asyncio.Future[web.Response]()  # cancelled when the connection ends

    async def _read_body(self, request: web.BaseRequest) -> bytes:
        group, limits, stream = self._group, self._limits, request.content
        if group.is_stopping:
            raise _UnreadableRequestError(503, "the server is stopping")
        if not stream.is_eof():
            self._require_body_size(request.content_length or 0)
            self._enter_phase("body")
            self._body = stream
            self._resume_pipeline()
            if self._has_received_eof:
                raise _UnreadableRequestError(400, "the connection ended within the body")
        if (expectation := request.headers.get("Expect")) and request.version == HttpVersion11:
            if expectation.lower() != "100-continue":
                raise _UnreadableRequestError(417, "the only supported Expect value is 100-continue")
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        # Only bytes that have arrived count as held, so a slow client reserves nothing.
        chunks = []
        while not stream.at_eof():
            chunks.append(chunk := await stream.readany())
            self._held_bytes += len(chunk)
            group.held_bytes += len(chunk)
            self._require_body_size(self._held_bytes)
            if group.held_bytes > limits.max_held_bytes:
                cause = f"the server holds {limits.max_held_bytes >> 20} MiB of request bodies; try again"
                raise _UnreadableRequestError(503, cause)
        return b"".join(chunks)

    def _require_body_size(self, size: int) -> None:
        if size > self._limits.max_body_bytes:
            raise _UnreadableRequestError(413, f"the body exceeds the limit of {self._limits.max_body_bytes >> 20} MiB")

    @property
    def has_transfer(self) -> bool:
        """Whether a body is arriving, or a response is still to be sent."""
        is_queued = self.phase != "closing" and bool(self._messages)
        return is_queued or self.phase in ("body", "handling") or self._transport.get_write_buffer_size() > 0

    def enforce_timeout(self, now: float) -> bool:
        """Returns whether the client had stalled within a request or a response. aiohttp closes idle connections."""
        is_sending = self._transport.get_write_buffer_size() > 0
        if self.phase == "handling" or (self.phase in ("new", "idle") and not is_sending):
            return False
        timeout = self._limits.header_timeout_seconds if self.phase == "headers" else self._limits.body_timeout_seconds
        if now - self.phase_start < timeout:
            return False
        if is_sending or self.phase not in ("headers", "body"):
            self.abort()
            return is_sending
        self._reject_request(408, f"the request's {self.phase} did not arrive within {timeout:g} seconds")
        return True

    def abort(self) -> None:
        self._group.connections.discard(self)
        self._transport.abort()
