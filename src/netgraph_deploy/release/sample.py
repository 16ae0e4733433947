"""Synthetic weights, generated from a seed. They have the cost of real ones and are untrained."""

import hashlib
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.release.weights import Shapes, Weights
from netgraph_deploy.schema.families import FAMILIES, Family

SAMPLE = "sample"
SAMPLE_SEEDS = (SAMPLE, "entity-sample")
"""The names in the samples' configs."""
SAMPLE_DIRECTORIES = {
    family.sample_name: Path(__file__).absolute().parent / "data" / family.sample_name for family in FAMILIES.values()
}


def get_sample_goldens(family: Family) -> Path:
    return SAMPLE_DIRECTORIES[family.sample_name] / "goldens.jsonl.gz"


def _get_gain(name: str) -> float:
    if name.startswith(("priority_head", "target_head", "binary_head")):
        return 4.0
    return 2.5 if name.startswith("value_head") or name.endswith("in_proj_weight") else 1.25


def generate_tensor(seed: str, name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
    stream = hashlib.shake_256(f"{seed}/{name}".encode()).digest(2 * math.prod(shape))
    uniform = np.frombuffer(stream, "<i2").reshape(shape) / 32768
    if "embedding" in name:
        tensor = uniform * 0.0625
    elif name == "cls":
        tensor = uniform
    elif name.endswith("bias"):
        tensor = uniform * 0.125
    elif "norm" in name:
        tensor = 1 + uniform * 0.5
    else:
        tensor = uniform * _get_gain(name) / math.sqrt(shape[-1])
    return np.asarray(tensor, np.float32)


def generate_weights(seed: str, shapes: Shapes) -> Weights:
    """Every tensor. `seed` is the config's name."""
    return {name: generate_tensor(seed, name, shape) for name, shape in shapes.items()}


def is_synthetic(seed: str, weights: Weights) -> bool:
    """Whether weights that were read from a file were generated from `seed`."""
    return np.array_equal(weights["cls"], generate_tensor(seed, "cls", weights["cls"].shape))
