"""Installs an export's files in a directory, leaving the user's own files untouched."""

import logging
import os
import shutil
from pathlib import Path

from netgraph_deploy.bundle.reader import (
    ENGINE_FILE,
    ENGINE_METADATA_FILE,
    GENERATED_README_FILE,
    MODEL_FILE,
    README_FILE,
    is_bundle,
)
from netgraph_deploy.errors import InputError
from netgraph_deploy.files.cache_directory import ENTRY_MARKER
from netgraph_deploy.files.checksums import CHECKSUMS_FILE, read_checksums, verify_checksum, write_checksums
from netgraph_deploy.files.directories import LOCK_FILE, STAGING, replace_files
from netgraph_deploy.settings import LOGGER_NAME

# A directory with only these counts as empty. A new volume has lost+found.
_IGNORED_ENTRIES = {LOCK_FILE, STAGING, ENTRY_MARKER, "lost+found"}

_logger = logging.getLogger(LOGGER_NAME)


def require_replaceable(directory: Path) -> None:
    """Reject an output directory that is read-only, or neither empty nor a bundle."""
    if directory.exists():
        is_empty = directory.is_dir() and all(path.name in _IGNORED_ENTRIES for path in directory.iterdir())
        if not is_empty and not is_bundle(directory):
            raise InputError(f"{directory} exists and is not a bundle, so it is left unchanged; choose another output")
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    if not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not writable; choose another output")


def _is_unedited(path: Path) -> bool:
    """Whether a file is exactly as an export wrote it."""
    try:
        checksums = read_checksums(path.with_name(CHECKSUMS_FILE))
        return path.name in checksums and bool(verify_checksum(path, checksums, hint=""))
    except (InputError, OSError):
        return False


def _choose_readme_name(directory: Path) -> str | None:
    for name in (README_FILE, GENERATED_README_FILE):
        if not os.path.lexists(directory / name) or _is_unedited(directory / name):
            return name
        _logger.warning("%s was edited, so it is kept; it may describe the previous export", directory / name)
    return None


def install_bundle(exported: Path, directory: Path) -> None:
    """Copy the files in `exported` to `directory`, which the caller has locked, as one transaction."""
    readme_name = _choose_readme_name(directory)
    optional_files = (ENGINE_FILE, ENGINE_METADATA_FILE, GENERATED_README_FILE)
    obsolete = {name for name in optional_files if _is_unedited(directory / name)}
    # An engine contains the weights, so it must be as private as the model.
    with replace_files(directory, permissions_from=MODEL_FILE) as staging:
        for path in exported.iterdir():
            if name := readme_name if path.name == README_FILE else path.name:
                shutil.copyfile(path, staging / name)
        names = {path.name for path in staging.iterdir()}
        write_checksums(staging, names)
    for name in obsolete - names:
        (directory / name).unlink()
