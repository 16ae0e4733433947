"""The encoder's constants: feature ids, node types and value buckets."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

HASH_BINS = 2**31 - 1
GLOBAL_MAX = HASH_BINS  # upstream's name
VALUE_BOUNDS = [*range(-5, 22), 26, 31, 41, 61]

_MASK = 2**64 - 1
_GOLDEN_GAMMA = 0x9E3779B185EBCA87


class NodeType(IntEnum):
    """What a node is. Every type but LEAF is called typed."""

    ROOT = 0
    PLAYER = 1
    ZONE = 2
    STACK_OBJECT = 3
    PERMANENT = 4
    CARD = 5
    ABILITY = 6
    LEAF = 7


NON_LEAF_TYPES = tuple(NodeType)[: NodeType.LEAF]
# The node types at which each policy head is read.
PRIORITY_TYPES = (NodeType.ABILITY,)
TARGET_TYPES = (NodeType.CARD, NodeType.PERMANENT, NodeType.STACK_OBJECT, NodeType.PLAYER)


def _mix_word(word: int) -> int:
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    word = (word ^ word >> 27) * 0x94D049BB133111EB & _MASK
    return word ^ word >> 31


def feature_id(name: str) -> int:
    """The id that MageZero's Java encoder gives a string."""
    data = name.encode()
    aligned_size = len(data) - len(data) % 8
    state = _mix_word(_GOLDEN_GAMMA ^ len(data) * _GOLDEN_GAMMA & _MASK)
    for start in range(0, aligned_size, 8):
        state ^= _mix_word(int.from_bytes(data[start : start + 8], "little"))
        state = ((state << 27 | state >> 37) * _GOLDEN_GAMMA + 0x165667B19E3779F9) & _MASK
    state ^= _mix_word(int.from_bytes(data[aligned_size:], "little"))
    for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        state = (state ^ state >> 33) * multiplier & _MASK
    state ^= state >> 33
    if state == 2**63:
        return -2  # Java's negation overflows here
    return min(state, 2**64 - state) % HASH_BINS


# The feature id of each typed node, in the order of NodeType.
TYPE_IDS = (0, *(feature_id(node_type.name) for node_type in NON_LEAF_TYPES[1:]))
# MageZero's training omits these leaves from the vocabulary.
PLAYER_NAME_IDS = (feature_id("PlayerA"), feature_id("PlayerB"))


def node_types(ids: ArrayLike, typed: tuple[NodeType, ...] = NON_LEAF_TYPES) -> NDArray[np.int64]:
    """The NodeType number of each feature id. A type outside `typed` counts as LEAF."""
    ids = np.asarray(ids)
    types = np.full(ids.shape, NodeType.LEAF, np.int64)
    for node_type in typed:
        types[ids == TYPE_IDS[node_type]] = node_type
    return types


def get_value_buckets(values: ArrayLike) -> NDArray[np.intp]:
    """For each value, the count of VALUE_BOUNDS that are less than or equal to it."""
    return np.asarray(np.searchsorted(VALUE_BOUNDS, np.asarray(values), side="right"))
