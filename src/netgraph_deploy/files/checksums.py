"""SHA256SUMS files, as `sha256sum` writes them."""

import codecs
import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from netgraph_deploy.errors import InputError, add_error_context
from netgraph_deploy.files.paths import require_file

CHECKSUMS_FILE = "SHA256SUMS"
_LINE = re.compile(r"([0-9a-fA-F]{64})\s+\*?(.+)")


def hash_file(path: Path) -> str:
    """A file's SHA-256, in hexadecimal."""
    with require_file(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_checksums(path: Path) -> dict[str, str]:
    """Hashes by file name."""
    checksums = {}
    with add_error_context(path):
        for line_number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
            if match := _LINE.fullmatch(line.strip()):
                checksums[str(PurePosixPath(match[2]))] = match[1].lower()
            elif line.strip() and not line.startswith("#"):
                raise InputError(f"line {line_number} is not a sha256sum line")
    return checksums


def write_checksums(directory: Path, names: Iterable[str]) -> None:
    lines = [f"{hash_file(directory / name)}  {name}\n" for name in sorted(names)]
    (directory / CHECKSUMS_FILE).write_bytes("".join(lines).encode())


def verify_checksum(
    path: Path, checksums: Mapping[str, str], hint: str, actual: str | None = None, content: bytes | None = None
) -> str:
    """Return the file's hash, which must match `checksums` if listed there.

    A caller that has read the file passes its hash and its bytes as `actual` and `content`.
    """
    actual = actual or hash_file(path)
    expected = checksums.get(path.name, actual)
    if actual == expected:
        return actual
    # Git on Windows and some editors rewrite a text file's line endings, which leaves its content unchanged.
    if path.suffix in (".json", ".jsonl", ".md"):
        text = path.read_bytes() if content is None else content
        if hashlib.sha256(text.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")).hexdigest() == expected:
            return expected
    raise InputError(
        f"{path} is corrupt, incomplete or edited: its sha256 is {actual[:12]}..., expected {expected[:12]}...; {hint}"
    )
