"""The CPU backend's caches, with their rows in host memory."""

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.runtime.ring_cache import OpenFeeds, RingCache
from netgraph_deploy.schema.arrays import FloatArray
from netgraph_deploy.schema.graph_constants import RESULT_WIDTH
from netgraph_deploy.schema.limits import SUBTREE_ENTRIES_PER_RESULT_ENTRY
from netgraph_deploy.schema.metadata import ModelInfo


class HostRing(RingCache):
    def __init__(
        self, input_prefix: str, capacity: int, rows_per_entry: int, row_width: int, open_feeds: OpenFeeds | None = None
    ) -> None:
        super().__init__(input_prefix, capacity, open_feeds)
        self.entries = np.zeros((capacity + 1, rows_per_entry * row_width), np.float32)
        self.rows_input = {f"{input_prefix}_rows": self.entries.reshape(-1, row_width)}
        self._inputs |= self.rows_input

    def store_entries(self, keys: NDArray[np.int64], new_entries: FloatArray) -> None:
        def copy_rows(slot: int, first: int, count: int) -> None:
            self.entries[slot + 1 : slot + 1 + count] = new_entries[first : first + count]

        if len(keys):
            self.store(keys, copy_rows)


class HostCache:
    """The subtree ring and, from format version 2, the result ring."""

    def __init__(self, info: ModelInfo, entry_count: int) -> None:
        self.open_feeds: OpenFeeds = {}
        self.rings = [HostRing("cache", entry_count, info.cache_parts, info.architecture.d_model, self.open_feeds)]
        if info.result_tokens:
            result_count = max(1, entry_count // SUBTREE_ENTRIES_PER_RESULT_ENTRY)
            self.rings.append(HostRing("result", result_count, info.result_tokens, RESULT_WIDTH, self.open_feeds))

    def reset(self) -> None:
        for ring in self.rings:
            ring.reset()
