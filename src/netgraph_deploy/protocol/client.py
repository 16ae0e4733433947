"""An HTTP client for any running graph server: DraftZero's, MageZero's or `netgraph serve`."""

import http.client
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self
from urllib.parse import urlsplit

from netgraph_deploy.errors import InputError, SetupError, add_error_context
from netgraph_deploy.protocol.client_messages import EncodedRequest, decode_response, encode_request
from netgraph_deploy.protocol.messages import CONTENT_TYPE
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.scores import ScoreBatch

DEFAULT_TIMEOUT_SECONDS = 120.0
_MAX_ERROR_BODY_SIZE = 300
_CONNECTION_TYPES: dict[str, type[http.client.HTTPConnection]] = {
    "http": http.client.HTTPConnection,
    "https": http.client.HTTPSConnection,
}


class GraphClient:
    """One persistent connection, for one thread. http.client sets TCP_NODELAY, and has no proxies or redirects.

    `is_binary` chooses MageZero's binary protocol or DraftZero's lists; by default the first response decides.
    A connection failure raises SetupError; an invalid URL, an error status or a malformed response raises InputError.
    """

    def __init__(self, url: str, *, is_binary: bool | None = None, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self.is_binary = is_binary
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.scheme not in _CONNECTION_TYPES or not parts.hostname:
                raise ValueError("it needs http:// or https:// and a host")
            if parts.username is not None or parts.query or parts.fragment:
                raise ValueError("it must have no user name, query or fragment")
            if not (url.isascii() and url.isprintable()) or " " in url:
                raise ValueError("it must be printable ASCII without spaces")
            connection_type = _CONNECTION_TYPES[parts.scheme]
            port = connection_type.default_port if parts.port is None else parts.port
            self._connection = connection_type(parts.hostname, port, timeout=timeout)
        except (ValueError, http.client.InvalidURL) as error:
            raise InputError(f"the URL {url!r} is invalid: {error}; an example is http://127.0.0.1:50052") from None
        prefix = parts.path.rstrip("/").removesuffix("/evaluate")
        self._path = f"{prefix}/evaluate"
        self.url = f"{parts.scheme}://{parts.netloc}{prefix}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. A later request opens another."""
        self._connection.close()

    def connect(self) -> None:
        """Open a new connection now, so that the next round trip does not include that."""
        self.close()
        with self._translate_errors():
            self._connection.connect()

    def evaluate(self, batch: StateBatch, *, hash_seed: int | None = None) -> ScoreBatch:
        """Score every node of `batch` in one request. A `hash_seed` adds `node_hash`, for MageZero's cache."""
        request = encode_request(batch, is_binary=self.is_binary, hash_seed=hash_seed)
        data = self.send_request(request)
        with add_error_context(self.url):
            scores, is_binary = decode_response(data, request)
        if self.is_binary is None:
            self.is_binary = is_binary
        return scores

    def send_request(self, request: EncodedRequest) -> bytes:
        """The round trip alone: the body of the response, for `decode_response`. Nothing is retried."""
        size_limit = request.max_response_size
        with self._translate_errors():
            self._connection.request("POST", self._path, request.body, {"Content-Type": CONTENT_TYPE})
            with self._connection.getresponse() as response:
                if response.status != 200:
                    body = response.read(_MAX_ERROR_BODY_SIZE).decode(errors="replace").strip()
                    raise InputError(f"{self.url} responded with status {response.status}: {body!r}")
                if (response.length or 0) > size_limit or len(data := response.read(size_limit + 1)) > size_limit:
                    raise InputError(f"{self.url}: the response exceeds {size_limit:,} bytes, this request's limit")
                if response.length:
                    raise http.client.IncompleteRead(data, response.length)
        return data

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()  # the rest of a failed response must not be read as the next one
            if isinstance(error, TimeoutError):
                raise SetupError(f"{self.url} did not respond within {self._connection.timeout:g} s") from None
            if isinstance(error, OSError | UnicodeError):  # the latter for an invalid host name
                raise SetupError(f"the connection to {self.url} failed: {error}") from None
            if isinstance(error, http.client.IncompleteRead):
                raise InputError(f"{self.url}: the response is truncated: {error!r}") from None
            if isinstance(error, http.client.HTTPException):
                raise InputError(f"{self.url}: the response is not valid HTTP: {error!r:.200}") from None
            raise
