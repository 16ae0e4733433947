"""A file as it was read once, so that the bytes that are verified are the bytes that are used."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from netgraph_deploy.errors import InputError
from netgraph_deploy.files.paths import require_file

_MAX_FILE_BYTES = 2**31  # protobuf's limit for a model


def read_content(path: Path) -> bytes:
    if (size := require_file(path).stat().st_size) >= _MAX_FILE_BYTES:
        raise InputError(f"{path} has {size:,} bytes; a bundle's files must be smaller than 2 GiB")
    return path.read_bytes()  # with mmap, a concurrent `cp` over the file would kill the process with SIGBUS


@dataclass(frozen=True)
class FileSnapshot:
    path: Path
    sha256: str
    content: bytes | None = field(repr=False, compare=False)

    def read_bytes(self) -> bytes:
        """The bytes with this `sha256`. Only a snapshot without its content reads the file again."""
        if self.content is not None:
            return self.content
        current = read_snapshot(self.path)
        if current.sha256 != self.sha256:
            raise InputError(f"{self.path} has changed since it was loaded; load it again")
        return current.read_bytes()

    def drop_content(self) -> Self:
        """A copy that retains no bytes."""
        return replace(self, content=None)


def read_snapshot(path: Path) -> FileSnapshot:
    content = read_content(path)
    return FileSnapshot(path, hashlib.sha256(content).hexdigest(), content)
