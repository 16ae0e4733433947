"""Reads the metadata of `model.onnx` and verifies its embedded checksum, without the onnx package.

The checksum is the value of the last metadata entry, which ends the file: the SHA-256 of all preceding bytes.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from netgraph_deploy.bundle.file_snapshot import FileSnapshot, read_content
from netgraph_deploy.errors import InputError, add_error_context
from netgraph_deploy.schema.metadata import CHECKSUM_KEY, ModelInfo

CHECKSUM_LENGTH = 64

# From onnx.proto and protobuf's encoding.
_METADATA_FIELD, _KEY_FIELD, _VALUE_FIELD = 14, 1, 2
_VARINT, _LENGTH_DELIMITED = 0, 2
_CORRUPT = "the file is corrupt or is not an ONNX model; copy or export it again"
_CHECKSUM_MISMATCH = "the file is corrupt or edited: its embedded checksum differs; copy or export it again"


@dataclass(frozen=True)
class ModelFile(FileSnapshot):
    info: ModelInfo
    metadata: dict[str, str]


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise InputError(_CORRUPT)


def _iterate_fields(data: bytes, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The field number, start and end of each length-delimited field of a message."""
    while position < end:
        tag, position = _read_varint(data, position)
        value, position = _read_varint(data, position)
        if tag & 7 == _LENGTH_DELIMITED and position + value <= end:
            yield tag >> 3, position, position + value
            position += value
        elif tag & 7 != _VARINT or not tag:
            raise InputError(_CORRUPT)


def _read_metadata(data: bytes) -> dict[str, str]:
    entries = [
        {tag: data[first:last].decode(errors="replace") for tag, first, last in _iterate_fields(data, start, end)}
        for field_number, start, end in _iterate_fields(data, 0, len(data))
        if field_number == _METADATA_FIELD
    ]
    return {entry.get(_KEY_FIELD, ""): entry.get(_VALUE_FIELD, "") for entry in entries}


def read_model_file(path: Path) -> ModelFile:
    """Reject a model whose checksum does not match. Format version 1 has none."""
    data = read_content(path)
    with add_error_context(path):
        if len(data) <= CHECKSUM_LENGTH:
            raise InputError(_CORRUPT)
        metadata, digest = _read_metadata(data), hashlib.sha256(memoryview(data)[:-CHECKSUM_LENGTH])
        if CHECKSUM_KEY in metadata and metadata[CHECKSUM_KEY] != digest.hexdigest():
            raise InputError(_CHECKSUM_MISMATCH)
        info = ModelInfo.from_metadata(metadata)
        if info.format_version > 1 and CHECKSUM_KEY not in metadata:
            raise InputError(_CHECKSUM_MISMATCH)
    digest.update(data[-CHECKSUM_LENGTH:])
    return ModelFile(path, digest.hexdigest(), data, info, metadata)


def embed_checksum(serialized: bytes) -> bytes:
    """Replace the placeholder that ends a serialized model."""
    content = serialized[:-CHECKSUM_LENGTH]
    return content + hashlib.sha256(content).hexdigest().encode()
