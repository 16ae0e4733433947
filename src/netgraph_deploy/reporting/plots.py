"""The layout that every plot shares."""

import io
from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.text import Text

from netgraph_deploy.reporting.control_characters import escape_character, escape_lines


def _escape_missing_glyphs(label: Text) -> None:
    """matplotlib would draw a box for each character that its font lacks, and print a warning."""
    font = get_font(findfont(label.get_fontproperties()))
    label.set_text(
        "".join(
            character if character.isascii() or font.get_char_index(ord(character)) else escape_character(character)
            for character in escape_lines(label.get_text())
        )
    )


def render_two_panels(
    draw: Callable[[Axes, Axes], None], title: str, width_inches: float, title_size: float | None = None
) -> bytes:
    """A PNG image of what `draw` puts on the left and right axes."""
    figure = Figure(figsize=(width_inches, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw(left, right)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    heading = figure.suptitle(title, parse_math=False)  # model names are users' text
    if title_size:
        heading.set_fontsize(title_size)
    for label in figure.findobj(Text):
        _escape_missing_glyphs(label)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
