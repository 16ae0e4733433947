"""Reads states from DraftZero's `*.graph.h5` and MageZero's `*.hdf5` files."""

import logging
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.errors import InputError, StateError, add_error_context
from netgraph_deploy.reporting.control_characters import escape_control_characters
from netgraph_deploy.schema.batch_parser import parse_packed
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.decisions import HEADS, USE
from netgraph_deploy.schema.limits import MAX_EDGES, MAX_NODES, MAX_OPTIONS
from netgraph_deploy.schema.states import State, parse_state
from netgraph_deploy.settings import LOGGER_NAME
from netgraph_deploy.state_files.records import STANDARD_INPUT, StateChunk, StateRecord

type Array = NDArray[Any]
type StoredDecision = tuple[float, list[list[int]], list[bool]]
"""`graph_type`, the options, and whether each was played."""

# Each upstream's names for `indices`, `values`, `offsets` and `edge_offsets`.
_DRAFTZERO_NAMES = ("node_ids", "node_values", "node_ptr", "edge_ptr")
_MAGEZERO_NAMES = ("indices", "values", "offsets", "edge_offsets")
_EDGE_NAMES = State._fields[2:]
_GRAPH_TYPE_COLUMN = 3
_USE_VISITS_COLUMNS = slice(4, 6)  # no and yes
_MAX_CHUNK_SIZE = 1 << 20  # nodes and edges
_MAX_GROUPS = 1 << 25  # games or requests, whose offsets are read at once

_logger = logging.getLogger(LOGGER_NAME)


