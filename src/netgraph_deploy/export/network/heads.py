"""The four heads, which produce result rows."""

import numpy as np

from netgraph_deploy.export.folded_weights import Linear, fold_layer_norm, load_linear, stack_layers
from netgraph_deploy.export.network.layers import emit_norm
from netgraph_deploy.export.network.linear import LinearEmitter
from netgraph_deploy.export.plan.sequence import SequencePlan
from netgraph_deploy.onnx_builder import Value
from netgraph_deploy.release.release import Release
from netgraph_deploy.schema.graph_constants import RESULT_WIDTH

_FIRST_COLUMNS = {"priority_head": 0, "target_head": 1, "binary_head": 0, "value_head": 2}


def _emit_head_group(emitter: LinearEmitter, release: Release, x: Value, name: str, heads: tuple[str, ...]) -> Value:
    """[rows, RESULT_WIDTH]: each head's outputs in its columns, and the flag."""
    arch, weights = release.architecture, release.weights
    layers = [fold_layer_norm(head, weights, f"{head}.0.", "global_layers.norm") for head in heads]
    hidden = stack_layers(f"heads/{name}/hidden", *layers)
    weight, bias = np.zeros((RESULT_WIDTH, len(heads), arch.head_hidden)), np.ones(RESULT_WIDTH)
    bias[:-1] = 0
    for head_index, head in enumerate(heads):
        layer = load_linear(head, weights, f"{head}.2.", hidden.output_bound)
        scale = 0.5 if head == "value_head" and arch.value_loss == "ce" else 1.0
        columns = slice(_FIRST_COLUMNS[head], _FIRST_COLUMNS[head] + len(layer.bias))
        weight[columns, head_index], bias[columns] = layer.weight * scale, layer.bias * scale
    output = Linear(f"heads/{name}/output", weight.reshape(RESULT_WIDTH, -1), bias, hidden.output_bound)
    # This is ReLU, but keeps a NaN that the Relu operator may turn into 0.
    return emitter.emit_float32_linear(emitter.builder.LeakyRelu(emitter.emit_linear(x, hidden), alpha=0.0), output)


def emit_heads(emitter: LinearEmitter, release: Release, plan: SequencePlan, queries: Value, cached: Value) -> Value:
    """Each token's result row: the computed one, or that in `cached`."""
    builder = emitter.builder
    normalized = emit_norm(builder, queries, release.architecture.d_model)
    node_rows = _emit_head_group(
        emitter, release, normalized[plan.node_query], "node", ("priority_head", "target_head")
    )
    state_rows = _emit_head_group(
        emitter, release, normalized[plan.state_query], "state", ("binary_head", "value_head")
    )
    if plan.value_weights is not None:
        state_rows = builder.ReduceSum(state_rows[plan.value_index] * plan.value_weights, [1], keepdims=0)
    return builder.ScatterND(builder.ScatterND(cached, plan.node_result, node_rows), plan.state_result, state_rows)
