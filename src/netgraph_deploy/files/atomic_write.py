"""Replaces one file, so that a reader, a crash or a full disk leaves either the old content or the new."""

import os
import secrets
from pathlib import Path

from netgraph_deploy.files.directories import copy_permissions


def write_atomically(path: Path, data: bytes) -> None:
    """An existing file keeps its permissions, and a symbolic link keeps its target. The directory must exist."""
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        path.write_bytes(data)
        return
    target = path.resolve()
    temporary = target.with_name(f".netgraph-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as stream:
            if target.exists():
                copy_permissions(target, temporary)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # the temporary name means nothing to a user
    finally:
        temporary.unlink(missing_ok=True)
