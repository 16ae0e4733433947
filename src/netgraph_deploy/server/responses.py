"""Responses as plain records, which a worker thread can create."""

from collections.abc import Mapping
from typing import NamedTuple

_TEXT_HEADERS = {"Content-Type": "text/plain; charset=utf-8"}


class Response(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str] = _TEXT_HEADERS


def create_error_response(status: int, cause: object, **headers: str) -> Response:
    if status == 503:
        headers["Retry-After"] = "1"
    return Response(status, f"{cause}\n".encode(errors="backslashreplace"), _TEXT_HEADERS | headers)
