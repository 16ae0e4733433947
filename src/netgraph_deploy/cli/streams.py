"""Standard output and error, made safe for a reader that exits early and for users' text."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from netgraph_deploy.reporting.control_characters import escape_lines

_CLOSED_PIPE_ERRORS = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)


class _GuardedStream:
    """Discards text once its reader has exited, so that the command continues to its own exit status."""

    def __init__(self, stream: TextIO, *, escapes_text: bool) -> None:
        self._stream, self._escapes_text = stream, escapes_text

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _discard_after_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python flushes the stream again at exit, and a failure there would change the status to 120.
            with open(os.devnull, "wb") as null_device:  # noqa: PTH123
                os.dup2(null_device.fileno(), self._stream.fileno())
            if error.errno not in _CLOSED_PIPE_ERRORS:
                raise

    def write(self, text: str) -> int:
        with self._discard_after_error():
            # typer writes bytes to detect a binary stream, which must fail.
            self._stream.write(escape_lines(text) if self._escapes_text and isinstance(text, str) else text)
        return len(text)

    def flush(self) -> None:
        with self._discard_after_error():
            self._stream.flush()


@contextmanager
def guard_standard_streams() -> Iterator[None]:
    """Control characters are escaped on standard output. Standard error keeps them, for progress bars."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the console may not be UTF-8
    # A stream is None if the process started without it.
    output = cast(TextIO, _GuardedStream(sys.stdout or io.StringIO(), escapes_text=True))
    errors = cast(TextIO, _GuardedStream(sys.stderr or io.StringIO(), escapes_text=False))
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            yield
        finally:
            with suppress(OSError):  # the command has failed already, or it would have flushed
                output.flush()


def print_message(text: object) -> None:
    """Print to standard error, with control characters escaped."""
    print(escape_lines(text), file=sys.stderr)
