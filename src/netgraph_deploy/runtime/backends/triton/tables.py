"""A model's vocabularies, salts and stage schedule, as device tensors."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from netgraph_deploy.runtime.backends.triton.kernels import layout
from netgraph_deploy.runtime.backends.triton.records import Tables
from netgraph_deploy.schema.architecture import Architecture, Direction
from netgraph_deploy.schema.features import TYPE_IDS, NodeType, get_value_buckets
from netgraph_deploy.schema.graph_constants import FIRST_KNOWN_LEAF
from netgraph_deploy.schema.metadata import ModelInfo
from netgraph_deploy.schema.salts import generate_salts

# Feature ids are hashes, so a table this sparse needs two or three probes.
_SLOTS_PER_ID = 64

MESSAGE_MASKS: dict[Direction, int] = {
    "up": layout.FROM_LEAF_CHILD.value | layout.FROM_TYPED_CHILD.value,
    "down": layout.FROM_LEAF_CHILD.value | layout.FROM_PARENT.value,
    "both": layout.FROM_LEAF_CHILD.value | layout.FROM_TYPED_CHILD.value | layout.FROM_PARENT.value,
}


def build_lookup_table(rows: Mapping[int, int]) -> tuple[NDArray[np.int64], int]:
    """The table that `look_up_row` reads, and its longest probe sequence."""
    table, max_probes = np.zeros(1 << (_SLOTS_PER_ID * len(rows) - 1).bit_length(), np.int64), 1
    for feature_id, row in rows.items():
        probe = 0
        while table[(feature_id + probe) % len(table)]:
            probe += 1
        table[(feature_id + probe) % len(table)] = feature_id << 32 | row + 1
        max_probes = max(max_probes, probe + 1)
    return table, max_probes


def create_tables(info: ModelInfo, device: torch.device) -> Tables:
    def upload(array: ArrayLike, dtype: torch.dtype = torch.int64) -> torch.Tensor:
        return torch.tensor(np.array(array), dtype=dtype, device=device)

    node_rows = {leaf: row for row, leaf in enumerate(info.leaves.ids.tolist(), FIRST_KNOWN_LEAF)}
    type_rows = {TYPE_IDS[node_type]: node_type.value for node_type in info.architecture.node_types}
    nodes, node_probes = build_lookup_table(node_rows | type_rows)
    labels, label_probes = build_lookup_table({label: row for row, label in enumerate(info.edges.ids.tolist(), 1)})
    decision_row = FIRST_KNOWN_LEAF + info.architecture.decision_row
    sizes = [len(nodes) - 1, node_probes, len(labels) - 1, label_probes, decision_row, len(info.edges) + 1]
    buckets = get_value_buckets(range(layout.MIN_VALUE.value, layout.MAX_VALUE.value + 1))
    salts = generate_salts(info.source_hashes, len(info.leaves), len(info.edges))
    return Tables(
        upload(sizes, torch.int32), upload(nodes), upload(labels), upload(buckets, torch.int32), *map(upload, salts)
    )


def list_local_blocks(arch: Architecture) -> list[tuple[int, NodeType, int]]:
    """Each local block's pass, node type and depth, in execution order."""
    return [
        (pass_index, node_type, depth)
        for pass_index, node_type in arch.list_stages()
        for depth in range(arch.local_depth)
    ]


def create_schedule(arch: Architecture, device: torch.device) -> torch.Tensor:
    records = []
    for pass_index, node_type, depth in list_local_blocks(arch):
        direction = arch.directions[pass_index]
        order = arch.get_stage_order(direction)
        earlier_types = order[: order.index(node_type)]
        records.append(
            [
                pass_index,
                int(node_type),
                depth,
                MESSAGE_MASKS[direction],
                sum(1 << earlier for earlier in earlier_types),
            ]
        )
    return torch.tensor(records, dtype=torch.int32, device=device)
