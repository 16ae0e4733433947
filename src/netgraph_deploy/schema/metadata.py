"""The metadata of `model.onnx`. docs/bundle.md describes it for other languages."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypedDict, cast, get_args

from netgraph_deploy.errors import InputError
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.schema.features import PLAYER_NAME_IDS
from netgraph_deploy.schema.vocabulary import Vocabulary
from netgraph_deploy.settings import Precision

FORMAT_VERSION = 3
SUPPORTED_FORMAT_VERSIONS = (1, 2, 3)
MIN_ONNXRUNTIME = "1.18"  # the version that MageZero's XMage fork pins

UNTRAINED_NOTICE = "The model has untrained synthetic weights; use it only for tests and benchmarks."

_PREFIX = "netgraph."
BOUNDARY_KEY = _PREFIX + "boundary"
MANIFEST_KEY = _PREFIX + "weights"
SELF_TEST_KEY = _PREFIX + "self_test"
CHECKSUM_KEY = _PREFIX + "sha256"


class WeightRecord(TypedDict):
    """An entry of the manifest, which is keyed by initializer name. The stored tensor is the weight times `scale`."""

    dtype: str
    shape: list[int]
    scale: float


def parse_format_version(version: object) -> int:
    """Reject a format that a later release wrote."""
    supported = [str(number) for number in SUPPORTED_FORMAT_VERSIONS]
    if str(version) not in supported:
        raise InputError(
            f"unsupported format_version {version!s:.20} (supported: {', '.join(supported)}); upgrade netgraph-deploy"
        )
    return int(str(version))


@dataclass(frozen=True)
class ModelInfo:
    """What a host needs to know about a model."""

    config: dict[str, Any]
    leaves: Vocabulary
    edges: Vocabulary
    precision: Precision
    untrained: bool
    source_hashes: dict[str, str]
    cache_parts: int
    """Rows of d_model floats in one subtree cache entry."""
    result_tokens: int
    """Rows in one result cache entry; 0 in format version 1, which has no result cache."""
    min_onnxruntime: str
    format_version: int = FORMAT_VERSION

    @property
    def name(self) -> str:
        return str(self.config.get("name", "unnamed"))

    @cached_property
    def architecture(self) -> Architecture:
        return Architecture.parse(self.config["arch"])

    @cached_property
    def omitted_leaf_ids(self) -> tuple[int, ...]:
        """Leaves that training left out of the vocabulary on purpose. They do not count against coverage."""
        return PLAYER_NAME_IDS if (self.leaves.lookup(PLAYER_NAME_IDS) < 0).all() else ()

    @property
    def default_cache_entries(self) -> int:
        """The size of a subtree cache in host memory."""
        family, entry_bytes = self.architecture.get_family(), 4 * self.cache_parts * self.architecture.d_model
        return max(1, min(family.default_cache_entries, family.max_default_cache_bytes // entry_bytes))

    def to_metadata(self) -> dict[str, str]:
        """Flat text entries. Those that a host needs are readable without a JSON parser."""
        entries = {
            "format_version": str(self.format_version),
            "config": json.dumps(self.config, sort_keys=True),
            "leaf_ids": ",".join(map(str, self.leaves.ids)),
            "edge_ids": ",".join(map(str, self.edges.ids)),
            "omitted_leaf_ids": ",".join(map(str, self.omitted_leaf_ids)),
            "precision": self.precision,
            "untrained": json.dumps(self.untrained),
            "source_hashes": json.dumps(self.source_hashes, sort_keys=True),
            "cache_parts": str(self.cache_parts),
            "row_width": str(self.architecture.d_model),
            "result_tokens": str(self.result_tokens),
            "default_cache_entries": str(self.default_cache_entries),
            "family": self.architecture.family,
            "value_token": self.architecture.value_token,
            "min_onnxruntime": self.min_onnxruntime,
        }
        return {_PREFIX + key: value for key, value in entries.items()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Self:
        if _PREFIX + "format_version" not in metadata:
            raise InputError("the file is corrupt, or is not a model that `netgraph export` wrote")
        entries = {key.removeprefix(_PREFIX): value for key, value in metadata.items()}
        format_version = parse_format_version(entries["format_version"])
        try:
            if entries["precision"] not in get_args(Precision):
                raise InputError(f"unsupported precision {entries['precision']!r:.20}; upgrade netgraph-deploy")
            return cls(
                config=json.loads(entries["config"]),
                leaves=Vocabulary(json.loads(f"[{entries['leaf_ids']}]")),
                edges=Vocabulary(json.loads(f"[{entries['edge_ids']}]")),
                precision=cast(Precision, entries["precision"]),
                untrained=json.loads(entries["untrained"]),
                source_hashes=json.loads(entries["source_hashes"]),
                cache_parts=int(entries["cache_parts"]),
                result_tokens=int(entries.get("result_tokens", 0)),
                min_onnxruntime=entries.get("min_onnxruntime", MIN_ONNXRUNTIME),
                format_version=format_version,
            )
        except KeyError as error:
            raise InputError(f"the metadata has no {error}, so the file is corrupt; copy or export it again") from None
