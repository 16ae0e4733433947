"""Names missing feature ids, from a file of the encoder's strings."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from netgraph_deploy.errors import InputError
from netgraph_deploy.files.compression import open_decompressed
from netgraph_deploy.schema.coverage import MissingId
from netgraph_deploy.schema.features import feature_id
from netgraph_deploy.schema.vocabulary import Vocabulary

_MAX_NAME_LENGTH = 1 << 16


def _iterate_names(path: Path) -> Iterator[str]:
    with open_decompressed(path) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig")
        while line := text.readline(_MAX_NAME_LENGTH):
            if "\0" in line:  # UTF-16 without a BOM is valid UTF-8
                raise UnicodeError("it contains NUL characters, as UTF-16 does")
            if name := line.strip():
                # The whitespace is an editor's or part of the name. Only the correct one hashes to an id in use.
                yield from dict.fromkeys((name, line.rstrip("\n")))


def read_names(path: Path) -> dict[int, str]:
    """Names by feature id. Any line ending is accepted."""
    try:
        names = {feature_id(name): name for name in _iterate_names(path)}
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}); save it as UTF-8") from None
    if not names:
        raise InputError(f"{path} contains no names")
    return names


def add_names(missing: Sequence[MissingId], names: dict[int, str], vocabulary: Vocabulary) -> None:
    """Set each id's `name`, and `known_as` if the vocabulary has that name in another letter case."""
    known_ids = set(vocabulary.ids.tolist())
    known_names = {name.casefold(): name for feature, name in names.items() if feature in known_ids}
    for entry in missing:
        if name := names.get(entry["id"]):
            entry["name"] = name
            cases = (
                known_names.get(name.casefold(), name),
                name.upper(),
                name.lower(),
                name.title(),
                name.capitalize(),
            )
            if known_as := next((case for case in cases if feature_id(case) in known_ids), None):
                entry["known_as"] = known_as
