"""The `node_hash` array of a request, by which MageZero's server caches the outputs of its local layers."""

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.schema.arrays import Int32Array
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.features import NodeType, node_types

type _Words = NDArray[np.uint64]

# A pass has at most 7 stages, and each moves information along one edge, so this depth is enough for 9 passes.
HASH_DEPTH = 64
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def _mix_words(words: _Words) -> _Words:
    """One step of SplitMix64, a bijection."""
    words = words + _INCREMENT
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> np.uint64(31)


def _to_words(items: Int32Array) -> _Words:
    return items.view(np.uint32).astype(np.uint64)


def compute_node_hashes(batch: StateBatch, seed: int = 0) -> NDArray[np.int64]:
    """Per node, a hash of the ids, values and labels that it reads within HASH_DEPTH edges, with cycles unrolled.

    It does not depend on the order of nodes or edges, or on the rest of the batch. Hashes of different seeds are
    unrelated, so a new `seed` misses every entry that a server has cached.
    """
    first_nodes = np.repeat(batch.offsets[:-1], np.diff(batch.edge_offsets))
    children, parents = batch.edge_child + first_nodes, batch.edge_parent + first_nodes
    features = _to_words(batch.indices) << np.uint64(32) | _to_words(batch.values)
    own_hashes = _mix_words(_mix_words(features) ^ np.uint64(seed))
    label_hashes = _mix_words(_to_words(batch.edge_label))
    is_typed = node_types(batch.indices) != NodeType.LEAF

    # A leaf reads nothing, so its terms are constant.
    edges = is_typed[parents] & ~is_typed[children]
    constant_sums = own_hashes.copy()
    np.add.at(constant_sums, parents[edges], _mix_words(own_hashes[children[edges]] ^ label_hashes[edges]))

    edges = is_typed[parents] & is_typed[children]
    typed_index = np.cumsum(is_typed) - 1
    children, parents, label_hashes = typed_index[children[edges]], typed_index[parents[edges]], label_hashes[edges]
    hashes = constant_sums = constant_sums[is_typed]
    for _ in range(HASH_DEPTH):
        previous_hashes, hashes = hashes, constant_sums.copy()
        np.add.at(hashes, parents, _mix_words(previous_hashes[children] ^ label_hashes))
        if np.array_equal(hashes, previous_hashes):  # a fixed point, which graphs without cycles reach
            break
    own_hashes[is_typed] = hashes
    return _mix_words(own_hashes).view(np.int64)
