"""Reads plain or gzipped streams in bounded memory."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from netgraph_deploy.errors import InputError
from netgraph_deploy.files.paths import require_file

# Real states compress about 15 times and one repeated state about 150 times; constant bytes reach 1,000.
MAX_EXPANSION = 400
_UNCHECKED_BYTES = 32 << 20
_GZIP_MAGIC = b"\x1f\x8b"


class _CountingReader:
    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = stream
        self.byte_count = 0

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self.byte_count += len(data)
        return data


class _BoundedGzipReader(io.RawIOBase):
    """Decompresses a stream, and rejects one that expands more than MAX_EXPANSION times."""

    def __init__(self, compressed: io.BufferedReader, name: str) -> None:
        self._source = _CountingReader(compressed)
        self._decompressed = gzip.GzipFile(fileobj=cast(IO[bytes], self._source))
        self._name = name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._decompressed.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self._name} is truncated or corrupt ({error}); fetch it again") from None
        if self._decompressed.tell() > _UNCHECKED_BYTES + MAX_EXPANSION * self._source.byte_count:
            raise InputError(
                f"{self._name} expands more than {MAX_EXPANSION} times; if it is valid, decompress it first"
            )
        return count


def decompress_stream(stream: io.BufferedReader, name: str) -> io.BufferedReader:
    """The stream's content, decompressed if it is gzip."""
    if stream.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
        return io.BufferedReader(_BoundedGzipReader(stream, name), 1 << 16)
    return stream


@contextmanager
def open_decompressed(path: Path, content: bytes | None = None) -> Iterator[io.BufferedReader]:
    """Open a plain or gzipped file. `content` is the file, if it has been read."""
    source: Any = require_file(path).open("rb", buffering=0) if content is None else io.BytesIO(content)
    with io.BufferedReader(source) as stream:
        yield decompress_stream(stream, str(path))
