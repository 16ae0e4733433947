"""The whole of `model.onnx`: the plan, the network and the metadata."""

import json
from collections.abc import Collection
from functools import partial

import numpy as np
import onnx

from netgraph_deploy.bundle.model_file import CHECKSUM_LENGTH, embed_checksum
from netgraph_deploy.export.boundary import Boundary
from netgraph_deploy.export.network.embeddings import Embeddings
from netgraph_deploy.export.network.heads import emit_heads
from netgraph_deploy.export.network.linear import LinearEmitter
from netgraph_deploy.export.network.local import emit_local_layers
from netgraph_deploy.export.network.precisions import Bf16Emitter, Fp16Emitter, Int8Emitter, list_int8_layers
from netgraph_deploy.export.network.sequence import GlobalLayers, count_cache_parts
from netgraph_deploy.export.plan.local import EMPTY_STAGE_INDEX, StageIndex, plan_local_tokens, plan_rows
from netgraph_deploy.export.plan.sequence import select_result_entries
from netgraph_deploy.export.plan.states import StatePlanner
from netgraph_deploy.onnx_builder import BOOL, FLOAT, INT64, Builder, Value
from netgraph_deploy.release.release import Release
from netgraph_deploy.schema.graph_constants import NETWORK_OUTPUTS, RESULT_TOKENS, RESULT_WIDTH
from netgraph_deploy.schema.metadata import (
    BOUNDARY_KEY,
    CHECKSUM_KEY,
    MANIFEST_KEY,
    MIN_ONNXRUNTIME,
    SELF_TEST_KEY,
    ModelInfo,
)
from netgraph_deploy.settings import Precision

_FLOAT_EMITTERS = {"fp32": LinearEmitter, "fp16": Fp16Emitter, "bf16": Bf16Emitter}


