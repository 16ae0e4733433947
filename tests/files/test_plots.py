import pytest

from netgraph_deploy.files.plots import write_two_panel_plot


@pytest.mark.filterwarnings("error")
def test_characters_without_a_glyph_are_drawn_as_escape_sequences(tmp_path, caplog):
    with write_two_panel_plot(tmp_path / "plot.png", "稲 é \x1b $\\x$ \udcff", 4) as (left, _):
        left.plot([0, 1], label="妻")
        legend = left.legend()
    assert (left.figure.get_suptitle(), legend.texts[0].get_text()) == (r"\u7a32 é \x1b $\x$ \udcff", r"\u59bb")
    assert ((tmp_path / "plot.png").read_bytes()[:4], caplog.text) == (b"\x89PNG", "")
