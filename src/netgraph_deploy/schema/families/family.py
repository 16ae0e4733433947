"""What distinguishes one network family from another."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netgraph_deploy.schema.features import NodeType, node_types

FamilyName = Literal["tree", "entity"]


@dataclass(frozen=True)
class Family:
    name: FamilyName
    node_types: tuple[NodeType, ...]
    """In the row order of `type_embedding.weight`, whose last row is LEAF's."""
    stage_order: tuple[NodeType, ...]
    """Of an `up` pass."""
    fixed_settings: Mapping[str, object]
    """Fields of Architecture that have one value in this family."""
    priority_types: tuple[NodeType, ...]
    target_types: tuple[NodeType, ...]
    """The node types at which each policy head is read."""
    typical_depth: int
    """The longest path of typed edges in most states. Hashing runs this many rounds before its first check."""
    int8_stages: tuple[NodeType, ...]
    """The stages whose feed-forward layers int8 quantizes."""
    default_cache_entries: int
    max_default_cache_bytes: int
    """Reduces the default entry count of a wide network."""
    sample_name: str
    """The source with synthetic weights, whose goldens are the family's packaged states."""

    def get_node_types(self, ids: ArrayLike) -> NDArray[np.int64]:
        """The NodeType number of each feature id. The id of a type that this family lacks is a leaf."""
        return node_types(ids, self.node_types)
