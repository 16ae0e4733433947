"""Makes users' text safe to display."""

import re

# C0 and C1 controls, Unicode's line separators and bidirectional overrides, and the surrogates of undecodable names.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_character(character: str) -> str:
    r"""Python's escape sequence, such as `\x1b`."""
    return character.encode("unicode_escape").decode()


def escape_control_characters(text: object) -> str:
    """One line that cannot change a terminal's state. Printable text in any script is unchanged."""
    return _CONTROLS.sub(lambda match: escape_character(match[0]), str(text))


def escape_lines(text: object) -> str:
    """`escape_control_characters` for a message of several lines."""
    return "\n".join(map(escape_control_characters, str(text).split("\n")))
