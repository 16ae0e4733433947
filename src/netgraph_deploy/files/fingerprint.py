"""Identifies the installed code that can change a result, for the keys of exports, engines and parity markers."""

import hashlib
import re
from functools import cache
from pathlib import Path

# Everything else is covered. These only present results, or call code that is covered.
EXCLUDED_PATHS = (
    "__main__.py",
    "api/bundle_readme.py",
    "api/compare.py",
    "api/info.py",
    "benchmarks/",
    "cli/",
    "comparison/",
    "coverage/",
    "goldens/report.py",
    "protocol/",
    "reporting/",
    "server/",
)

# Not `ast` or `tokenize`: they would slow every load, and their output depends on the Python version.
_LONG_STRING = rb'"""(?:[^"\\]++|\\.|"(?!""))*+"""'
_SHORT_STRING = rb'"(?:[^"\\\n]++|\\.)*+"'
_STRING = b"|".join(pattern.replace(b'"', quote) for pattern in (_LONG_STRING, _SHORT_STRING) for quote in (b'"', b"'"))
_DOCSTRING = rb"\n\s*+r?" + _LONG_STRING + rb"(?=\n(?!\s*+[]})]))"
_STRING_OR_NON_CODE = re.compile(b"|".join([_DOCSTRING, rb"\s*+#[^\n]*+", rb"\n(?=\n)", b"(%s)" % _STRING]), re.DOTALL)


def strip_comments(source: bytes) -> bytes:
    """Python source without its comments, docstrings and blank lines."""
    return b"".join(filter(None, _STRING_OR_NON_CODE.split(b"\n" + source))).strip()


def list_covered_files(package: Path) -> list[str]:
    """Sorted paths, relative to `package`."""
    names = []
    for directory, subdirectories, file_names in package.walk():
        subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
        prefix = "".join(f"{part}/" for part in directory.relative_to(package).parts)
        names += [prefix + name for name in file_names if not name.startswith(".")]
    return sorted(name for name in names if not name.startswith(EXCLUDED_PATHS))


@cache
def get_package_fingerprint() -> str:
    """A hash of the covered code and data, which is the same on every platform and Python version."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for name in list_covered_files(package):
        content = (package / name).read_bytes()
        if not name.endswith(".gz"):
            content = content.replace(b"\r\n", b"\n")  # Git on Windows converts line endings
        if name.endswith(".py"):
            content = strip_comments(content)
        digest.update(name.encode() + hashlib.sha256(content).digest())
    return digest.hexdigest()
