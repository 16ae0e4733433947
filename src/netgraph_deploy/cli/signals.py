"""Makes SIGTERM and SIGHUP unwind the stack, as Ctrl-C does, so that temporary files are deleted."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class TerminationInterrupt(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def _raise_interrupt(signal_number: int, _: object) -> None:
    # `timeout` signals both its child and the process group, and the second signal must not stop the cleanup.
    if not isinstance(sys.exception(), TerminationInterrupt):
        raise TerminationInterrupt(signal_number)


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """A signal that is ignored, as under `nohup`, or that has a handler is left unchanged."""
    with ExitStack() as restore:
        for signal_number in _TERMINATION_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(signal_number) == signal.SIG_DFL:
                restore.callback(signal.signal, signal_number, signal.signal(signal_number, _raise_interrupt))
        yield
