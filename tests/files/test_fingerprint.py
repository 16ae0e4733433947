import ast
import shutil

import grimp
import pytest

from netgraph_deploy.files import fingerprint
from netgraph_deploy.files.fingerprint import EXCLUDED_PATHS, list_covered_files, strip_comments
from tests.support import ROOT

PACKAGE = ROOT / "src/netgraph_deploy"


@pytest.fixture
def package(tmp_path, monkeypatch):
    copy = shutil.copytree(PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("*.hdf5", "__pycache__"))
    fingerprint.get_package_fingerprint()
    monkeypatch.setattr(fingerprint, "__file__", str(copy / "files" / "fingerprint.py"))
    return copy


def is_fingerprint_changed():
    return fingerprint.get_package_fingerprint.__wrapped__() != fingerprint.get_package_fingerprint()


@pytest.mark.parametrize(
    ("name", "addition", "expected"),
    [
        ("errors.py", "x = 1\n", True),
        ("schema/limits.properties", "x = 1\n", True),
        ("release/data/sample/vocab.json", " ", True),
        ("new_package/kernel.cu", "x", True),
        ("errors.py", '\n\n# a comment\n"""A docstring."""\n', False),
        ("cli/main.py", "x = 1\n", False),
        ("schema/__pycache__/limits.pyc", "x", False),
        ("schema/.DS_Store", "x", False),
    ],
)
def test_fingerprint_changes_only_with_what_can_change_a_result(package, name, addition, expected):
    (package / name).parent.mkdir(exist_ok=True)
    with (package / name).open("a") as stream:
        stream.write(addition)
    assert is_fingerprint_changed() == expected


def test_fingerprint_does_not_depend_on_line_endings(package):
    for path in (package / "errors.py", package / "schema/limits.properties"):
        path.write_text(path.read_text("utf-8"), "utf-8", newline="\r\n")
    assert not is_fingerprint_changed()


def test_strings_are_not_stripped():
    code = b'a = "#" + \'"#\'\nb = """\n\n# c\n"""\nf(\n    """d"""\n)'
    assert strip_comments(b'"""Doc."""\n\n' + code + b'  # "e\n') == code


def dump_without_docstrings(source):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(getattr(node, "body", None), list):
            node.body = [x for x in node.body if not (isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant))]
    return ast.dump(tree)


def test_stripping_keeps_the_syntax_tree_of_every_covered_file():
    for name in list_covered_files(PACKAGE):
        if name.endswith(".py"):
            source = (PACKAGE / name).read_text("utf-8")
            lines = source.split("\n")
            for node in sorted(ast.walk(ast.parse(source)), key=lambda node: -getattr(node, "lineno", 0)):
                if isinstance(node, ast.ClassDef | ast.FunctionDef) and len(node.body) == 1 and ast.get_docstring(node):
                    lines.insert(node.end_lineno, " " * node.body[0].col_offset + "...")  # keeps the block valid
            stripped = strip_comments("\n".join(lines).encode())
            assert dump_without_docstrings(stripped) == dump_without_docstrings(source), name


def test_no_excluded_code_builds_or_runs_a_model():
    assert [name for name in EXCLUDED_PATHS if not (PACKAGE / name).exists()] == []
    graph = grimp.build_graph("netgraph_deploy", cache_dir=None)
    entry_points = {"netgraph_deploy.api.evaluator", "netgraph_deploy.api.export"}
    entry_points |= graph.find_descendants("netgraph_deploy.runtime")
    imported = {name for module in entry_points for name in graph.find_upstream_modules(module)}
    paths = {name.partition(".")[2].replace(".", "/") + ".py" for name in imported}
    assert {path for path in paths if path.startswith(EXCLUDED_PATHS)} <= {
        "api/bundle_readme.py",
        "reporting/control_characters.py",
        "reporting/markdown.py",
        "reporting/terminal.py",
        "goldens/report.py",
    }
