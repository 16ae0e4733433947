"""The msgpack requests and responses of DraftZero's and MageZero's graph servers.

A NumPy call costs about as much for a batch as for one state, so a request stays in plain buffers until it is batched.
"""

import struct
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from netgraph_deploy.errors import StateError
from netgraph_deploy.schema.arrays import FloatArray, to_int32_array
from netgraph_deploy.schema.batch_parser import PACKED_FIELDS, parse_packed
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.scores import ScoreBatch
from netgraph_deploy.schema.states import State

CONTENT_TYPE = "application/x-msgpack"

type Int32Buffer = bytes | memoryview
_WireArray = list[int] | memoryview
_FLOAT32_TAG = 0xCA
_TAGGED_FLOAT = np.dtype([("tag", "u1"), ("number", ">f4")])
_pack_array_header = struct.Struct(">BI").pack
_ARRAY32_TAG = 0xDD


class TooManyStatesError(StateError):
    """A request could never fit in the queue."""


class _Body(msgspec.Struct, gc=False):
    indices: _WireArray
    values: _WireArray
    edge_child: _WireArray
    edge_parent: _WireArray
    edge_label: _WireArray
    offsets: _WireArray
    edge_offsets: _WireArray
    binary: bool = False


_decode_body = msgspec.msgpack.Decoder(_Body).decode


class PackedRequest(NamedTuple):
    """Its lengths and first offsets are valid, so its other faults cannot shift a request that is joined to it."""

    arrays: list[Int32Buffer]
    """The five arrays, as little-endian int32."""
    offsets: Sequence[int]
    edge_offsets: Sequence[int]
    is_binary: bool


def _to_int32_buffer(name: str, items: _WireArray) -> Int32Buffer:
    if isinstance(items, list):
        try:
            return struct.Struct(f"<{len(items)}i").pack(*items)
        except struct.error:
            return to_int32_array(name, items).tobytes()  # raises an error that names the item
    if len(items) % 4:
        raise StateError(f"{name} has {len(items)} bytes, which is not a multiple of the 4 bytes of an int32")
    return items


def _parse_offsets(name: str, items: _WireArray, max_states: int) -> Sequence[int]:
    count = len(items) if isinstance(items, list) else len(_to_int32_buffer(name, items)) // 4
    if count > max_states:
        raise TooManyStatesError(f"{name} lists {count:,} states; the limit per request is {max_states:,}")
    offsets = items if isinstance(items, list) else struct.unpack(f"<{count}i", items)
    if not offsets or offsets[0]:
        raise StateError(f"{name} must start at 0, and have one entry per state")
    return offsets


def decode_request(data: bytes, max_states: int) -> PackedRequest:
    """`join_requests` completes the validation."""
    try:
        body = _decode_body(data)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise StateError(f"the body is not the msgpack map of a request: {error!s:.200}") from None
    request = PackedRequest(
        [_to_int32_buffer(name, getattr(body, name)) for name in State._fields],
        _parse_offsets("offsets", body.offsets, max_states),
        _parse_offsets("edge_offsets", body.edge_offsets, max_states),
        body.binary,
    )
    indices, values, edge_child, edge_parent, edge_label = map(len, request.arrays)
    are_lengths_equal = indices == values and edge_child == edge_parent == edge_label
    if not are_lengths_equal or len(request.offsets) != len(request.edge_offsets):
        join_requests([request])  # raises an error that names the arrays
    return request


def join_requests(requests: Sequence[PackedRequest]) -> StateBatch:
    """Concatenate and validate. Raises StateError if any request is invalid."""
    offsets: list[int] = []
    edge_offsets: list[int] = []
    node_count = edge_count = 0
    for request in requests:
        offsets += [node_count + offset for offset in request.offsets]
        edge_offsets += [edge_count + offset for offset in request.edge_offsets]
        node_count += len(request.arrays[0]) // 4
        edge_count += len(request.arrays[2]) // 4
    columns = zip(*[request.arrays for request in requests], strict=True)
    arrays = [np.frombuffer(b"".join(column), "<i4") for column in columns]
    return parse_packed(dict(zip(PACKED_FIELDS, (*arrays, offsets, edge_offsets), strict=True)))


def _encode_floats(numbers: FloatArray) -> bytes:
    """Consecutive msgpack float32 items, made with no Python object per number."""
    tagged = np.empty(numbers.size, _TAGGED_FLOAT)
    tagged["tag"], tagged["number"] = _FLOAT32_TAG, numbers.ravel()
    return tagged.tobytes()


class ResponseEncoder:
    """Encodes ranges of one batch's scores. Leaves score -inf."""

    def __init__(self, scores: ScoreBatch) -> None:
        self._scores = scores

    @cached_property
    def _state_maps(self) -> list[bytes]:
        scores, size = self._scores, _TAGGED_FLOAT.itemsize
        priority, target, use, value = map(_encode_floats, (scores.priority, scores.target, scores.use, scores.value))
        offsets, maps = scores.offsets.tolist(), []
        for index in range(len(offsets) - 1):
            start, stop = offsets[index], offsets[index + 1]
            header, nodes = _pack_array_header(_ARRAY32_TAG, stop - start), slice(start * size, stop * size)
            # A map of 4 entries; each key follows its fixstr tag, and \x92 starts an array of 2.
            maps.append(
                b"\x84\xafpolicy_priority%b%b\xadpolicy_target%b%b\xadpolicy_binary\x92%b\xa5value%b"
                % (
                    header,
                    priority[nodes],
                    header,
                    target[nodes],
                    use[2 * index * size : 2 * (index + 1) * size],
                    value[index * size : (index + 1) * size],
                )
            )
        return maps

    def encode_range(self, start: int, stop: int, *, is_binary: bool) -> bytes:
        """One map per state, or one map of raw float32 for all of them."""
        if not is_binary:
            return _pack_array_header(_ARRAY32_TAG, stop - start) + b"".join(self._state_maps[start:stop])
        scores = self._scores.get_range(start, stop)
        arrays = {"priority": scores.priority, "target": scores.target, "use": scores.use, "value": scores.value}
        return msgspec.msgpack.encode({key: np.ascontiguousarray(array, "<f4").data for key, array in arrays.items()})
