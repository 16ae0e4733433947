import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from netgraph_deploy.reporting.control_characters import escape_control_characters, escape_lines


def test_controls_are_escaped_and_printable_text_is_unchanged():
    assert escape_control_characters("\x1b[2J\r\n\x9b\u202e\udcff") == r"\x1b[2J\r\n\x9b\u202e\udcff"
    assert escape_lines("稲妻\u3000é C:\\runs\n\a") == "稲妻\u3000é C:\\runs\n\\x07"


@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(categories=["Cs", "Zl", "Zp", "Lo"])))
def test_any_text_becomes_one_encodable_line(text):
    escaped = escape_control_characters(text)
    assert not {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, escaped))
    assert escape_control_characters(escaped) == escaped
