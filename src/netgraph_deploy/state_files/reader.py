"""Selects the reader for each state file."""

import io
import logging
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py

from netgraph_deploy.errors import InputError
from netgraph_deploy.files.compression import decompress_stream
from netgraph_deploy.files.json_files import HDF5_MAGIC
from netgraph_deploy.reporting.control_characters import escape_control_characters
from netgraph_deploy.settings import LOGGER_NAME
from netgraph_deploy.state_files.discovery import StatePaths, describe_paths, find_state_files
from netgraph_deploy.state_files.hdf5 import read_hdf5_chunks
from netgraph_deploy.state_files.json_lines import read_json_chunks
from netgraph_deploy.state_files.records import STANDARD_INPUT, StateChunk

CHUNK_STATES = 256

_logger = logging.getLogger(LOGGER_NAME)


def _read_hdf5_stream(stream: io.BufferedReader, path: Path | None) -> Iterator[StateChunk]:
    """HDF5 needs random access, which gzip and pipes lack."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        yield from read_hdf5_chunks(copy, path, CHUNK_STATES)


def read_stream_chunks(
    stream: io.BufferedReader, path: Path | None, *, is_interactive: bool = False
) -> Iterator[StateChunk]:
    """Chunks that include invalid records. With `is_interactive`, each line of a pipe is a chunk."""
    status = os.fstat(stream.fileno())
    is_file = stat.S_ISREG(status.st_mode)
    if path and is_file and h5py.is_hdf5(path):
        return read_hdf5_chunks(path, path, CHUNK_STATES)
    content = decompress_stream(stream, str(path or STANDARD_INPUT))
    if content.peek(len(HDF5_MAGIC)).startswith(HDF5_MAGIC):
        return _read_hdf5_stream(content, path)
    return read_json_chunks(
        content,
        path,
        1 if is_interactive and not is_file else CHUNK_STATES,
        lambda: stream.tell() / max(status.st_size, 1) if is_file else None,
    )


def read_file_chunks(files: list[Path], *, is_interactive: bool = False) -> Iterator[StateChunk]:
    """`read_stream_chunks` for each file in turn, with the progress through all. No chunk spans two files."""
    sizes = [file.stat().st_size for file in files]
    completed_size, total_size = 0, max(sum(sizes), 1)
    for file, size in zip(files, sizes, strict=True):
        is_empty = True
        with file.open("rb") as stream:
            for records, batch, share in read_stream_chunks(stream, file, is_interactive=is_interactive):
                is_empty = False
                yield StateChunk(
                    records, batch, None if share is None else (completed_size + share * size) / total_size
                )
        if is_empty and len(files) > 1:  # MageZero creates a file before its first game ends
            _logger.warning("%s contains no states", escape_control_characters(file))
        completed_size += size


def read_state_chunks(paths: StatePaths, limit: int | None = None) -> Iterator[StateChunk]:
    """The first `limit` states of some files and directories. An invalid state is an error, and so is none at all."""
    state_count = 0
    for records, batch, progress in read_file_chunks(find_state_files(paths)):
        records = records[: None if limit is None else limit - state_count]
        for record in records:
            if record.error:
                raise InputError(f"{record.full_location}: {record.error}")
        state_count += len(records)
        yield StateChunk(records, batch.get_range(0, len(records)), progress)
        if state_count == limit:
            break
    if not state_count:
        raise InputError(f"{describe_paths(paths)} contains no states")
