"""Guards a scorer against use during `close`, and in a forked child."""

import ctypes
import os
import time
import weakref
from collections.abc import Callable

from netgraph_deploy.errors import InputError, NetGraphError, SetupError
from netgraph_deploy.runtime.machine import release_free_memory
from netgraph_deploy.runtime.scorer import Scorer

_CLOSE_POLL_SECONDS = 0.001
_instances: weakref.WeakSet["ScorerHandle"] = weakref.WeakSet()


class ScorerHandle:
    """Has no lock, so an interrupt cannot leave one held.

    A call registers before it reads `_unusable`, and `close` sets that before it reads the registrations, so at least
    one of them sees the other.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer: Scorer | None = scorer
        self._unusable: tuple[type[NetGraphError], str] | None = None
        self._running_calls: set[object] = set()
        _instances.add(self)

    def call_with_scorer[*Arguments, Result](
        self, function: Callable[[Scorer, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """`close` waits until `function` has returned."""
        token = object()
        try:
            self._running_calls.add(token)
            if self._unusable:
                raise self._unusable[0](self._unusable[1])
            assert self._scorer is not None
            return function(self._scorer, *arguments)
        finally:
            self._running_calls.discard(token)  # one call to C, which an interrupt cannot skip

    def close(self) -> None:
        """Wait for the running calls, then release the cache and the backend."""
        self._unusable = InputError, "this Evaluator is closed"
        awaited_calls = self._running_calls.copy()
        while not awaited_calls.isdisjoint(self._running_calls):
            time.sleep(_CLOSE_POLL_SECONDS)
        scorer, self._scorer = self._scorer, None
        if scorer:
            scorer.close()
            release_free_memory()

    def recover_after_fork(self) -> None:
        """The child has none of the parent's other threads, but has the locks that they held."""
        was_running, self._running_calls = bool(self._running_calls), set()
        if self._scorer is None or (self._scorer.backend.capabilities.is_fork_safe and not was_running):
            return
        # Its destructor would wait for threads that do not exist here, so it is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._scorer))
        self._scorer = None
        self._unusable = (
            SetupError,
            "this Evaluator was created before fork, which only an idle one on the cpu backend with threads=1 "
            "survives; create it in the child process, or use the spawn start method",
        )


def _recover_all_after_fork() -> None:
    for handle in list(_instances):
        handle.recover_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recover_all_after_fork)