class _StateFile:
    """Validates each slice as it is read, because HDF5 truncates a slice past the end without an error."""

    def __init__(self, file: h5py.File, path: Path | None) -> None:
        self._file, self._path = file, path
        self._datasets: dict[str, h5py.Dataset] = {}  # an open dataset keeps its decompressed chunks
        self._is_draftzero = "node_ids" in file
        names = _DRAFTZERO_NAMES if self._is_draftzero else _MAGEZERO_NAMES
        *self._node_names, self._offsets_name, self._edge_offsets_name = names
        if "indices" in file and not any(name in file for name in _EDGE_NAMES):
            raise InputError("it contains the older flat features and no graphs, so NetGraph cannot score it")
        if missing := [name for name in (*names, *_EDGE_NAMES) if name not in file]:
            raise InputError(f"it is not a DraftZero or MageZero state file: it has no {', '.join(missing)}")
        # These are read first: a running writer may extend the other datasets at any time.
        self._group_offsets = {key: self._read_group_offsets(key) for key in ("game", "request")}
        stored_count = max(0, len(self._get_dataset(self._offsets_name)) - 1)
        game_offsets = self._group_offsets["game"]
        self.state_count = stored_count if game_offsets is None else int(game_offsets[-1])
        for key, offsets in self._group_offsets.items():
            if offsets is not None and not self.state_count <= offsets[-1] <= stored_count:
                raise InputError(f"{key}_offsets ends at {offsets[-1]:,}, but there are {stored_count:,} states")
        if unfinished_count := stored_count - self.state_count:
            _logger.warning(
                "%s: skipping %d states after the last complete game",
                escape_control_characters(path or STANDARD_INPUT),
                unfinished_count,
            )

    def _read_group_offsets(self, key: str) -> Array | None:
        """The first state of each game or request, and a closing entry."""
        name = f"{key}_offsets"
        if name not in self._file:
            return None
        group_count = len(self._get_dataset(name)) - 1
        if group_count > _MAX_GROUPS:
            raise InputError(f"{name} has {group_count:,} entries; the limit is {_MAX_GROUPS:,}")
        return self._read_offsets(name, 0, group_count, _MAX_GROUPS) if group_count >= 0 else np.zeros(1, np.int64)

    def _get_dataset(self, name: str) -> h5py.Dataset:
        if name not in self._datasets:
            dataset, dimension_count = self._file.get(name), 2 if name == "row" else 1
            if not isinstance(dataset, h5py.Dataset) or dataset.ndim != dimension_count:
                raise InputError(f"{name} must be a {dimension_count}-dimensional dataset")
            if dataset.dtype.kind not in "biuf":
                raise InputError(f"{name} must be numeric, but has the type {dataset.dtype}")
            self._datasets[name] = dataset
        return self._datasets[name]

    def _read(self, name: str, start: int, stop: int) -> Array:
        dataset = self._get_dataset(name)
        if stop > len(dataset):
            raise InputError(f"{name} has {len(dataset):,} entries, but the offsets require {stop:,}")
        return np.asarray(dataset[start:stop])

    def _read_offsets(self, name: str, start: int, stop: int, max_length: int) -> Array:
        """The bounds of the segments `start` to `stop`."""
        offsets = self._read(name, start, stop + 1)
        if offsets.dtype.kind not in "iu":
            raise InputError(f"{name} must contain integers, not {offsets.dtype}")
        offsets = offsets.astype(np.int64)
        lengths = np.diff(offsets)
        if offsets[0] < 0 or (start == 0 and offsets[0]) or (lengths < 0).any() or (lengths > max_length).any():
            raise InputError(f"{name} must start at 0 and ascend in steps of at most {max_length:,}")
        return offsets

    def _read_segments(self, name: str, offsets: Array) -> list[list[Any]]:
        return _split(self._read(name, offsets[0], offsets[-1]).tolist(), offsets)

    def _read_draftzero_decisions(self, start: int, stop: int) -> Iterator[StoredDecision]:
        graph_types = self._read("graph_type", start, stop).tolist()
        options: list[list[list[int]]] = [[]] * len(graph_types)
        played: list[list[int]] = [[]] * len(graph_types)
        if "row_opt_ptr" in self._file:
            offsets = self._read_offsets("row_opt_ptr", start, stop, MAX_OPTIONS)
            node_offsets = self._read_offsets("opt_ptr", offsets[0], offsets[-1], MAX_NODES)
            options = _split(self._read_segments("opt_node", node_offsets), offsets)
            if "opt_in_set" in self._file:
                played = self._read_segments("opt_in_set", offsets)
        for graph_type, state_options, flags in zip(graph_types, options, played, strict=True):
            yield graph_type, state_options, list(map(bool, flags))

    def _read_magezero_decisions(self, start: int, stop: int) -> Iterator[StoredDecision]:
        rows = self._read("row", start, stop)
        if rows.shape[1] <= _GRAPH_TYPE_COLUMN:
            raise InputError(f"row has {rows.shape[1]} columns, but graph_type is column {_GRAPH_TYPE_COLUMN}")
        nodes: list[list[int]] = [[]] * len(rows)
        visits: list[list[int]] = [[]] * len(rows)
        if "policy_offsets" in self._file:
            offsets = self._read_offsets("policy_offsets", start, stop, MAX_OPTIONS)
            nodes = self._read_segments("policy_node", offsets)
            if "policy_visits" in self._file:
                visits = self._read_segments("policy_visits", offsets)
        for row, state_nodes, option_visits in zip(rows.tolist(), nodes, visits, strict=True):
            graph_type = row[_GRAPH_TYPE_COLUMN]
            counts = row[_USE_VISITS_COLUMNS] if graph_type == USE else option_visits
            max_count = max(counts, default=0)
            yield graph_type, [[node] for node in state_nodes], [0 < count == max_count for count in counts]

    def _read_records(self, start: int, node_counts: list[int]) -> list[StateRecord]:
        stop = start + len(node_counts)
        records = [
            StateRecord(index, node_count=count, path=self._path) for index, count in enumerate(node_counts, start)
        ]
        for key, offsets in self._group_offsets.items():
            if offsets is not None:
                groups = offsets.searchsorted(np.arange(start, stop), "right") - 1
                for record, group_index in zip(records, groups.tolist(), strict=True):
                    record.fields[key] = group_index
        if ("graph_type" if self._is_draftzero else "row") in self._file:
            read = self._read_draftzero_decisions if self._is_draftzero else self._read_magezero_decisions
            for record, decision in zip(records, read(start, stop), strict=True):
                _set_decision(record, *decision)
        return records

    def read_chunk(self, start: int, max_states: int) -> StateChunk:
        stop = min(start + max_states, self.state_count)
        offsets = self._read_offsets(self._offsets_name, start, stop, MAX_NODES)
        edge_offsets = self._read_offsets(self._edge_offsets_name, start, stop, MAX_EDGES)
        sizes = (offsets - offsets[0] + edge_offsets - edge_offsets[0])[1:]
        count = int(sizes.searchsorted(_MAX_CHUNK_SIZE, "right"))
        offsets, edge_offsets = offsets[: count + 1], edge_offsets[: count + 1]
        is_last = start + count == self.state_count and self._group_offsets["game"] is None
        if is_last and offsets[-1] < len(self._get_dataset(self._node_names[0])):
            raise InputError(f"{self._offsets_name} has no closing entry equal to the length of {self._node_names[0]}")
        arrays = State(
            *(self._read(name, offsets[0], offsets[-1]) for name in self._node_names),
            *(self._read(name, edge_offsets[0], edge_offsets[-1]) for name in _EDGE_NAMES),
        )
        records = self._read_records(start, np.diff(offsets).tolist())
        batch = _validate_batch(StateBatch(*arrays, offsets - offsets[0], edge_offsets - edge_offsets[0]), records)
        return StateChunk(records, batch, (start + count) / self.state_count)


