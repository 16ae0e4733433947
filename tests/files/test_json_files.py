import gzip
import json

import pytest

from netgraph_deploy import InputError, NotFoundError, read_goldens
from netgraph_deploy.files.json_files import MAX_LINE_BYTES
from netgraph_deploy.reporting.markdown import escape_markdown

RECORDS = [{"a": 1, "name": "Æther"}, {"a": 2}]
CLEAN = b"".join(json.dumps(record, ensure_ascii=False).encode() + b"\n" for record in RECORDS)
BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "content",
    [CLEAN, BOM + CLEAN, CLEAN.replace(b"\n", b"\r\n"), BOM + b"\r\n" + CLEAN.replace(b"\n", b"\n \n\n"), CLEAN[:-1]],
)
def test_bom_crlf_and_blank_lines_are_accepted(tmp_path, compress, content):
    (tmp_path / "données 1.txt").write_bytes(compress(content))
    assert read_goldens(tmp_path / "données 1.txt") == RECORDS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + b"{oops\n", "line 3: not valid UTF-8 JSON"),
        (b"[1]\n", "line 1: expected a JSON object"),
        (b"\n" * 100_000 + b" \r\n  {oops\n", "line 100002: not valid"),
        *((CLEAN.decode().encode(name), "save it as UTF-8") for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        (json.dumps(RECORDS, indent=1).encode(), "is a JSON array"),
        (BOM + json.dumps(RECORDS).encode(), "is a JSON array"),
        (json.dumps(RECORDS[0], indent=1).encode(), "is indented JSON"),
        (CLEAN.replace(b"\n", b"\r"), "has CR line ends"),
        (b"\x89HDF\r\n\x1a\n", "is HDF5"),
        (b"[" * 100_000, "line 1"),
        (gzip.compress(CLEAN)[:-12], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_files_name_the_cause(tmp_path, content, cause):
    (tmp_path / "states").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_goldens(tmp_path / "states")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(NotFoundError, match="absent"):
        read_goldens(tmp_path / "absent")


def test_oversized_line_is_rejected(tmp_path):
    (tmp_path / "long").write_bytes(b" " * (MAX_LINE_BYTES + 5) + b"{}\n")
    with pytest.raises(InputError, match="line 1: longer than the limit"):
        read_goldens(tmp_path / "long")


@pytest.mark.parametrize("filler", [b"\n", b"0", b" " * 4095 + b"\n"], ids=["blank lines", "one line", "spaces"])
def test_gzip_bomb_is_rejected(tmp_path, filler):
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(filler * ((8 << 20) // len(filler))) * 50)
    with pytest.raises(InputError, match=r"expands|longer than"):
        read_goldens(tmp_path / "bomb.gz")


def test_markdown_escapes_untrusted_text():
    assert escape_markdown("a|b\n# <img src=x> [c](http://d)") == r"a\|b \# \<img src=x\> \[c\](http\://d)"