class _ModelGraph:
    """The keys and the result lookup always run. The rest runs only if a result that is read is not cached.

    The partitioned backends inline each If and Loop whose name starts with `network/`.
    """

    def __init__(self, emitter: LinearEmitter, release: Release) -> None:
        builder, arch = emitter.builder, release.architecture
        self._emitter, self._builder, self._release, self.boundary = emitter, builder, release, Boundary()
        self._entry_width = count_cache_parts(arch) * arch.d_model
        self._planner = StatePlanner(builder, self.boundary, release, count_cache_parts(arch))
        with builder.enter_scope("network/states"):
            self._plan = plan = self._planner.plan_states()
        # ONNX Runtime frees a packed weight only if it is the main graph's, and packs that only one level down. So
        # the stages' Loops lie between two Ifs, and have no iterations if nothing is uncached.
        with builder.enter_scope("network/local"):
            hidden_states = self._emit_local_section()
        with builder.enter_scope("network/results"):
            no_entries, no_results = np.zeros((0, self._entry_width)), np.zeros((0, RESULT_TOKENS * RESULT_WIDTH))
            defaults = plan.cached_rows, np.zeros(()), no_entries, no_results
            compute = partial(self._compute_results, hidden_states)
            self._add_outputs(*builder.add_if(plan.has_missing, compute, lambda: defaults))

    def _plan_local_layers(self, embeddings: Embeddings) -> tuple[Value, tuple[Value, ...], tuple[StageIndex, ...]]:
        """The initial hidden states, each pass's known token parts, and each direction's stage index."""
        builder, boundary, release, plan = self._builder, self.boundary, self._release, self._plan
        nodes, indices, known_parts = self._planner.nodes, list[StageIndex](), dict[int, Value]()
        with builder.enter_scope("/plan/local"):
            rows, all_messages = (
                plan_rows(builder, boundary, nodes, plan.subtrees),
                self._planner.plan_messages(plan.edges),
            )
        for direction, messages in all_messages.items():
            with builder.enter_scope("/plan/local"):
                tokens, index = plan_local_tokens(
                    builder, boundary, release, direction, nodes, plan.node_content, messages, plan.subtrees, rows
                )
            constant_part = embeddings.emit_constant_part(tokens)
            for pass_index, cache_index in tokens.cache_index.items():
                known_parts[pass_index] = constant_part + self._planner.cache.rows[cache_index]
            indices.append(index)
        return embeddings.types[rows.node_type], tuple(part for _, part in sorted(known_parts.items())), tuple(indices)

    def _emit_local_section(self) -> list[Value]:
        """The uncached rows' hidden states."""
        builder, release, arch = self._builder, self._release, self._release.architecture
        embeddings, directions = Embeddings(self._emitter, release), dict.fromkeys(arch.directions)
        no_rows = np.zeros((0, arch.d_model))
        defaults = no_rows, (no_rows,) * arch.passes, (EMPTY_STAGE_INDEX,) * len(directions)
        has_uncached = builder.Size(self._plan.subtrees.uncached_nodes).cast(BOOL)
        plan_layers = partial(self._plan_local_layers, embeddings)
        hidden, known_parts, stage_indices = builder.add_if(has_uncached, plan_layers, lambda: defaults)
        indices = dict(zip(directions, stage_indices, strict=True))
        return emit_local_layers(
            self._emitter, self.boundary, release, embeddings.type_vectors, indices, hidden, known_parts
        )

    def _compute_results(self, hidden_states: list[Value]) -> tuple[Value, Value, Value, Value]:
        builder, emitter, release, sequence = self._builder, self._emitter, self._release, self._plan.sequence
        with builder.enter_scope("/network/global"):
            layers = GlobalLayers(emitter, release, sequence, self._planner.cache.rows, hidden_states)
        with builder.enter_scope("/network/heads"):
            rows = emit_heads(emitter, release, sequence, layers.output, self._plan.cached_rows)
        checksum = builder.ReduceSum(rows, keepdims=0) + layers.checksum
        return rows, checksum, layers.new_rows, select_result_entries(builder, sequence, rows)

    def _add_outputs(self, rows: Value, checksum: Value, new_rows: Value, result_entries: Value) -> None:
        builder, plan = self._builder, self._plan
        node_rows = builder.Concat(np.full((1, RESULT_WIDTH), -np.inf), rows.slice(1), axis=0)
        state_rows = rows[plan.cls_token]
        value_x = builder.Gather(state_rows, 2, axis=1)
        outputs = {
            "priority": builder.Gather(node_rows, 0, axis=1).take(plan.read_token),
            "target": builder.Gather(node_rows, 1, axis=1).take(plan.read_token),
            "use": state_rows.slice(0, 2, axis=1),
            "value": builder.Tanh(value_x),
            "value_x": value_x,
            "checksum": checksum,
        }
        for name, dims in NETWORK_OUTPUTS.items():
            builder.add_output(name, outputs[name], FLOAT, dims)
        builder.add_output("node_rows", self._planner.nodes.vocabulary_row, INT64, ["nodes"])
        builder.add_output("label_rows", self._planner.label_row, INT64, ["edges"])
        builder.add_output("new_keys", plan.subtrees.uncached_keys, INT64, ["new_entries"])
        builder.add_output("new_rows", new_rows, FLOAT, ["new_entries", self._entry_width])
        builder.add_output("new_result_keys", plan.sequence.result_keys, INT64, ["new_results"])
        builder.add_output("new_result_rows", result_entries, FLOAT, ["new_results", RESULT_TOKENS * RESULT_WIDTH])


def build_model(
    release: Release, precision: Precision, self_test: str, int8_layers: Collection[str] | None = None
) -> bytes:
    """The serialized model. The same arguments always give the same bytes.

    `int8_layers` replaces the default selection of quantized layers.
    """
    builder, arch = Builder(), release.architecture
    if precision == "int8":
        emitter: LinearEmitter = Int8Emitter(builder, list_int8_layers(arch) if int8_layers is None else int8_layers)
    else:
        emitter = _FLOAT_EMITTERS[precision](builder)
    graph = _ModelGraph(emitter, release)
    info = ModelInfo(
        config=release.config,
        leaves=release.leaves,
        edges=release.edges,
        precision=precision,
        untrained=release.untrained,
        source_hashes=release.hashes,
        cache_parts=count_cache_parts(arch),
        result_tokens=RESULT_TOKENS,
        min_onnxruntime=MIN_ONNXRUNTIME,
    )
    model = builder.build_model("NetGraph")
    metadata = {
        **info.to_metadata(),
        BOUNDARY_KEY: graph.boundary.to_json(),
        MANIFEST_KEY: json.dumps(emitter.manifest),
        SELF_TEST_KEY: self_test,
        CHECKSUM_KEY: "0" * CHECKSUM_LENGTH,  # must be last
    }
    onnx.helper.set_model_props(model, metadata)
    return embed_checksum(model.SerializeToString(deterministic=True))
