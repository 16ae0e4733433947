"""DraftZero's graph network, exported and fast. `import netgraph_deploy as r` replaces `gnn_release`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from netgraph_deploy.errors import (
    InputError,
    NetGraphError,
    NonFiniteError,
    NotFoundError,
    ParityError,
    SetupError,
    StateError,
)

if TYPE_CHECKING:
    from netgraph_deploy.api.check import check
    from netgraph_deploy.api.compare import compare
    from netgraph_deploy.api.evaluator import Evaluator
    from netgraph_deploy.api.export import export_bundle
    from netgraph_deploy.api.gnn_release import evaluate, load
    from netgraph_deploy.api.server_check import check_against
    from netgraph_deploy.goldens.records import read_goldens
    from netgraph_deploy.schema import features as gn
    from netgraph_deploy.schema.decisions import Decision, option_logits, priors
    from netgraph_deploy.schema.features import NodeType, feature_id, node_types

__all__ = [
    "Decision",
    "Evaluator",
    "InputError",
    "NetGraphError",
    "NodeType",
    "NonFiniteError",
    "NotFoundError",
    "ParityError",
    "SetupError",
    "StateError",
    "check",
    "check_against",
    "compare",
    "evaluate",
    "export_bundle",
    "feature_id",
    "gn",
    "load",
    "node_types",
    "option_logits",
    "priors",
    "read_goldens",
]

# Telemetry is opt-in: set either variable to 0. Both libraries read theirs once, when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `netgraph --help` imports neither NumPy nor ONNX Runtime.
_LAZY_EXPORTS = {
    "api.evaluator": ("Evaluator",),
    "api.export": ("export_bundle",),
    "api.gnn_release": ("evaluate", "load"),
    "api.check": ("check",),
    "api.server_check": ("check_against",),
    "api.compare": ("compare",),
    "goldens.records": ("read_goldens",),
    "schema.features": ("gn", "NodeType", "feature_id", "node_types"),
    "schema.decisions": ("Decision", "option_logits", "priors"),
}


def __getattr__(name: str) -> Any:
    for module_name, names in _LAZY_EXPORTS.items():
        if name in names:
            module = import_module(f"{__name__}.{module_name}")
            globals()[name] = module if name == "gn" else getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
