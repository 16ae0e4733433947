"""Keeps KeyboardInterrupt from leaving a lock held.

CPython runs a signal handler at the start of a Python function, at a loop's back edge, and after a call to C. So a
cleanup that must always run is one call to C, first in its `finally` block, and never a Python `__exit__`. A loop
with a conditional back edge belongs in a function of its own: the compiler can omit that edge from the handler's range.
"""

import _thread
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue


class InterruptSafeLock(_thread.RLock):  # type: ignore[misc]  # final only in the stubs
    """For `with` blocks. Python 3.14 can raise between a built-in lock's `__enter__` and the block."""

    def __enter__(self) -> None:  # type: ignore[override]
        try:
            self.acquire()
        except BaseException:
            with suppress(RuntimeError):  # interrupted while waiting, so not acquired
                self.release()
            raise


def call_uninterrupted[Result](function: Callable[[], Result]) -> Result:
    """For code that uses other libraries' locks. Signal handlers run on the main thread, so that thread only waits."""
    if threading.current_thread() is not threading.main_thread():
        return function()
    outcomes: SimpleQueue[tuple[Result] | BaseException] = SimpleQueue()

    def run() -> None:
        try:
            outcomes.put((function(),))
        except BaseException as error:
            outcomes.put(error)

    _thread.start_new_thread(run, ())
    if isinstance(outcome := outcomes.get(), BaseException):
        raise outcome
    return outcome[0]
