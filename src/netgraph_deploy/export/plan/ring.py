"""The lookup of keys in a host's ring cache. docs/bundle.md describes the layout."""

import numpy as np

from netgraph_deploy.onnx_builder import FLOAT, INT64, Builder, Value


class RingInputs:
    def __init__(self, builder: Builder, prefix: str, rows_per_entry: int, row_width: int) -> None:
        self._builder, self._rows_per_entry = builder, rows_per_entry
        self._index = builder.add_input(f"{prefix}_index", INT64, [f"{prefix}_index_size"], np.zeros(1, np.int64))
        self._keys = builder.add_input(f"{prefix}_keys", INT64, [f"{prefix}_capacity"], np.zeros(1, np.int64))
        self._window = builder.add_input(f"{prefix}_window", INT64, [2], np.zeros(2, np.int64))
        no_rows = np.zeros((rows_per_entry, row_width), np.float32)
        self.rows = builder.add_input(f"{prefix}_rows", FLOAT, [f"{prefix}_size", row_width], no_rows)

    def look_up(self, keys: Value) -> Value:
        """Per key: its entry's first row, or 0 (the entry of zeros) for a miss."""
        builder = self._builder
        sequence_number = self._index.take(keys % builder.Shape(self._index))
        slot, (first, end) = sequence_number % builder.Shape(self._keys), builder.split(self._window, 2)
        is_readable = builder.And(builder.GreaterOrEqual(sequence_number, first), builder.Less(sequence_number, end))
        is_hit = builder.And(is_readable, builder.Equal(self._keys.take(slot), keys))
        return (slot + 1) * self._rows_per_entry * is_hit.cast(INT64)
