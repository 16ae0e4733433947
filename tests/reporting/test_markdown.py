from netgraph_deploy.reporting.markdown import escape_markdown


def test_untrusted_text_renders_as_itself():
    assert escape_markdown("a|b\n# <img src=x> [c](http://d)") == r"a\|b \# \<img src=x\> \[c\](http\://d)"


def test_control_characters_are_escaped_and_other_scripts_are_not():
    assert escape_markdown("稲妻\x1b\udcff") == r"稲妻\\x1b\\udcff"
