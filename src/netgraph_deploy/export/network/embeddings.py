"""The embedding tables, each with zero rows for the tokens to which it does not apply."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.export.folded_weights import Array
from netgraph_deploy.export.network.linear import LinearEmitter
from netgraph_deploy.export.plan.local import LocalTokens
from netgraph_deploy.onnx_builder import Value
from netgraph_deploy.release.release import Release
from netgraph_deploy.schema.architecture import VALUE_SCALE
from netgraph_deploy.schema.features import NodeType


class Embeddings:
    def __init__(self, emitter: LinearEmitter, release: Release) -> None:
        weights, arch = release.weights, release.architecture
        types, zero = np.zeros((len(NodeType), arch.d_model)), np.zeros((1, arch.d_model))
        types[[*arch.node_types, NodeType.LEAF]] = weights["type_embedding.weight"]
        # LEAF is the type of the padding row and the zero row.
        self.type_vectors: Array = np.concatenate([types[: NodeType.LEAF], zero])
        self.types = emitter.add_weight("embedding/type", self.type_vectors)

        leaves = np.concatenate([zero, weights["embedding.weight"]]) + types[NodeType.LEAF]
        self._leaves = emitter.add_weight("embedding/leaf", np.concatenate([zero.repeat(NodeType.LEAF, 0), leaves]))

        self._is_scaled = arch.value_encoding == "scaled"
        if self._is_scaled:
            values = weights["value_vector"].astype(np.float64)[None] / VALUE_SCALE
        else:
            values = np.concatenate([weights["value_embedding.weight"], zero])
        self._values = emitter.add_weight("embedding/value", values)

        labels: list[NDArray[Any]] = [weights["edge_embedding.weight"], zero]
        if "both" in arch.directions:
            labels.append(labels[0].astype(np.float64) + weights["from_parent"])
        self._labels = emitter.add_weight("embedding/label", np.concatenate(labels))

    def emit_constant_part(self, tokens: LocalTokens) -> Value:
        """The part of each token that no pass changes."""
        values = tokens.value * self._values if self._is_scaled else self._values[tokens.value]
        return self._leaves[tokens.leaf] + values + self._labels[tokens.label]
