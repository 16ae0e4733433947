"""HTTP/1.1 on a bare asyncio protocol. A web framework's cost per request would limit a GPU."""

import asyncio
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from typing import Literal, NamedTuple, cast

from httptools import HttpParserCallbackError, HttpParserError, HttpParserUpgrade, HttpRequestParser

type Phase = Literal["headers", "body", "idle", "closing"]


@dataclass(frozen=True)
class ConnectionLimits:
    # A state at the size limits takes under 3 MiB, and 512 ordinary ones about as much.
    max_body_bytes: int = 8 << 20
    max_held_bytes: int = 256 << 20
    max_header_bytes: int = 256 << 10
    """Chunk sizes and trailers count too."""
    header_timeout_seconds: float = 10.0
    body_timeout_seconds: float = 30.0
    idle_timeout_seconds: float = 3600.0


class Response(NamedTuple):
    status: int
    body: bytes
    headers: bytes = b"Content-Type: text/plain; charset=utf-8\r\n"


def create_error_response(status: int, cause: object, headers: bytes = b"") -> Response:
    response = Response(status, f"{cause}\n".encode(errors="backslashreplace"))
    return response._replace(headers=response.headers + headers + b"Retry-After: 1\r\n" * (status == 503))


@cache
def _format_status_line(status: int) -> bytes:
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n".encode()


@dataclass(slots=True)
class Request:
    connection: "Connection"
    method: bytes = b""
    target: bytes = b""
    chunks: list[bytes] = field(default_factory=list)
    body_size: int = 0
    keep_alive: bool = False
    error: Response | None = None
    """The response to a request that could not be read."""

    def take_body(self) -> bytes:
        chunks, self.chunks = self.chunks, []
        return b"".join(chunks)


@dataclass
class ConnectionGroup:
    """What a server's connections share. `handle` must lead to one `Connection.respond` per request."""

    handle: Callable[[Request], None]
    on_open: Callable[["Connection"], None]
    limits: ConnectionLimits
    connections: set["Connection"] = field(default_factory=set)
    held_bytes: int = 0
    is_stopping: bool = False


