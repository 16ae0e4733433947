"""Data and helpers that several test files share."""

import gzip
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from netgraph_deploy import read_goldens
from netgraph_deploy.bundle.model_file import read_model_file
from netgraph_deploy.export.model import build_model
from netgraph_deploy.release.encoder import ENCODER_CONFIG
from netgraph_deploy.release.release import Release
from netgraph_deploy.release.sample import SAMPLE_DIRECTORIES, generate_weights
from netgraph_deploy.release.weights import get_tensor_shapes
from netgraph_deploy.runtime.backends.cpu.backend import CpuBackend
from netgraph_deploy.runtime.scorer import Scorer
from netgraph_deploy.runtime.sessions import create_cpu_session
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.features import TYPE_IDS
from netgraph_deploy.schema.vocabulary import Vocabulary

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
ODD_STATES, GAMES = DATA / "odd-states.jsonl.gz", DATA / "games.jsonl.gz"
SEARCH_TRACE, PLAYED_TRACE = (
    ROOT / "src/netgraph_deploy/benchmarks/data" / f"{x}.jsonl.gz" for x in ("search", "played")
)
SAMPLE_DIRECTORY = SAMPLE_DIRECTORIES["sample"]
SAMPLE_GOLDENS = SAMPLE_DIRECTORY / "goldens.jsonl.gz"
GOLDEN_FILES = {"sample": SAMPLE_GOLDENS, "search": SEARCH_TRACE, "odd": ODD_STATES}
ARCHITECTURES = ("deep", "shallow", "wide")
MAGEZERO_CASES = ("defaults", "down-players", "down-players-scaled", "hidden-registers", "up-down-root", "both")
ENTITY_CASES = ("entity-odd", "entity-root-first")
ENTITY_GOLDENS = SAMPLE_DIRECTORIES["sample-entity"] / "goldens.jsonl.gz"
ENTITY_VOCABULARY = json.loads(ENTITY_GOLDENS.with_name("vocab.json").read_text())
SELF_PLAY_TRACE = SEARCH_TRACE.with_name("selfplay.hdf5")
INVALID_STATES = read_goldens(DATA / "invalid-states.jsonl")
VOCABULARY = json.loads((SAMPLE_DIRECTORY / "vocab.json").read_text())
NETGRAPH = [sys.executable, "-m", "netgraph_deploy"]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits, signals or /proc")
read_records = cache(read_goldens)


def create_release(name, arch, leaf_ids=VOCABULARY["leaf_ids"], goldens=None, edge_ids=VOCABULARY["edge_ids"]):
    """A release with synthetic weights, whose seed is `name`."""
    architecture, leaves, edges = Architecture.parse(arch), Vocabulary(leaf_ids), Vocabulary(edge_ids)
    weights = generate_weights(name, get_tensor_shapes(architecture, len(leaves), len(edges)))
    config = {"name": name, "arch": arch, "num_leaves": len(leaves), "num_edge_labels": len(edges), **ENCODER_CONFIG}
    return Release(config, architecture, leaves, edges, weights, {"seed": name}, goldens, untrained=True)


@cache
def load_case(case):
    """One of ARCHITECTURES, MAGEZERO_CASES or ENTITY_CASES, with upstream's goldens."""
    if case in ENTITY_CASES:
        directory = DATA / "entity" / case.removeprefix("entity-")
        config = json.loads((directory / "checkpoint.json").read_text())
        arch = config["arch"] | {"family": "entity"}
        return create_release(config["name"], arch, goldens=directory / "goldens.jsonl.gz", **ENTITY_VOCABULARY)
    directory = DATA / ("magezero" if case in MAGEZERO_CASES else "architectures") / case
    config = json.loads((directory / ("checkpoint.json" if case in MAGEZERO_CASES else "config.json")).read_text())
    leaf_ids = [leaf for leaf in VOCABULARY["leaf_ids"] if leaf not in config.get("dropped_leaves", ())]
    return create_release(config["name"], config["arch"], leaf_ids, directory / "goldens.jsonl.gz")


def write_release(directory, case="deep"):
    """A test case, or a Release, as a release directory."""
    release = load_case(case) if isinstance(case, str) else case
    directory.mkdir(parents=True)
    (directory / "config.json").write_text(json.dumps(release.config, indent=1))
    vocabularies = {"leaf_ids": release.leaves.ids.tolist(), "edge_ids": release.edges.ids.tolist()}
    (directory / "vocab.json").write_text(json.dumps(vocabularies))
    save_file(release.weights, directory / "model.safetensors")
    if release.goldens:
        shutil.copyfile(release.goldens, directory / "goldens.jsonl.gz")
    return directory


def create_checkpoint(release):
    """A release in the layout that MageZero's trainer saves."""
    import torch

    settings = {
        "format_version": 2,
        "feature_hash_bins": 2**31 - 1,
        "hash_algorithm": "xmage_feature_hash",
        "hash_version": 2,
    }
    return {
        "model_state_dict": {name: torch.tensor(tensor) for name, tensor in release.weights.items()},
        "feature_vocab": {"ids": torch.tensor(release.leaves.ids), **settings},
        "edge_vocab": {"ids": torch.tensor(release.edges.ids), **settings},
        "arch": {key: value for key, value in release.config["arch"].items() if key != "family"},
        "epoch": 3,
    }


