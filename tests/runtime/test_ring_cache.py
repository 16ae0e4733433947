import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph_deploy.runtime.backends.cpu.cache import HostRing


def store(ring, keys):
    ring.store_entries(np.array(keys, np.int64), np.array(keys, np.float32)[:, None])


def open_window(ring):
    feed = {}
    return ring.acquire_read_window(feed), feed


def read_window(ring, feed):
    slots = np.arange(*feed["cache_window"]) % ring.capacity
    assert ring.entries[slots + 1, 0].tolist() == feed["cache_keys"][slots].tolist()
    return feed["cache_keys"][slots].tolist()


def test_stores_stop_at_an_open_window_and_resume_after_it():
    ring = HostRing("cache", 8, 1, 1)
    store(ring, [1, 2, 3, 4, 5, 6])
    window, feed = open_window(ring)
    store(ring, [7, 8, 9, 10, 11])
    assert read_window(ring, feed) == [1, 2, 3, 4, 5, 6]
    ring.release_read_window(window)
    store(ring, [12, 13])
    assert read_window(ring, open_window(ring)[1]) == [5, 6, 7, 8, 12, 13]


@given(st.integers(1, 9), st.lists(st.sampled_from(["open", "release", "reset", 1, 2, 5, 20]), max_size=30))
def test_no_operation_changes_an_open_window(capacity, operations):
    ring, windows = HostRing("cache", capacity, 1, 1), []
    for step, operation in enumerate(operations, 1):
        if operation == "open":
            window, feed = open_window(ring)
            windows.append((window, feed, read_window(ring, feed)))
        elif operation == "reset":
            ring.reset()
        elif operation != "release":
            store(ring, range(100 * step, 100 * step + operation))
        elif windows:
            ring.release_read_window(windows.pop(step % len(windows))[0])
        assert all(read_window(ring, feed) == expected for _, feed, expected in windows)
        assert ring.entries[0, 0] == 0


def test_rings_that_share_their_open_feeds_are_released_together():
    open_feeds, feed = {}, {}
    first, second = (HostRing(prefix, 2, 1, 1, open_feeds) for prefix in ("cache", "result"))
    for ring in (first, second):
        store(ring, [1, 2])  # the second stores while the feed has only the first's window
        ring.acquire_read_window(feed)
        store(ring, [3])
    assert feed["cache_keys"].tolist() == feed["result_keys"].tolist() == [1, 2]
    del open_feeds[id(feed)]
    for ring in (first, second):
        store(ring, [3])
    assert feed["cache_keys"].tolist() == feed["result_keys"].tolist() == [3, 2]


def test_an_interrupted_store_leaves_no_key_for_its_rows():
    def interrupt(*_):
        raise KeyboardInterrupt

    ring = HostRing("cache", 2, 1, 1)
    store(ring, [1, 2])
    with pytest.raises(KeyboardInterrupt):
        ring.store(np.array([3]), interrupt)
    assert open_window(ring)[1]["cache_keys"].tolist() == [0, 2]
