"""The random constants of subtree keys, for the exported graph and the Triton kernels alike."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.schema.graph_constants import FIRST_KNOWN_LEAF, NO_BUCKET

type Keys = NDArray[np.int64]


class Salts(NamedTuple):
    nodes: Keys
    """By node row."""
    buckets: Keys
    """By value bucket. With scaled values, the first multiplies the value."""
    upward_labels: Keys
    downward_labels: Keys
    state: Keys
    """The initial state key, and the term that marks a deciding player."""


def generate_salts(source_hashes: Mapping[str, str], leaf_count: int, edge_label_count: int) -> Salts:
    """Odd numbers that depend on the source, so that another model's cache never matches."""
    seed = repr(sorted(source_hashes.items()))

    def generate_keys(name: str, count: int) -> Keys:
        return np.asarray(np.frombuffer(hashlib.shake_256(f"{seed}/{name}".encode()).digest(8 * count), "<i8") | 1)

    return Salts(
        nodes=generate_keys("node", FIRST_KNOWN_LEAF + leaf_count),
        buckets=generate_keys("value", NO_BUCKET + 1),
        upward_labels=generate_keys("label", edge_label_count + 1),
        downward_labels=generate_keys("downward label", edge_label_count + 1),
        state=generate_keys("state", 2),
    )
