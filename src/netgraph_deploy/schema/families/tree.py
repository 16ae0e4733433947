"""DraftZero's network, and MageZero's up to v0.3.0: a parent contains its children."""

from netgraph_deploy.schema.families.family import Family
from netgraph_deploy.schema.features import NON_LEAF_TYPES, PRIORITY_TYPES, TARGET_TYPES, NodeType
from netgraph_deploy.schema.limits import DEFAULT_CACHE_ENTRIES

TREE = Family(
    name="tree",
    node_types=NON_LEAF_TYPES,
    stage_order=NON_LEAF_TYPES[::-1],
    fixed_settings={"root_first": False},
    priority_types=PRIORITY_TYPES,
    target_types=TARGET_TYPES,
    typical_depth=4,
    int8_stages=(NodeType.ZONE, NodeType.PLAYER, NodeType.ROOT),  # almost any move changes a node of these types
    default_cache_entries=DEFAULT_CACHE_ENTRIES,
    max_default_cache_bytes=96 << 20,
    sample_name="sample",
)
