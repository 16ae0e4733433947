"""A ring of entries that the graph reads in place and the host appends to.

Entries get sequence numbers as they are written, and entry n lies in slot n % capacity. `index[key % size]` is
the number of the entry that may contain a key, and `keys[slot]` confirms it. A call may read only the numbers in its
window, and no write touches a window that is in use, so calls run in parallel with no lock held and never see a
partly written row.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.runtime.locks import InterruptSafeLock
from netgraph_deploy.schema.arrays import Feed
from netgraph_deploy.schema.limits import CACHE_INDEX_SLOTS_PER_ENTRY

type CopyRows = Callable[[int, int, int], None]
"""Copies new entries into the ring: (first slot, first new entry, count). Slot s is entry s + 1 of the rows."""
type OpenFeeds = dict[int, Feed]
"""The inputs of the running calls, which contain their windows, by `id`."""


class RingCache:
    """The keys and the windows. The rows are the backend's, in host or device memory."""

    def __init__(self, input_prefix: str, capacity: int, open_feeds: OpenFeeds | None = None) -> None:
        """Removing a feed from `open_feeds` releases its windows in every ring that shares the dictionary."""
        self.capacity = capacity
        self._keys = np.zeros(capacity, np.int64)
        # Untouched zero pages take no memory. A spurious entry 0 is harmless, since `keys` confirms each hit.
        self._index = np.zeros(capacity * CACHE_INDEX_SLOTS_PER_ENTRY, np.int64)
        self._inputs: Feed = {f"{input_prefix}_index": self._index, f"{input_prefix}_keys": self._keys}
        self._views = self._keys.data, self._index.data
        self._window_input = f"{input_prefix}_window"
        # The oldest quarter is excluded from new windows, so that it can be overwritten while calls run.
        self._window_size = capacity - capacity // 4
        self._oldest = self._written_count = 0
        self._open_feeds = {} if open_feeds is None else open_feeds
        self._lock = InterruptSafeLock()

    def acquire_read_window(self, feed: Feed) -> int:
        """Add the cache's inputs to `feed`. Pass the result to `release_read_window` after the call."""
        feed |= self._inputs
        with self._lock:
            first = max(self._oldest, self._written_count - self._window_size)
            feed[self._window_input] = np.array((first, self._written_count), np.int64)
            self._open_feeds[feed_id := id(feed)] = feed
        return feed_id

    def release_read_window(self, feed_id: int) -> None:
        self._open_feeds.pop(feed_id, None)

    def store(self, keys: NDArray[np.int64], copy_rows: CopyRows) -> None:
        """Append as many of the new entries as there are free slots."""
        with self._lock:
            self._append_entries(keys, copy_rows)

    def _append_entries(self, keys: NDArray[np.int64], copy_rows: CopyRows) -> None:
        first_in_use = self._written_count
        for feed in self._open_feeds.copy().values():  # a release takes no lock
            if self._window_input in feed:
                first_in_use = min(first_in_use, feed[self._window_input].item(0))
        free_slot_count = first_in_use + self.capacity - self._written_count
        count, copied_count = min(len(keys), free_slot_count, self._window_size), 0
        # For a call's few keys, a loop over memory views is faster than NumPy's indexing.
        new_keys, (slot_keys, index) = keys.tolist(), self._views
        while copied_count < count:
            slot = self._written_count % self.capacity
            length = min(count - copied_count, self.capacity - slot)
            # Cleared first: if the copy is interrupted, the slots' old keys must not match new rows.
            self._keys[slot : slot + length] = 0
            first, self._written_count = self._written_count, self._written_count + length
            copy_rows(slot, copied_count, length)
            for number, key in enumerate(new_keys[copied_count : copied_count + length], first):
                slot_keys[number % self.capacity], index[key % len(index)] = key, number
            copied_count += length

    def reset(self) -> None:
        """Exclude every entry from later windows."""
        with self._lock:
            self._oldest = self._written_count
