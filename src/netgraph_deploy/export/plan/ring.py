"""The lookup of keys in a host's ring cache. docs/bundle.md describes the layout."""

from typing import NamedTuple

import numpy as np

from netgraph_deploy.onnx_builder import FLOAT, INT64, Builder, Value


class Candidates(NamedTuple):
    """Per key: the entry that the index names, which may lie outside the window."""

    sequence_number: Value
    slot: Value
    has_key: Value


class RingInputs:
    def __init__(self, builder: Builder, prefix: str, rows_per_entry: int, row_width: int) -> None:
        self._builder, self._rows_per_entry = builder, rows_per_entry
        self._index = builder.add_input(f"{prefix}_index", INT64, [f"{prefix}_index_size"], np.zeros(1, np.int64))
        self._keys = builder.add_input(f"{prefix}_keys", INT64, [f"{prefix}_capacity"], np.zeros(1, np.int64))
        self._window = builder.add_input(f"{prefix}_window", INT64, [2], np.zeros(2, np.int64))
        no_rows = np.zeros((rows_per_entry, row_width), np.float32)
        self.rows = builder.add_input(f"{prefix}_rows", FLOAT, [f"{prefix}_size", row_width], no_rows)

    def find_candidates(self, keys: Value) -> Candidates:
        sequence_number = self._index.take(keys % self._builder.Shape(self._index))
        slot = sequence_number % self._builder.Shape(self._keys)
        return Candidates(sequence_number, slot, self._builder.Equal(self._keys.take(slot), keys))

    def confirm_candidates(self, candidates: Candidates) -> tuple[Value, Value]:
        """Per key: its entry's first row, or 0 (the entry of zeros) for a miss; and 1 for a hit, or 0."""
        builder, (number, slot, has_key), (first, end) = self._builder, candidates, self._builder.split(self._window, 2)
        is_readable = builder.And(builder.GreaterOrEqual(number, first), builder.Less(number, end))
        is_hit = builder.And(is_readable, has_key).cast(INT64)
        return (slot + 1) * self._rows_per_entry * is_hit, is_hit
