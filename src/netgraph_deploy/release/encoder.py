"""The encoder constants that a source must share with this package."""

from collections.abc import Mapping
from typing import Any

from netgraph_deploy.errors import InputError
from netgraph_deploy.schema.features import HASH_BINS, VALUE_BOUNDS, NodeType

ENCODER_CONFIG: dict[str, Any] = {
    "node_types": {node_type.name: node_type.value for node_type in NodeType},
    "value_bounds": list(VALUE_BOUNDS),
    "feature_hash": {"bins": HASH_BINS},
}
_VOCABULARY_SETTINGS = {
    "format_version": 2,
    "hash_version": 2,
    "hash_algorithm": "xmage_feature_hash",
    "feature_hash_bins": HASH_BINS,
}


def _require_value(key: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise InputError(f"{key} is {actual!r:.200}, but the supported encoder has {expected!r}")


def validate_encoder_config(config: Mapping[str, Any]) -> None:
    """Reject a config.json that was written for another encoder."""
    for key in ("node_types", "value_bounds"):
        _require_value(key, config.get(key), ENCODER_CONFIG[key])
    feature_hash = config.get("feature_hash")
    _require_value(
        "feature_hash.bins", feature_hash.get("bins") if isinstance(feature_hash, Mapping) else None, HASH_BINS
    )


def validate_vocabulary_settings(name: str, vocabulary: Mapping[str, Any]) -> None:
    """Reject a checkpoint's vocabulary whose ids another hash function produced. Absent settings pass."""
    for key, expected in _VOCABULARY_SETTINGS.items():
        if vocabulary.get(key) is not None:
            _require_value(f"{name}.{key}", vocabulary[key], expected)
