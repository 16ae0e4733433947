"""Reads states from JSON lines."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path

from netgraph_deploy.errors import InputError, StateError
from netgraph_deploy.files.json_files import iterate_lines, parse_object
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.states import State, parse_state_record
from netgraph_deploy.state_files.records import STANDARD_INPUT, StateChunk, StateRecord

_MAX_CHUNK_BYTES = 4 << 20
_ARRAY_KEYS = {"state", "expected", *State._fields}


def _parse_line(record: StateRecord, text: bytes) -> list[State]:
    """Fill `record`. Returns its state, or none if it is invalid."""
    try:
        parsed = parse_object(text)
        record.fields = {key: value for key, value in parsed.items() if key not in _ARRAY_KEYS}
        state = parse_state_record(parsed)
    except (InputError, StateError) as error:
        record.error = str(error)
        return []
    record.node_count = len(state.indices)
    return [state]


def read_json_chunks(
    stream: io.BufferedReader, path: Path | None, max_states: int, get_progress: Callable[[], float | None]
) -> Iterator[StateChunk]:
    records: list[StateRecord] = []
    states: list[State] = []
    byte_count, stream_error = 0, None
    try:
        for index, (line_number, text) in enumerate(iterate_lines(stream, str(path or STANDARD_INPUT))):
            records.append(StateRecord(index, line_number, path=path))
            states += _parse_line(records[-1], text)
            byte_count += len(text)
            if len(records) == max_states or byte_count > _MAX_CHUNK_BYTES:
                yield StateChunk(records, StateBatch.from_states(states), get_progress())
                records, states, byte_count = [], [], 0
    except InputError as error:
        stream_error = error  # the lines before the corruption are still yielded
    if records:
        yield StateChunk(records, StateBatch.from_states(states), get_progress())
    if stream_error:
        raise stream_error
