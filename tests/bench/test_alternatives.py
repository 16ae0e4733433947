"""The fastest alternatives to this package. A failure or an incorrect result is reported, not hidden."""

import copy
import time
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_structure, tree_unflatten

from netgraph_deploy.benchmarks.calls import call_evaluate
from netgraph_deploy.benchmarks.timer import BenchmarkCase, time_interleaved
from netgraph_deploy.benchmarks.traces import create_batches
from netgraph_deploy.runtime.sessions import create_cpu_session
from netgraph_deploy.schema.batch_parser import pack_states
from tests.support import GAMES, SAMPLE_GOLDENS, read_records


def get_eager(reference, _):
    return reference


def compile_reference(reference, _):
    compiled = copy.copy(reference)
    compiled.network = torch.compile(reference.network, dynamic=True)
    return compiled


class FlatInputs(torch.nn.Module):
    """An ONNX file takes a flat list of tensors."""

    def __init__(self, network, structure):
        super().__init__()
        self.network, self.structure = network, structure

    def forward(self, *tensors):
        return self.network(tree_unflatten(tensors, self.structure))


def export_with_dynamo(module, inputs, path, names):
    sizes = tuple({tensor.dim() - 1: torch.export.Dim.AUTO} for tensor in inputs)
    torch.onnx.export(module, inputs, path, input_names=names, dynamic_shapes=(sizes,), verbose=False)


def export_with_tracing(module, inputs, path, names):
    axes = {name: {tensor.dim() - 1: f"{name}_size"} for name, tensor in zip(names, inputs, strict=True)}
    torch.onnx.export(module, inputs, path, input_names=names, dynamic_axes=axes, dynamo=False)


def export_reference(export, reference, directory):
    """From a state that has several nodes of every type, with every tensor's size left free."""
    batches = (reference.collate(pack_states([line["state"]])) for line in read_records(GAMES))
    example = next(batch for batch in batches if all(len(stage.nodes) > 1 for stage in batch.stages["up"][:-1]))
    names = [f"input{index}" for index in range(len(tree_leaves(example)))]
    flat = FlatInputs(reference.network, tree_structure(example)).eval()
    export(flat, tuple(tree_leaves(example)), directory / "plain.onnx", names)
    session, on_runtime = create_cpu_session(directory / "plain.onnx", threads=1), copy.copy(reference)
    used = {node.name for node in session.get_inputs()}

    def run(batch):
        feed = {name: t.numpy() for name, t in zip(names, tree_leaves(batch), strict=True) if name in used}
        return tree_map(torch.from_numpy, session.run(None, feed))

    on_runtime.network = run
    return on_runtime


ALTERNATIVES = {
    "eager, batch 32": (get_eager, 32),
    "torch.compile": (compile_reference, 1),
    "torch.onnx": (partial(export_reference, export_with_dynamo), 1),
    "torch.onnx, traced": (partial(export_reference, export_with_tracing), 1),
}


@pytest.mark.parametrize("name", ALTERNATIVES)
def test_alternative(reference, workloads, note, tmp_path, name):
    prepare, size = ALTERNATIVES[name]
    batches, started = create_batches(workloads["goldens"], size), time.perf_counter()
    try:
        net = prepare(reference, tmp_path)
        values = [scores["value_x"] for batch in batches for scores in call_evaluate(net, batch)]
    except Exception as error:
        note(f"FAILS: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
        pytest.xfail("the alternative does not run")
    first_pass = time.perf_counter() - started
    error = np.abs(
        np.array(values) - [line["expected"]["value_x"] for line in read_records(SAMPLE_GOLDENS)][: len(values)]
    )

    def evaluate_unbatched(batch):
        return [call_evaluate(reference, [position]) for position in batch]

    cases = {name: BenchmarkCase(partial(call_evaluate, net)), "eager": BenchmarkCase(evaluate_unbatched)}
    samples = time_interleaved(cases, batches)
    mean_ms, eager_ms = np.mean(samples[name]), np.mean(samples["eager"])
    status = "correct" if error.max() < 1e-4 else "INCORRECT"
    note(
        f"{mean_ms / size:.2f} ms per state, {eager_ms / mean_ms:.2f}x single eager calls, {status} "
        f"(value_x within {error.max():.1g}); set-up and first pass {first_pass:.0f} s"
    )
    assert len(samples[name]) == len(batches)
