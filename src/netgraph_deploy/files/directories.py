"""Replaces several files of a directory as one transaction.

The directory itself is never replaced, so it may be a mount point, and its other files keep their inodes, modes
and open handles. New files are written to STAGING. Renaming that to PENDING commits them; they are then moved into
the directory one by one. A reader that prefers PENDING's files therefore sees a complete set at every step.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOCK_FILE, STAGING, PENDING = ".netgraph-lock", ".netgraph-staging", ".netgraph-pending"


def resolve_file(directory: Path, name: str) -> Path:
    """The committed version of a file."""
    pending = directory / PENDING / name
    return pending if pending.exists() else directory / name


def _apply_pending(directory: Path) -> None:
    if (directory / PENDING).is_dir():
        for path in sorted((directory / PENDING).iterdir()):
            path.replace(directory / path.name)
        (directory / PENDING).rmdir()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other writers, and finish or discard the transaction of one that was killed."""
    from filelock import FileLock

    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / LOCK_FILE):
        _apply_pending(directory)
        shutil.rmtree(directory / STAGING, ignore_errors=True)
        yield


def copy_permissions(source: Path, target: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        with suppress(PermissionError):  # only root may change the owner
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)
    with suppress(PermissionError):  # some mounted file systems have no modes
        shutil.copymode(source, target)


@contextmanager
def replace_files(directory: Path, permissions_from: str | None = None) -> Iterator[Path]:
    """An empty directory whose files replace those of `directory` if the block succeeds. Requires the lock.

    A file keeps its predecessor's permissions. One that has none gets those of the file `permissions_from`.
    """
    staging = directory / STAGING
    staging.mkdir(mode=0o700)
    try:
        yield staging
        for path in staging.iterdir():
            with path.open("r+b") as stream:  # Windows syncs only files that are open for writing
                os.fsync(stream.fileno())
            for name in filter(None, (path.name, permissions_from)):
                if (directory / name).exists():
                    copy_permissions(directory / name, path)
                    break
        copy_permissions(directory, staging)
        staging.rename(directory / PENDING)
        _apply_pending(directory)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
