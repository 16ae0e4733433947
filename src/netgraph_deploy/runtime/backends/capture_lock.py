"""Serializes, across the process, CUDA graph captures and the calls that would invalidate one."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from netgraph_deploy.runtime.locks import InterruptSafeLock

CAPTURE_LOCK = InterruptSafeLock()
"""Held during a capture, and by every call that synchronizes a whole device, as freeing its memory does."""


@contextmanager
def guard_capture() -> Iterator[None]:
    """Garbage collection is disabled too, because a finalizer on the capturing thread may free device memory."""
    with CAPTURE_LOCK:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if was_enabled:
                gc.enable()
