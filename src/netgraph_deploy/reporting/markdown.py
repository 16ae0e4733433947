"""Markdown output that escapes untrusted text."""

import re
from collections.abc import Iterable, Sequence

from netgraph_deploy.reporting.control_characters import escape_control_characters


def escape_markdown(text: object) -> str:
    """Text on one line that renders as itself."""
    line = escape_control_characters(" ".join(str(text).split()))
    return re.sub(r"([\\`*_\[\]<>|&#!~$@]|:(?! ))", r"\\\1", line)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """A table whose columns after the first few are right-aligned."""
    rule = ["---" if column < text_columns else "---:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
