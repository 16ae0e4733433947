"""Saves a uniform random sample of the served states."""

import gzip
import io
import logging
import secrets
import threading
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from netgraph_deploy.errors import InputError
from netgraph_deploy.files.atomic_write import write_atomically
from netgraph_deploy.files.file_version import get_file_version
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.states import State
from netgraph_deploy.settings import LOGGER_NAME

WRITE_INTERVAL_SECONDS = 60.0
# Nodes plus edges: about 24 times a median state. It bounds the sample's memory.
MAX_RECORDED_STATE_SIZE = 16384
_logger = logging.getLogger(LOGGER_NAME)


class StateRecorder:
    """A reservoir sample that is written periodically inside its `with` block, and at the end."""

    def __init__(self, path: Path, max_states: int) -> None:
        self._path, self._max_states = path.absolute(), max_states
        self._states: list[State] = []
        self._seen_count = self._seen_count_at_write = 0
        self._rng, self._lock, self._stop = np.random.default_rng(), threading.Lock(), threading.Event()
        self._writer = threading.Thread(target=self._write_periodically, daemon=True)

    def __enter__(self) -> Self:
        """An empty file is reused unless a running server owns it: a killed server's lock ends with its process."""
        self._file_lock = FileLock(self._path.parent / f".{self._path.name}.lock", timeout=0)
        try:
            with suppress(FileExistsError):
                self._path.touch(exist_ok=False)
            self._require_empty_file()
            self._file_lock.acquire()
        except Timeout:
            raise InputError(f"--record: another server is recording to {self._path}; specify another file") from None
        except OSError as error:
            raise InputError(f"--record: cannot create {self._path} ({error.strerror})") from None
        self._writer.start()
        return self

    def _require_empty_file(self) -> None:
        self._version = get_file_version(self._path)
        if self._version is None or self._version.size:
            raise InputError(f"--record: {self._path} already exists; move it, or specify another file")

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._writer.join()
        try:
            if self._states:
                self._write_sample()
                _logger.info("Recorded %d of %d states in %s", len(self._states), self._seen_count, self._path)
            elif get_file_version(self._path) == self._version:
                self._path.unlink(missing_ok=True)
        finally:
            self._file_lock.release()
            with suppress(OSError):
                Path(self._file_lock.lock_file).unlink()

    def add_batch(self, batch: StateBatch) -> None:
        """Algorithm R: the nth state replaces a random entry with probability `max_states` / n."""
        candidates = (np.diff(batch.offsets + batch.edge_offsets) <= MAX_RECORDED_STATE_SIZE).nonzero()[0]
        with self._lock:
            ordinals = self._seen_count + np.arange(len(candidates))
            slots = np.where(ordinals < self._max_states, ordinals, self._rng.integers(ordinals + 1))
            is_sampled = slots < self._max_states
            for state_index, slot in zip(candidates[is_sampled].tolist(), slots[is_sampled].tolist(), strict=True):
                self._states[slot : slot + 1] = [batch.get_range(state_index, state_index + 1).arrays.copy()]
            self._seen_count += len(candidates)

    def _write_periodically(self) -> None:
        while not self._stop.wait(WRITE_INTERVAL_SECONDS):
            try:
                if self._seen_count > self._seen_count_at_write:
                    self._write_sample()
            except OSError as error:
                _logger.error("The recorded states were not saved: %s", error)

    def _write_sample(self) -> None:
        with self._lock:
            states, seen_count = self._states.copy(), self._seen_count
        content = io.BytesIO()
        with gzip.open(content, "wb", 1) if self._path.suffix == ".gz" else nullcontext(content) as stream:
            for state in states:
                arrays = {name: array.tolist() for name, array in state._asdict().items()}
                stream.write(msgspec.json.encode({"state": arrays}) + b"\n")
        if self._path.exists() and get_file_version(self._path) != self._version:
            changed, self._path = self._path, self._path.with_name(f"{secrets.token_hex(4)}-{self._path.name}")
            _logger.warning("--record: another program changed %s, so the states are saved in %s", changed, self._path)
        write_atomically(self._path, content.getvalue())
        self._version, self._seen_count_at_write = get_file_version(self._path), seen_count
