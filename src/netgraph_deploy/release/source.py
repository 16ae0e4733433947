"""Determines which type of source a location names."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from netgraph_deploy.errors import InputError, NotFoundError
from netgraph_deploy.files.checksums import hash_file
from netgraph_deploy.release.checkpoint import CHECKPOINT_SUFFIXES, read_checkpoint
from netgraph_deploy.release.directory import CONFIG_FILE, WEIGHTS_FILE, hash_release_directory, read_release_directory
from netgraph_deploy.release.hub import (
    HUB_SCHEME,
    REPOSITORY_PATTERN,
    download_checkpoint,
    download_release,
    parse_hub_url,
)
from netgraph_deploy.release.release import Release
from netgraph_deploy.release.sample import SAMPLE_DIRECTORIES
from netgraph_deploy.settings import DEFAULT_SOURCE

type Location = str | os.PathLike[str]
type Hashes = dict[str, str]

CHECKPOINT_FILES = ("model.pt.gz", "model.pt")
"""What a MageZero model directory contains, in order of preference."""
_HUB_ID = re.compile(rf"{REPOSITORY_PATTERN}@(\S+)", re.ASCII)
_SOURCE_TYPES = (
    "a release directory, a checkpoint (.pt or .pt.gz) or its directory, a Hub repository (hf://owner/name), "
    "`sample` or `sample-entity`"
)


class Source:
    """Verified files, which are parsed only on demand."""

    def __init__(self, path: Path, verify: Callable[[Path], Hashes], reader: Callable[[Path, Hashes], Release]) -> None:
        self._path, self._verify, self._reader = path, verify, reader
        self.hashes = verify(path)

    def read(self) -> Release:
        release = self._reader(self._path, self.hashes)
        # A trainer may have overwritten the file meanwhile, and new weights must not get the old hash.
        if self._verify(self._path) != self.hashes:
            raise InputError(f"{self._path} changed while it was being read; try again")
        return release


def _is_release_directory(path: Path) -> bool:
    return any((path / name).exists() for name in (CONFIG_FILE, WEIGHTS_FILE))


def _is_hub_id(location: str) -> bool:
    """Whether a location without the scheme names a repository. `runs/best` and `runs/epoch@3.pt` are paths."""
    match = _HUB_ID.fullmatch(location)
    if match and "/" not in match[1]:
        return not location.endswith((*CHECKPOINT_SUFFIXES, ".onnx"))
    return bool(match) or location == DEFAULT_SOURCE


def resolve_location(location: Location) -> Path | str:
    """An absolute path, or an `hf://` URL. Resolving the result again returns it unchanged.

    Code that opens a location repeatedly must resolve it once, or a deleted directory could become a Hub id.
    Only a string can be `sample` or a Hub id, and a local directory of that name takes precedence.
    """
    if isinstance(location, str) and location.startswith(HUB_SCHEME):
        return location
    path = Path(os.path.expanduser(location))  # noqa: PTH111 (Path.expanduser raises without a home directory)
    is_sample_name = isinstance(location, str) and location in SAMPLE_DIRECTORIES
    if is_sample_name and not _is_release_directory(path) and not (path / "model.onnx").exists():
        return SAMPLE_DIRECTORIES[str(location)]
    if isinstance(location, str) and _is_hub_id(location) and not os.path.lexists(path):
        return HUB_SCHEME + location
    return path.absolute()


def _open_checkpoint(path: Path) -> Source:
    return Source(path, lambda path: {"checkpoint": hash_file(path)}, read_checkpoint)


def find_source(location: Location) -> Source:
    resolved = resolve_location(location)
    if isinstance(resolved, str):
        hub_location = parse_hub_url(resolved)
        if hub_location.checkpoint:
            return _open_checkpoint(download_checkpoint(hub_location))
        directory, pinned = download_release(hub_location)
        try:
            return Source(directory, partial(hash_release_directory, pinned=pinned), read_release_directory)
        except InputError as error:
            raise InputError(f"{error}, after you delete the cached repository {directory.parents[1]}") from None
    # A trainer may write its own config.json beside a checkpoint, so only the weights identify a release here.
    for name in () if (resolved / WEIGHTS_FILE).exists() else CHECKPOINT_FILES:
        if (resolved / name).exists():
            return _open_checkpoint(resolved / name)
    if _is_release_directory(resolved):
        return Source(resolved, hash_release_directory, read_release_directory)
    if resolved.is_dir():
        raise InputError(
            f"{resolved} has no {CONFIG_FILE}, {WEIGHTS_FILE} or {CHECKPOINT_FILES[0]}; a source is {_SOURCE_TYPES}"
        )
    if resolved.name.endswith(CHECKPOINT_SUFFIXES):
        return _open_checkpoint(resolved)
    if resolved.exists():
        raise InputError(f"{resolved} is not {_SOURCE_TYPES}")
    raise NotFoundError(f"{resolved} does not exist; specify a bundle, {_SOURCE_TYPES}")
