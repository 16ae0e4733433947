"""Runs `model.onnx` as a user without this package would: python standalone_check.py MODEL GOLDENS.

It imports only NumPy and ONNX Runtime, so that it also runs on versions that the package does not support.
"""

import gzip
import json
import os
import sys
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime as ort

LIMIT = 1e-4
INPUTS = ("indices", "values", "edge_child", "edge_parent", "edge_label")
OUTPUTS = ("priority", "target", "use", "value", "value_x")
HEADS = {0: "priority", 1: "priority", 3: "target", 4: "priority"}


def read_goldens(path):
    content = path.read_bytes()
    return [json.loads(line) for line in (gzip.decompress(content) if path.suffix == ".gz" else content).splitlines()]


def run_batch(session, states):
    """Each state's outputs. A single state is passed as the five arrays alone."""
    feed = {name: np.array([item for state in states for item in state[name]], np.int32) for name in INPUTS}
    offsets, edge_offsets = (np.cumsum([0, *(len(state[name]) for state in states)]) for name in INPUTS[1:3])
    if len(states) > 1:
        feed |= {"offsets": offsets[:-1].astype(np.int32), "edge_offsets": edge_offsets[:-1].astype(np.int32)}
    priority, target, *per_state = session.run(OUTPUTS, feed)
    columns = np.split(priority, offsets[1:-1]), np.split(target, offsets[1:-1]), *per_state
    return [dict(zip(OUTPUTS, row, strict=True)) for row in zip(*columns, strict=True)]


def compute_max_abs_error(golden, outputs):
    """NaN if an output is NaN."""
    head = HEADS.get(golden["graph_type"])
    logits = [np.logaddexp.reduce(outputs[head][nodes]) for nodes in golden["options"]] if head else outputs["use"]
    errors = []
    for key, output in (outputs | {"option_logits": logits}).items():
        if key in golden["expected"]:
            actual, expected = np.ravel(output), np.ravel(np.array(golden["expected"][key], float))
            expected[np.isnan(expected)] = -np.inf  # JSON's null
            differs = actual != expected
            errors.append(np.abs(actual[differs] - expected[differs]).max(initial=0))
    return np.max(errors)


def main(model, goldens_file):
    ort.set_default_logger_severity(3)  # each optional input logs a warning
    session, goldens = ort.InferenceSession(model), read_goldens(Path(goldens_file))
    states = [golden["state"] for golden in goldens]
    modes = {"single": [run_batch(session, [state])[0] for state in states], "batched": run_batch(session, states)}
    errors = {mode: np.max(list(map(compute_max_abs_error, goldens, outputs))) for mode, outputs in modes.items()}
    summary = ", ".join(f"{mode} {error:.2g}" for mode, error in errors.items())
    print(f"ONNX Runtime {ort.__version__}, {len(goldens)} goldens: max abs error {summary} (limit {LIMIT:g})")
    return 0 if all(error <= LIMIT for error in errors.values()) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
