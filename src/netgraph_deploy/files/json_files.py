"""JSON and JSON lines, read in bounded memory."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from netgraph_deploy.errors import InputError, add_error_context
from netgraph_deploy.files.compression import open_decompressed

# A state at the size limits, with per-node expected values, takes about 8 MiB.
MAX_LINE_BYTES = 32 << 20
HDF5_MAGIC = b"\x89HDF\r\n"

_BLANK_BYTES = b" \t\r\n\v\f" + codecs.BOM_UTF8
# What a file's first line looks like in the formats that users mistake for JSON lines.
_OTHER_FORMATS = {
    re.escape(HDF5_MAGIC): "is HDF5, which is read only as a state file",
    rb"\xff\xfe|\xfe\xff|.{0,3}\x00.\x00": "is UTF-16 or binary; save it as UTF-8 JSON lines",
    rb"\[\s*(\{|$)": "is a JSON array, not JSON lines; convert it with: jq -c '.[]' FILE",
    rb".*\}\r+\{": "has CR line ends; save it with LF or CRLF",
    rb"\{\s*$": "is indented JSON, not JSON lines; convert it with: jq -c . FILE",
}


def _require_json_lines(first_line: bytes, name: str) -> None:
    for pattern, cause in _OTHER_FORMATS.items():
        if re.match(pattern, first_line.lstrip(_BLANK_BYTES)):
            raise InputError(f"{name} {cause}")


def _skip_blank_lines(stream: io.BufferedReader) -> int:
    """Consume and count the buffer's blank lines at once, since a small gzip file can contain millions."""
    buffered = stream.peek(1)
    blank_size = len(buffered) - len(buffered.lstrip(_BLANK_BYTES))
    return stream.read(buffered.rfind(b"\n", 0, blank_size) + 1).count(b"\n")


def iterate_lines(stream: io.BufferedReader, name: str) -> Iterator[tuple[int, bytes]]:
    """Each non-blank line with its number. An oversized line is truncated, for `parse_object` to reject."""
    line_number, is_first = 0, True
    while line := stream.readline(MAX_LINE_BYTES + 1):
        line_number += 1
        if len(line) <= MAX_LINE_BYTES and not line.lstrip(_BLANK_BYTES):
            line_number += _skip_blank_lines(stream)
            continue
        if is_first and len(line) <= MAX_LINE_BYTES:
            _require_json_lines(line, name)
        is_first = False
        yield line_number, line
        while len(line) > MAX_LINE_BYTES and not line.endswith(b"\n"):
            line = stream.readline(MAX_LINE_BYTES + 1)


def parse_object(data: bytes) -> dict[str, Any]:
    """One JSON object."""
    if len(data) > MAX_LINE_BYTES:
        raise InputError(f"longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
    try:
        parsed = json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid UTF-8 JSON ({error})") from None
    if not isinstance(parsed, dict):
        raise InputError(f"expected a JSON object, not {type(parsed).__name__}")
    return parsed


def read_json(path: Path) -> dict[str, Any]:
    """A file that contains one JSON object."""
    with open_decompressed(path) as stream:
        data = stream.read(MAX_LINE_BYTES + 1)
    with add_error_context(path):
        return parse_object(data)


def read_json_lines(path: Path, content: bytes | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each line's location, for error messages, and its object. `content` is the file, if it has been read."""
    with open_decompressed(path, content) as stream:
        for line_number, line in iterate_lines(stream, str(path)):
            location = f"{path}, line {line_number}"
            with add_error_context(location):
                record = parse_object(line)
            yield location, record
