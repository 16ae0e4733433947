"""The plan of a call's states: their keys, what the caches contain, and the global layers' index tensors."""

from typing import NamedTuple

from netgraph_deploy.export.boundary import Boundary
from netgraph_deploy.export.plan.keys import compute_node_keys
from netgraph_deploy.export.plan.lookup import (
    Edges,
    add_state_inputs,
    look_up_edges,
    look_up_labels,
    look_up_nodes,
)
from netgraph_deploy.export.plan.messages import Messages, plan_messages
from netgraph_deploy.export.plan.results import compute_value_signs, look_up_results
from netgraph_deploy.export.plan.ring import RingInputs
from netgraph_deploy.export.plan.sequence import (
    SequencePlan,
    create_empty_plan,
    plan_batch_sequences,
    plan_single_sequence,
)
from netgraph_deploy.export.plan.subtrees import Subtrees, plan_subtrees
from netgraph_deploy.export.plan.tokens import plan_tokens
from netgraph_deploy.onnx_builder import FLOAT, Builder, Value
from netgraph_deploy.release.release import Release
from netgraph_deploy.scatter_ops.segments import NO_INDICES
from netgraph_deploy.schema.architecture import Direction
from netgraph_deploy.schema.graph_constants import RESULT_TOKENS, RESULT_WIDTH
from netgraph_deploy.schema.salts import generate_salts


class StatePlan(NamedTuple):
    edges: Edges
    node_content: Value
    read_token: Value
    cls_token: Value
    cached_rows: Value
    has_missing: Value
    subtrees: Subtrees
    sequence: SequencePlan
    """The last two are empty unless `has_missing`."""


class StatePlanner:
    """Declares the model's inputs, and looks up the nodes and labels."""

    def __init__(self, builder: Builder, boundary: Boundary, release: Release, cache_parts: int) -> None:
        self._builder, self._boundary, self._release = builder, boundary, release
        self._salts = generate_salts(release.hashes, len(release.leaves), len(release.edges))
        self._inputs = add_state_inputs(builder)
        self._result_cache = RingInputs(builder, "result", RESULT_TOKENS, RESULT_WIDTH)
        self.cache = RingInputs(builder, "cache", cache_parts, release.architecture.d_model)
        with builder.enter_scope("/plan/lookup"):
            self.nodes = look_up_nodes(builder, release, self._inputs)
            self.label_row = look_up_labels(builder, release, self._inputs)

    def plan_messages(self, edges: Edges) -> dict[Direction, Messages]:
        label_row_count = len(self._release.edges) + 1
        return {
            direction: plan_messages(self._builder, self.nodes.row, edges, self.label_row, direction, label_row_count)
            for direction in dict.fromkeys(self._release.architecture.directions)
        }

    def plan_keys(self, *, is_batch: bool) -> tuple[Edges, Value]:
        builder, arch = self._builder, self._release.architecture
        with builder.enter_scope("/plan/keys"):
            edges = look_up_edges(builder, self._inputs, self.nodes, is_batch=is_batch)
            return edges, compute_node_keys(builder, arch, self._salts, self.nodes, self.plan_messages(edges))

    def _plan_branch(self, *, is_batch: bool) -> StatePlan:
        builder, boundary, nodes, arch = self._builder, self._boundary, self.nodes, self._release.architecture
        edges, node_keys = self.plan_keys(is_batch=is_batch)
        with builder.enter_scope("/plan/tokens"):
            offsets = self._inputs.offsets if is_batch else None
            tokens = plan_tokens(builder, nodes, node_keys, 1 + arch.registers, offsets)
        with builder.enter_scope("/plan/results"):
            signs = compute_value_signs(builder, self._release, nodes, edges)
            results = look_up_results(builder, self._result_cache, self._salts, nodes, tokens, signs, self._inputs.read)
        if is_batch:
            boundary.add_tensor("cached_result", results.cached_rows, ["result_count", RESULT_WIDTH], FLOAT)
            boundary.add_tensor("cls_token", tokens.cls_token, ["states"])
            boundary.add_tensor("read_token", results.read_token, ["nodes"])

        def plan_missing_results() -> tuple[Subtrees, SequencePlan]:
            with builder.enter_scope("/plan/subtrees"):
                subtrees = plan_subtrees(builder, self.cache, nodes, tokens, arch.registers)
            with builder.enter_scope("/plan/sequence"):
                if is_batch:
                    return subtrees, plan_batch_sequences(builder, boundary, arch, tokens, signs, results, subtrees)
                return subtrees, plan_single_sequence(builder, arch, tokens, signs, results, subtrees)

        empty = (NO_INDICES,) * len(Subtrees._fields), create_empty_plan(arch)
        subtrees, sequence = builder.add_if(results.has_missing, plan_missing_results, lambda: empty)
        return StatePlan(
            edges=edges,
            node_content=tokens.node_content,
            read_token=results.read_token,
            cls_token=tokens.cls_token,
            cached_rows=results.cached_rows,
            has_missing=results.has_missing,
            subtrees=subtrees,
            sequence=sequence,
        )

    def plan_states(self) -> StatePlan:
        """A single state has a branch of its own, with no offsets or padding."""
        builder = self._builder
        is_batch = builder.Greater(builder.Size(self._inputs.offsets), 1)
        return builder.add_if(
            is_batch, lambda: self._plan_branch(is_batch=True), lambda: self._plan_branch(is_batch=False)
        )
