"""The client's side of the graph server's messages: it encodes requests and decodes responses."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from netgraph_deploy.errors import InputError
from netgraph_deploy.protocol.node_hash import compute_node_hashes
from netgraph_deploy.schema.arrays import FloatArray
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.features import NodeType, node_types
from netgraph_deploy.schema.scores import ScoreBatch

_LARGEST_BELOW_ONE = np.nextafter(np.float32(1), np.float32(0))


class EncodedRequest(NamedTuple):
    """The body of a request, and the states that its response must match."""

    body: bytes
    batch: StateBatch

    @property
    def max_response_size(self) -> int:
        """In bytes. A node's two scores take at most 18; the margin is for keys that are ignored."""
        return 64 * len(self.batch.indices) + 4096 * len(self.batch) + 65536


class Response(NamedTuple):
    """The decoded scores, and whether they came in MageZero's binary format."""

    scores: ScoreBatch
    is_binary: bool


class _StateMap(msgspec.Struct):
    policy_priority: list[float]
    policy_target: list[float]
    policy_binary: tuple[float, float]
    value: float


class _BinaryMap(msgspec.Struct):
    priority: bytes
    target: bytes
    use: bytes
    value: bytes


_decoder: msgspec.msgpack.Decoder[list[_StateMap] | _BinaryMap] = msgspec.msgpack.Decoder(list[_StateMap] | _BinaryMap)


def encode_request(batch: StateBatch, *, is_binary: bool | None, hash_seed: int | None = None) -> EncodedRequest:
    """MageZero's binary request if `is_binary`, and DraftZero's lists if not.

    None sends lists and asks for a binary response: every server accepts that, and its response shows its protocol.
    A `hash_seed` adds `node_hash` to a request that asks for a binary response.
    """
    arrays = batch.arrays._asdict() | {"offsets": batch.offsets[:-1], "edge_offsets": batch.edge_offsets[:-1]}
    fields: dict[str, Any] = {
        name: array.astype("<i4").tobytes() if is_binary else array.tolist() for name, array in arrays.items()
    }
    if is_binary is not False:
        fields["binary"] = True
        if hash_seed is not None:
            fields["node_hash"] = compute_node_hashes(batch, hash_seed).astype("<i8").tobytes()
    return EncodedRequest(msgspec.msgpack.encode(fields), batch)


def _read_binary_map(message: _BinaryMap, batch: StateBatch) -> list[FloatArray]:
    node_count, state_count = len(batch.indices), len(batch)
    counts = {"priority": node_count, "target": node_count, "use": 2 * state_count, "value": state_count}
    for name, count in counts.items():
        if (size := len(getattr(message, name))) != 4 * count:
            raise ValueError(f"{name} has {size:,} bytes; expected {4 * count:,}, for {count:,} float32 numbers")
    return [np.frombuffer(getattr(message, name), "<f4").astype(np.float32) for name in counts]


def _read_state_maps(maps: list[_StateMap], batch: StateBatch) -> list[FloatArray]:
    if len(maps) != len(batch):
        raise ValueError(f"it has {len(maps):,} states; the request has {len(batch):,}")
    for index, (state_map, node_count) in enumerate(zip(maps, np.diff(batch.offsets).tolist(), strict=True)):
        for name in ("policy_priority", "policy_target"):
            if (count := len(getattr(state_map, name))) != node_count:
                raise ValueError(f"{name} of state {index} has {count:,} scores; the state has {node_count:,} nodes")
    columns = (
        [score for state_map in maps for score in state_map.policy_priority],
        [score for state_map in maps for score in state_map.policy_target],
        [score for state_map in maps for score in state_map.policy_binary],
        [state_map.value for state_map in maps],
    )
    with np.errstate(over="ignore"):
        return [np.array(column, np.float32) for column in columns]


def decode_response(data: bytes, request: EncodedRequest) -> Response:
    """Decode either protocol. Leaves score -inf; other non-finite scores are kept, for the caller to judge.

    Neither protocol sends `value_x`. It is computed from `value`, and loses precision as that nears -1 or 1.
    """
    batch = request.batch
    try:
        message = _decoder.decode(data)
        arrays = _read_state_maps(message, batch) if isinstance(message, list) else _read_binary_map(message, batch)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise InputError(f"the server's response is malformed: {error!s:.200}") from None
    priority, target, use, value = arrays
    is_leaf = node_types(batch.indices) == NodeType.LEAF
    for node_scores in (priority, target):
        node_scores[is_leaf & np.isnan(node_scores)] = -np.inf  # DraftZero sends NaN at leaves
    value_x = np.arctanh(value.clip(-_LARGEST_BELOW_ONE, _LARGEST_BELOW_ONE))
    scores = ScoreBatch(priority, target, use.reshape(-1, 2), value, value_x, batch.offsets)
    return Response(scores, isinstance(message, _BinaryMap))
