"""DraftZero's and MageZero's training checkpoints."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netgraph_deploy.errors import InputError, add_error_context
from netgraph_deploy.release.encoder import ENCODER_CONFIG, validate_vocabulary_settings
from netgraph_deploy.release.release import Release
from netgraph_deploy.release.sample import SAMPLE_SEEDS, is_synthetic
from netgraph_deploy.release.torch_file import load_torch_file
from netgraph_deploy.release.weights import Weights, get_tensor_shapes, infer_settings, validate_weights
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.schema.vocabulary import Vocabulary

CHECKPOINT_SUFFIXES = (".pt", ".pt.gz", ".pth")
_UNUSED_TENSORS = ("legality_head.", "target_legality_head.")
# torch.compile and DistributedDataParallel add these to a wrapped module's tensor names.
_WRAPPER_PREFIXES = re.compile(r"(?<![^.])(?:_orig_mod|module)\.")
_FLAT_NETWORK = "so this is the older flat network, which is not a NetGraph"


def _to_plain_value(value: Any) -> Any:
    """Tensors and NumPy values as Python values."""
    if isinstance(value, Mapping):
        return {key: _to_plain_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_plain_value(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _read_vocabulary(checkpoint: Mapping[str, Any], key: str) -> Vocabulary:
    vocabulary = _to_plain_value(checkpoint.get(key))
    if not isinstance(vocabulary, Mapping):
        raise InputError(f"there is no {key}, {_FLAT_NETWORK}")
    if vocabulary.get("hash_version") in (None, 1):
        raise InputError(f"{key}.hash_version is {vocabulary.get('hash_version')}, {_FLAT_NETWORK}")
    validate_vocabulary_settings(key, vocabulary)
    return Vocabulary(vocabulary.get("ids"), f"{key}.ids")


def _read_tensors(checkpoint: Mapping[str, Any]) -> Weights:
    keys = ("model_state_dict", "model")
    tensors = next((checkpoint[key] for key in keys if isinstance(checkpoint.get(key), Mapping)), None)
    if tensors is None:
        raise InputError("there is no model_state_dict or model, so it is not a training checkpoint")
    arrays: Weights = {}
    for saved_name, tensor in tensors.items():
        name = _WRAPPER_PREFIXES.sub("", str(saved_name))
        if not hasattr(tensor, "detach") or not tensor.is_floating_point():
            raise InputError(f"{name} is not a floating-point tensor, so this may be another network")
        if name in arrays:
            raise InputError(f"{name} occurs twice, with different wrapper prefixes")
        if not name.startswith(_UNUSED_TENSORS):
            arrays[name] = tensor.detach().float().numpy()
    return arrays


def _validate_stage_order(architecture: Architecture, tensors: Weights) -> None:
    """No key records the stage order, but upstream saves each pass's blocks in it."""
    expected = [node_type.name for node_type in architecture.get_family().stage_order]
    for pass_index in range(architecture.passes):
        prefix = f"local_layers.{pass_index}."
        actual = list(dict.fromkeys(name.split(".")[2] for name in tensors if name.startswith(prefix)))
        if actual != expected and sorted(actual) == sorted(expected):
            raise InputError(
                f"the blocks of pass {pass_index} are saved in the stage order {', '.join(actual)}, so other code "
                f"trained this network; the supported stage order is {', '.join(expected)}"
            )


def _parse_architecture(checkpoint: Mapping[str, Any], tensors: Weights) -> Architecture:
    arch, config = checkpoint.get("arch"), checkpoint.get("config")
    if arch is None and isinstance(config, Mapping):  # DraftZero's latest.pt
        arch = config.get("arch")
    arch = _to_plain_value(arch) or {}
    architecture = Architecture.parse(arch, infer_settings(tensors))
    if architecture.family == "entity":
        if "decision_row" not in arch:
            raise InputError("arch.decision_row is missing; the entity network's value depends on it")
        _validate_stage_order(architecture, tensors)
    return architecture


def read_checkpoint(path: Path, hashes: dict[str, str]) -> Release:
    """The NetGraph in a checkpoint. Any other network is rejected."""
    checkpoint = load_torch_file(path)
    with add_error_context(path):
        if not isinstance(checkpoint, Mapping):
            raise InputError(f"it contains a {type(checkpoint).__name__}, so it is not a training checkpoint")
        if str(checkpoint.get("format")).startswith("dzg-model"):
            raise InputError(
                f"format is {checkpoint['format']!r:.40}: DraftZero v0.2 trains another network, not NetGraph; "
                "use a checkpoint of DraftZero v0.1.0 or MageZero"
            )
        if str(checkpoint.get("net")) == "mlp":
            raise InputError("net is 'mlp', which is another network")
        tensors = _read_tensors(checkpoint)
        edges = _read_vocabulary(checkpoint, "edge_vocab")
        is_resume_file = "vocab" in checkpoint and "feature_vocab" not in checkpoint
        leaves = _read_vocabulary(checkpoint, "vocab" if is_resume_file else "feature_vocab")
        architecture = _parse_architecture(checkpoint, tensors)
        weights = validate_weights(tensors, get_tensor_shapes(architecture, len(leaves), len(edges)))
    config = {
        "name": path.name.removesuffix(".gz").rpartition(".")[0],
        "arch": architecture.to_config(),
        "num_leaves": len(leaves),
        "num_edge_labels": len(edges),
        "parameters": sum(tensor.size for tensor in weights.values()),
        **ENCODER_CONFIG,
    }
    if checkpoint.get("hide_opponent_hand") is not None:
        config["hide_opponent_hand"] = bool(checkpoint["hide_opponent_hand"])
    untrained = any(is_synthetic(seed, weights) for seed in SAMPLE_SEEDS)
    return Release(config, architecture, leaves, edges, weights, hashes, None, untrained)
