from netgraph_deploy.reporting.terminal import format_terminal_table


def test_cells_are_aligned_and_neither_wrapped_nor_read_as_markup():
    name = "[bold]" + "x" * 200
    table = format_terminal_table(["name", "count"], [[name, "1"], ["y", "20"]])
    assert table.splitlines() == [f"{'name':206}  count", f"{name}      1", f"{'y':206}     20"]


def test_control_characters_are_escaped_and_wide_characters_are_aligned():
    table = format_terminal_table(["\a", "n"], [["稲妻", "1"], ["\x1b\n", "2"]])
    assert table.splitlines() == [r"\x07    n", "稲妻    1", r"\x1b\n  2"]
