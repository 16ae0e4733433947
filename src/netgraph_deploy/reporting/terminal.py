"""Tables for a terminal."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from netgraph_deploy.reporting.control_characters import escape_control_characters

_UNLIMITED_WIDTH = 10_000  # a number must never be wrapped or truncated


def _create_cell(text: str) -> Text:
    return Text(escape_control_characters(text))


def format_terminal_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Plain text, with the columns after the first `text_columns` right-aligned. Cells stay literal text."""
    table = Table(box=None, pad_edge=False)
    for column, title in enumerate(header):
        table.add_column(_create_cell(title), justify="left" if column < text_columns else "right")
    for row in rows:
        table.add_row(*map(_create_cell, row))
    output = io.StringIO()
    Console(file=output, width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