def _split[Item](items: list[Item], offsets: Array) -> list[list[Item]]:
    return [items[start:stop] for start, stop in pairwise((offsets - offsets[0]).tolist())]


def _set_decision(record: StateRecord, graph_type: float, options: list[list[int]], played: list[bool]) -> None:
    """A decision that has no head, or no option with a node, becomes a request for the value alone."""
    if graph_type == USE:
        record.fields |= {"graph_type": USE, "options": [[], []], "human_choice": played}
    elif graph_type in HEADS and any(options):
        record.unscored_options = [option_index for option_index, nodes in enumerate(options) if not nodes]
        record.fields |= {
            "graph_type": int(graph_type),
            "options": list(filter(None, options)),
            "human_choice": [is_played for is_played, nodes in zip(played, options, strict=False) if nodes],
        }
    else:
        record.fields |= {"graph_type": None, "kind": HEADS.get(graph_type)}  # type: ignore[call-overload]


def _validate_batch(stored: StateBatch, records: list[StateRecord]) -> StateBatch:
    """The valid states. The records of the others get their errors."""
    offsets = {"offsets": stored.offsets[:-1], "edge_offsets": stored.edge_offsets[:-1]}
    try:
        return parse_packed(stored.arrays._asdict() | offsets)
    except StateError:
        states = []
        for batch_index, record in enumerate(records):
            try:
                states.append(parse_state(stored.get_range(batch_index, batch_index + 1).arrays._asdict()))
            except StateError as error:
                record.error = str(error)
        return StateBatch.from_states(states)


def read_hdf5_chunks(content: Path | IO[bytes], path: Path | None, max_states: int) -> Iterator[StateChunk]:
    """`content` is `path` itself, or a copy of it."""
    name = path or STANDARD_INPUT
    try:
        # MageZero's writer holds the file's lock until its JVM exits, and flushes after each game.
        with h5py.File(content, "r", locking=False) as file, add_error_context(name):
            state_file, start = _StateFile(file, path), 0
            while start < state_file.state_count:
                chunk = state_file.read_chunk(start, max_states)
                start += len(chunk.records)
                yield chunk
    except (OSError, KeyError, RuntimeError) as error:  # h5py's types for corrupt data and metadata
        raise InputError(f"{name} is truncated, corrupt or still being written ({error})") from None
