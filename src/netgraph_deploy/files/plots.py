"""The layout that every plot shares."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.text import Text

from netgraph_deploy.files.atomic_write import write_atomically
from netgraph_deploy.files.control_characters import escape_character, escape_lines


def _escape_missing_glyphs(label: Text) -> None:
    """matplotlib would draw a box for each character that its font lacks, and print a warning."""
    font = get_font(findfont(label.get_fontproperties()))
    label.set_text(
        "".join(
            character if character.isascii() or font.get_char_index(ord(character)) else escape_character(character)
            for character in escape_lines(label.get_text())
        )
    )


@contextmanager
def write_two_panel_plot(
    path: Path, title: str, width_inches: float, title_size: float | None = None
) -> Iterator[tuple[Axes, Axes]]:
    """Yield the left and right axes, then save the figure atomically."""
    figure = Figure(figsize=(width_inches, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    yield left, right
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    heading = figure.suptitle(title, parse_math=False)  # model names are users' text
    if title_size:
        heading.set_fontsize(title_size)
    for label in figure.findobj(Text):
        _escape_missing_glyphs(label)
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix.removeprefix(".") or "png", dpi=110)
    write_atomically(path, image.getvalue())
