"""Detects that a file was written or replaced, without reading it."""

import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class FileVersion(NamedTuple):
    inode: int
    size: int
    modified_ns: int


def get_file_version(path: Path) -> FileVersion | None:
    """None unless `path` is an accessible regular file. A rename keeps the version."""
    try:
        status = path.stat()
    except (OSError, ValueError):  # ValueError: a null byte in the path
        return None
    return FileVersion(status.st_ino, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def get_file_versions(paths: Iterable[Path]) -> dict[Path, FileVersion]:
    """The versions of those `paths` that are files."""
    return {path: version for path in paths if (version := get_file_version(path))}
