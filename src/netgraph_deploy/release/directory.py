"""A release as files: config, vocabulary, weights and, optionally, goldens."""

from collections.abc import Mapping
from pathlib import Path

from netgraph_deploy.errors import InputError, add_error_context
from netgraph_deploy.files.checksums import CHECKSUMS_FILE, read_checksums, verify_checksum
from netgraph_deploy.files.json_files import read_json
from netgraph_deploy.release.encoder import validate_encoder_config
from netgraph_deploy.release.release import Release
from netgraph_deploy.release.sample import SAMPLE_DIRECTORIES, generate_weights, is_synthetic
from netgraph_deploy.release.weights import get_tensor_shapes, read_safetensors, validate_weights
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.schema.vocabulary import Vocabulary

CONFIG_FILE, VOCABULARY_FILE, WEIGHTS_FILE = "config.json", "vocab.json", "model.safetensors"
REQUIRED_FILES = (CONFIG_FILE, VOCABULARY_FILE, WEIGHTS_FILE)
GOLDENS_FILES = ("goldens.jsonl.gz", "goldens.jsonl")
"""In order of preference."""


def hash_release_directory(directory: Path, pinned: Mapping[str, str] = {}) -> dict[str, str]:
    """The hash of each file that an export reads, verified against `pinned` and the directory's own checksums."""
    listed = read_checksums(directory / CHECKSUMS_FILE) if (directory / CHECKSUMS_FILE).exists() else {}
    names = [name for name in REQUIRED_FILES if name != WEIGHTS_FILE or directory not in SAMPLE_DIRECTORIES.values()]
    names += [name for name in GOLDENS_FILES if (directory / name).exists()][:1]
    return {name: verify_checksum(directory / name, {**listed, **pinned}, "download it again") for name in names}


def read_release_directory(directory: Path, hashes: dict[str, str]) -> Release:
    """Read the files that `hashes` lists. If the weights are not among them, synthetic ones are generated."""
    config, vocabularies = read_json(directory / CONFIG_FILE), read_json(directory / VOCABULARY_FILE)
    with add_error_context(directory / VOCABULARY_FILE):
        leaves, edges = (Vocabulary(vocabularies.get(key), key) for key in ("leaf_ids", "edge_ids"))
    with add_error_context(directory / CONFIG_FILE):
        architecture = Architecture.parse(config.get("arch"))
        validate_encoder_config(config)
        for key, vocabulary in (("num_leaves", leaves), ("num_edge_labels", edges)):
            if config.get(key, len(vocabulary)) != len(vocabulary):
                raise InputError(f"{key} is {config[key]}, but {VOCABULARY_FILE} lists {len(vocabulary)}")
    shapes, seed = get_tensor_shapes(architecture, len(leaves), len(edges)), str(config.get("name"))
    if WEIGHTS_FILE in hashes:
        with add_error_context(directory / WEIGHTS_FILE):
            weights = validate_weights(read_safetensors(directory / WEIGHTS_FILE), shapes)
    else:
        weights = generate_weights(seed, shapes)
    goldens = next((directory / name for name in GOLDENS_FILES if name in hashes), None)
    return Release(config, architecture, leaves, edges, weights, hashes, goldens, is_synthetic(seed, weights))
