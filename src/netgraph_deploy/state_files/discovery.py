"""Expands the user's files and directories into a list of state files."""

from collections.abc import Sequence
from pathlib import Path

from netgraph_deploy.errors import InputError
from netgraph_deploy.files.paths import require_file

type StatePaths = Path | Sequence[Path]
"""Files and directories."""

_SUFFIXES = tuple(suffix + gzip for suffix in (".hdf5", ".h5", ".jsonl") for gzip in ("", ".gz"))


def _raise_error(error: OSError) -> None:
    raise error


def _list_directory(root: Path) -> list[Path]:
    """Hidden entries are skipped: macOS and Jupyter keep files with the same suffixes there."""
    files, visited = [], set()
    for directory, subdirectories, names in root.walk(on_error=_raise_error, follow_symlinks=True):
        visited.add(directory.resolve())
        subdirectories[:] = sorted(
            name for name in subdirectories if name[0] != "." and (directory / name).resolve() not in visited
        )
        files += [directory / name for name in sorted(names) if name[0] != "." and name.lower().endswith(_SUFFIXES)]
    if not files:
        raise InputError(f"{root} contains no state files ({', '.join('*' + suffix for suffix in _SUFFIXES)})")
    return files


def _to_sequence(paths: StatePaths) -> Sequence[Path]:
    return [paths] if isinstance(paths, Path) else paths


def find_state_files(paths: StatePaths) -> list[Path]:
    """Each file once, in the order of `paths`. A directory is searched recursively, in name order."""
    files: dict[Path, Path] = {}
    for path in _to_sequence(paths):
        for file in _list_directory(path) if path.is_dir() else [path]:
            files.setdefault(require_file(file).resolve(), file)
    if not files:
        raise InputError("the list of state files is empty")
    return list(files.values())


def describe_paths(paths: StatePaths) -> str:
    """For messages: the first path, and the number of others."""
    first, *others = _to_sequence(paths)
    return f"{first} (and {len(others):,} more)" if others else str(first)
