"""Goldens: states with the reference's outputs."""

import gzip
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.errors import InputError, add_error_context
from netgraph_deploy.files.json_files import read_json_lines
from netgraph_deploy.schema.decisions import DecisionQuery, parse_query
from netgraph_deploy.schema.parity_measures import NODE_HEADS
from netgraph_deploy.schema.states import State, parse_state_record


@dataclass(frozen=True)
class Golden:
    """A validated line of a goldens file."""

    state: State
    query: DecisionQuery
    expected: dict[str, NDArray[np.float64]]


def read_goldens(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The records of a JSON lines file, plain or gzipped."""
    return [record for _, record in read_json_lines(Path(path))]


def _parse_expected(expected: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> NDArray[np.float64]:
    try:
        numbers = np.array(expected[key], np.float64)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"expected.{key} is missing or not numeric") from None
    if numbers.shape != shape:
        raise InputError(f"expected.{key} has shape {numbers.shape}, not {shape}")
    if key in NODE_HEADS:
        return np.where(np.isnan(numbers), -np.inf, numbers)  # JSON's null stands for -inf
    if not np.isfinite(numbers).all():
        raise InputError(f"expected.{key} is not finite")
    return numbers


def parse_golden(record: Mapping[str, Any]) -> Golden:
    state = parse_state_record(record)
    expected = record.get("expected")
    if not isinstance(expected, Mapping):
        raise InputError("there is no `expected`, so it is a state and not a golden")
    query = parse_query(record.get("graph_type"), record.get("options"), len(state.indices))
    shapes = {"option_logits": (len(query.options),), "use": (2,), "value": (), "value_x": ()}
    shapes |= {head: state.indices.shape for head in NODE_HEADS if head in expected}
    return Golden(state, query, {key: _parse_expected(expected, key, shape) for key, shape in shapes.items()})


def load_goldens(path: Path, content: bytes | None = None) -> list[Golden]:
    """A whole file, validated. `content` is the file, if it has been read."""
    goldens = []
    for location, record in read_json_lines(path, content):
        with add_error_context(location):
            goldens.append(parse_golden(record))
    if not goldens:
        raise InputError(f"{path} contains no goldens")
    return goldens


def write_goldens(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Gzipped JSON lines with no timestamp, so that the same goldens give the same bytes."""
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 6, raw, mtime=0) as stream:
        for record in records:
            stream.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")
