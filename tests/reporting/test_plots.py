import pytest

from netgraph_deploy.reporting.plots import render_two_panels


@pytest.mark.filterwarnings("error")
def test_characters_without_a_glyph_are_drawn_as_escape_sequences(caplog):
    legends = []

    def draw(left, _right):
        left.plot([0, 1], label="妻")
        legends.append(left.legend())

    image = render_two_panels(draw, "稲 é \x1b $\\x$ \udcff", 4)
    (legend,) = legends
    assert (legend.figure.get_suptitle(), legend.texts[0].get_text()) == (r"\u7a32 é \x1b $\x$ \udcff", r"\u59bb")
    assert (image[:4], caplog.text) == (b"\x89PNG", "")