class Connection(asyncio.Protocol):
    """Handles one request at a time, so pipelined responses keep their order. The parser calls the `on_` methods."""

    def __init__(self, group: ConnectionGroup) -> None:
        self._group, self._limits = group, group.limits
        self._parser: HttpRequestParser | None = HttpRequestParser(self)
        self._incoming = Request(self)
        self._headers: dict[bytes, bytes] = {}
        self._received_bytes = 0
        self._backlog: deque[Request] = deque()
        self._is_handling = self._is_dispatching = self._owes_continue = False
        self._is_read_paused = self._is_write_paused = self.is_closed = False
        self.phase: Phase = "headers"
        self.phase_start = time.monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        self._group.connections.add(self)
        self._group.on_open(self)

    def connection_lost(self, _: Exception | None) -> None:
        self.is_closed, self._parser = True, None
        self._group.connections.discard(self)
        for request in (*self._backlog, self._incoming):
            self._release_body(request)
        self._backlog.clear()

    def pause_writing(self) -> None:
        self._is_write_paused = True

    def resume_writing(self) -> None:
        self._is_write_paused = False
        asyncio.get_running_loop().call_soon(self._dispatch)  # the transport is still inside its write callback

    def data_received(self, data: bytes) -> None:
        # Under Nagle's algorithm a client holds the rest of a request until this part's ACK, which Linux delays 40 ms.
        if sys.platform == "linux":
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # the kernel clears it again
        self._received_bytes += len(data)
        while data and self._parser and self.phase != "closing":
            try:
                self._parser.feed_data(data)
                break
            except HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except HttpParserCallbackError:
                raise
            except HttpParserError as error:
                self._refuse(400, f"the request is not valid HTTP/1.1: {error}")
        if self.phase != "idle" and self._received_bytes - self._incoming.body_size > self._limits.max_header_bytes:
            self._refuse(431, f"the headers exceed the limit of {self._limits.max_header_bytes >> 10} KiB")
        self._dispatch()

    def _decline_upgrade(self) -> bytes:
        """Java's HttpClient offers HTTP/2, and the parser skips the body of such a request. Restart it without."""
        assert self._parser
        if self._incoming.method == b"CONNECT":
            self._refuse(405, "the method CONNECT is not supported")
        start = b"%b %b HTTP/%b" % (
            self._incoming.method,
            self._incoming.target,
            self._parser.get_http_version().encode(),
        )
        headers = [b"%b: %b" % header for header in self._headers.items() if header[0] != b"upgrade"]
        self._parser, self._incoming = HttpRequestParser(self), Request(self)
        return b"\r\n".join([start, *headers, b"", b""])

    def on_message_begin(self) -> None:
        if self.phase != "closing":
            self._headers, self._received_bytes = {}, 0
            self._enter_phase("headers")

    def on_url(self, part: bytes) -> None:
        self._incoming.target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        parser, request = self._parser, self._incoming
        assert parser
        request.method = parser.get_method()
        if self.phase == "closing" or parser.should_upgrade():
            return
        request.keep_alive = parser.should_keep_alive()
        self._enter_phase("body")
        if self._group.is_stopping:
            self._refuse(503, "the server is stopping")
        elif float(self._headers.get(b"content-length", 0)) > self._limits.max_body_bytes:
            self._refuse_large_body()
        elif b"expect" in self._headers and parser.get_http_version() == "1.1":
            self._owes_continue = True
            if self._headers[b"expect"].strip().lower() != b"100-continue":
                self._refuse(417, "the only supported Expect value is 100-continue")

    def on_body(self, chunk: bytes) -> None:
        if self.phase != "body":
            return
        # Only bytes that have arrived count as held, so a slow client reserves nothing.
        self._incoming.chunks.append(chunk)
        self._incoming.body_size += len(chunk)
        self._group.held_bytes += len(chunk)
        if self._incoming.body_size > self._limits.max_body_bytes:
            self._refuse_large_body()
        elif self._group.held_bytes > self._limits.max_held_bytes:
            self._refuse(503, f"the server holds {self._limits.max_held_bytes >> 20} MiB of request bodies; try again")

    def on_message_complete(self) -> None:
        if self.phase == "body":
            self._queue_incoming()

    def _enter_phase(self, phase: Phase) -> None:
        self.phase, self.phase_start = phase, time.monotonic()

    def _queue_incoming(self) -> None:
        request, self._incoming, self._owes_continue = self._incoming, Request(self), False
        self._backlog.append(request)
        self._enter_phase("idle" if request.keep_alive else "closing")

    def _release_body(self, request: Request) -> None:
        self._group.held_bytes -= request.body_size
        request.chunks, request.body_size = [], 0

    def _refuse(self, status: int, cause: str) -> None:
        """Fail the incoming request. The start of the next one is unknown then, so this one is the last."""
        if self.phase != "closing":
            self._release_body(self._incoming)
            self._incoming.error, self._incoming.keep_alive = create_error_response(status, cause), False
            self._queue_incoming()

    def _refuse_large_body(self) -> None:
        self._refuse(413, f"the body exceeds the limit of {self._limits.max_body_bytes >> 20} MiB")

    def _dispatch(self) -> None:
        if self._is_dispatching or self._transport.is_closing():
            return
        self._is_dispatching = True
        while self._backlog and not (self._is_handling or self._is_write_paused or self._transport.is_closing()):
            self._is_handling = True
            self._group.handle(self._backlog[0])
        self._is_dispatching = False
        if self._transport.is_closing():
            return
        if self._owes_continue and not self._backlog:
            self._owes_continue = False
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        # Reading continues during one request, to detect a disconnect.
        if (len(self._backlog) > 1) != self._is_read_paused:
            self._is_read_paused = not self._is_read_paused
            (self._transport.pause_reading if self._is_read_paused else self._transport.resume_reading)()

    def respond(self, response: Response) -> None:
        """Complete the request that is being handled."""
        self._is_handling = False
        if self._transport.is_closing():
            return
        request = self._backlog.popleft()
        self._release_body(request)
        self._transport.write(
            b"%b%bContent-Length: %d\r\nConnection: %b\r\n\r\n%b"
            % (
                _format_status_line(response.status),
                response.headers,
                len(response.body),
                b"keep-alive" if request.keep_alive else b"close",
                b"" if request.method == b"HEAD" else response.body,
            )
        )
        # Closing with unread input would reset the connection, and the client could lose this response.
        if not request.keep_alive and not self._transport.is_closing():
            self._transport.write_eof()
        self.phase_start = time.monotonic()
        if self._backlog or self._owes_continue:
            self._dispatch()

    @property
    def is_handling(self) -> bool:
        return self._is_handling

    @property
    def has_transfer(self) -> bool:
        """Whether a body is arriving, or a response is still to be sent."""
        return self.phase == "body" or bool(self._backlog or self._transport.get_write_buffer_size())

    def enforce_timeout(self, now: float) -> bool:
        """Returns whether the client had stalled within a request or a response."""
        is_sending = self._transport.get_write_buffer_size() > 0
        if is_sending or self.phase in ("body", "closing"):
            timeout = self._limits.body_timeout_seconds
        else:
            timeout = self._limits.idle_timeout_seconds if self.phase == "idle" else self._limits.header_timeout_seconds
        if self._is_handling or now - self.phase_start < timeout:
            return False
        if is_sending or self.phase in ("idle", "closing"):
            self.abort()
            return is_sending
        has_body = self.phase == "body"
        self._refuse(408, f"the request's {self.phase} did not arrive within {timeout:g} seconds")
        self._dispatch()
        if not has_body:
            self._transport.close()
        return True

    def abort(self) -> None:
        self._group.connections.discard(self)
        self._transport.abort()
