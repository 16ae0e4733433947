"""MageZero's entity network: a node reads the entities that it refers to, and there are no zones."""

from netgraph_deploy.schema.families.family import Family
from netgraph_deploy.schema.features import NON_LEAF_TYPES, PRIORITY_TYPES, TARGET_TYPES, NodeType

ENTITY = Family(
    name="entity",
    node_types=tuple(node_type for node_type in NON_LEAF_TYPES if node_type != NodeType.ZONE),
    stage_order=(
        NodeType.PLAYER,
        NodeType.PERMANENT,
        NodeType.CARD,
        NodeType.STACK_OBJECT,
        NodeType.ABILITY,
        NodeType.ROOT,
    ),
    fixed_settings={
        "local_depth": 1,
        "value_encoding": "scaled",
        "value_token": "players",
        "value_loss": "mse",
        "hide_decider": False,
    },
    priority_types=PRIORITY_TYPES,
    target_types=(*TARGET_TYPES, NodeType.ABILITY),  # abilities too, to order triggers
    typical_depth=2,
    int8_stages=(),  # at this width, quantizing a stage's few rows costs more than it saves
    # A card reads its owner, so a change to a player changes most subtrees, and a search has many of them.
    default_cache_entries=32_768,
    max_default_cache_bytes=96 << 20,
    sample_name="sample-entity",
)
