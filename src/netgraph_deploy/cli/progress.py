"""A progress bar on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from netgraph_deploy.reporting.control_characters import escape_control_characters
from netgraph_deploy.state_files.records import ReportProgress, ignore_progress


@contextmanager
def show_progress(
    without_terminal: ReportProgress = ignore_progress, *, is_enabled: bool = True
) -> Iterator[ReportProgress]:
    if not (is_enabled and sys.stderr.isatty()):
        yield without_terminal
        return
    from rich.console import Console
    from rich.markup import escape as escape_markup
    from rich.progress import Progress

    # A refreshing thread would take time from the calls that a command measures.
    with Progress(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=None)

        def update(description: str, share: float | None) -> None:
            total = None if share is None else 1
            text = escape_markup(escape_control_characters(description))
            progress.update(task, description=text, completed=share, total=total, refresh=True)

        yield update