def save_checkpoint(checkpoint, path):
    import torch

    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as stream:
        torch.save(checkpoint, stream)
    return path


def write_records(path, records):
    text = "".join(json.dumps(record) + "\n" for record in records).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def read_directory(directory):
    """The content of each file, without the lock file."""
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != ".netgraph-lock"}


def write_unchecked_model(directory, release, precision="fp32", changed_weights=None):
    """A model file that has no self-test and has not been through the export's check."""
    release = replace(release, weights=release.weights | (changed_weights or {}))
    path = directory / f"{precision}.onnx"
    path.write_bytes(build_model(release, precision, self_test=""))
    return read_model_file(path)


def open_cpu_backend(model, threads=1):
    return CpuBackend(model.info, model.path, threads)


def create_scorer(model, cache=True, backend=None):
    return Scorer(model, backend or open_cpu_backend(model), cache)


def evaluate_states(scorer, states):
    return scorer.score(pack_states(states)).scores.split()


def run_graph(builder, threads=1, **feed):
    return create_cpu_session(builder.build_model("test").SerializeToString(), threads).run(None, feed)


def get_expected_scores(golden):
    """A per-node golden's `expected`, in the form that `evaluate` returns."""
    return {key: np.nan_to_num(np.array(value, float), nan=-np.inf) for key, value in golden["expected"].items()}


def assert_same_scores(actual, expected, tolerance=1e-4):
    assert len(actual) == len(expected)
    for actual_scores, expected_scores in zip(actual, expected, strict=True):
        for key in ("priority", "target", "use", "value", "value_x"):
            np.testing.assert_allclose(
                actual_scores[key], expected_scores[key], rtol=0, atol=tolerance, equal_nan=False, err_msg=key
            )


def make_high_fan_in_state(permanent_count, leaves_per_permanent=3, root_leaf_count=0, seed=0):
    """A root over one zone that contains `permanent_count` distinct permanents."""
    rng = np.random.default_rng(seed)
    leaf_count = permanent_count * leaves_per_permanent + root_leaf_count
    permanents = 2 + np.arange(permanent_count)
    parents = np.r_[0, [1] * permanent_count, permanents.repeat(leaves_per_permanent), [0] * root_leaf_count]
    return {
        "indices": np.r_[
            0, TYPE_IDS[2], [TYPE_IDS[4]] * permanent_count, rng.choice(VOCABULARY["leaf_ids"], leaf_count)
        ],
        "values": np.r_[np.zeros(2 + permanent_count, int), rng.integers(0, 9, leaf_count)],
        "edge_child": np.r_[1, permanents, 2 + permanent_count + np.arange(leaf_count)],
        "edge_parent": parents.astype(int),
        "edge_label": rng.choice(VOCABULARY["edge_ids"], 1 + permanent_count + leaf_count),
    }


def mutate_state(state, rng, change_count):
    """A real state with some values, leaves, labels and children changed or swapped."""
    state = {name: np.array(array) for name, array in state.items()}
    leaves, edge_count = np.flatnonzero(~np.isin(state["indices"], TYPE_IDS)), len(state["edge_label"])
    state["values"][rng.choice(leaves, change_count)] = rng.integers(-6, 25, change_count)
    state["indices"][rng.choice(leaves, change_count // 2)] = rng.choice(VOCABULARY["leaf_ids"], change_count // 2)
    for name in ("edge_label", "edge_child"):
        for a, b in rng.integers(edge_count, size=(rng.integers(2 + change_count // 8), 2)):
            state[name][[a, b]] = state[name][[b, a]]
    return state


def shuffle_state(state, rng):
    """The same graph with its nodes and edges permuted, and each new node's old index."""
    nodes, edges = (rng.permutation(len(state[key])) for key in ("indices", "edge_child"))
    arrays, new_index = {key: np.array(array, np.int64) for key, array in state.items()}, np.argsort(nodes)
    shuffled = {key: arrays[key][nodes] for key in ("indices", "values")} | {"edge_label": arrays["edge_label"][edges]}
    return shuffled | {key: new_index[arrays[key][edges]] for key in ("edge_child", "edge_parent")}, nodes


def run_netgraph(*arguments, **options):
    """The command, in a subprocess."""
    return subprocess.run([*NETGRAPH, *map(str, arguments)], capture_output=True, check=False, timeout=600, **options)


def to_packed(states):
    """States in the graph server's layout, without validation."""
    fields = ("indices", "values", "edge_child", "edge_parent", "edge_label")
    packed = {name: [item for state in states for item in np.asarray(state[name]).tolist()] for name in fields}
    for name, field in (("offsets", "indices"), ("edge_offsets", "edge_child")):
        packed[name] = np.cumsum([0, *(len(state[field]) for state in states)])[:-1]
    return packed


def run_python(script, *arguments, **options):
    """The standard output of a script, which may import `tests`."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.check_output(command, cwd=ROOT, text=True, timeout=600, **options)


def limit_cache_entries(backend, entry_count):
    """Change the size of the cache that the parity check uses."""
    backend.capabilities = replace(backend.capabilities, default_cache_entries=entry_count)
    return backend
