"""What a bundle contains, from its files alone. No model runs."""

from typing import Any, TypedDict, cast

from netgraph_deploy.bundle.reader import Bundle
from netgraph_deploy.goldens.parity import ParityReport
from netgraph_deploy.goldens.report import format_executor, format_status
from netgraph_deploy.reporting.terminal import format_terminal_table
from netgraph_deploy.schema.metadata import UNTRAINED_NOTICE
from netgraph_deploy.settings import Precision


class BundleDescription(TypedDict):
    path: str
    model: str
    model_sha256: str
    source_hashes: dict[str, str]
    untrained: bool
    precision: Precision
    format_version: int
    min_onnxruntime: str
    architecture: dict[str, Any]
    hide_opponent_hand: bool | None
    leaf_ids: int
    edge_ids: int
    parity: ParityReport | None
    """The export's report. A bare model has none."""


def describe_bundle(bundle: Bundle) -> BundleDescription:
    info = bundle.model.info
    return BundleDescription(
        path=str(bundle.directory or bundle.model.path),
        model=info.name,
        model_sha256=bundle.model.sha256,
        source_hashes=info.source_hashes,
        untrained=info.untrained,
        precision=info.precision,
        format_version=info.format_version,
        min_onnxruntime=info.min_onnxruntime,
        architecture=info.architecture.to_config(),
        hide_opponent_hand=info.config.get("hide_opponent_hand"),
        leaf_ids=len(info.leaves),
        edge_ids=len(info.edges),
        parity=cast(ParityReport, bundle.read_report()) if bundle.directory else None,
    )


def format_description(description: BundleDescription) -> str:
    rows = [
        ("path", description["path"]),
        ("model.onnx sha256", description["model_sha256"]),
        *((f"source {name}", digest) for name, digest in sorted(description["source_hashes"].items())),
        ("precision", description["precision"]),
        ("format version", "{format_version}, for ONNX Runtime {min_onnxruntime} or newer".format_map(description)),
        ("vocabulary", "{leaf_ids:,} leaves, {edge_ids:,} edge labels".format_map(description)),
        *((f"arch.{key}", str(value)) for key, value in description["architecture"].items()),
    ]
    if description["hide_opponent_hand"] is not None:
        rows.append(("hide_opponent_hand", str(description["hide_opponent_hand"])))
    if parity := description["parity"]:
        rows.append(("at export", f"{format_status(parity)}, run by {format_executor(parity)}"))
        rows.append(("goldens", parity.get("goldens_origin", "origin not recorded")))
        if kept_layers := parity.get("int8_layers_kept_in_fp32"):
            rows.append(("kept in fp32", ", ".join(kept_layers)))
    else:
        rows.append(("at export", "no parity report: this is a bare model"))
    header = ("model", f"{description['model']!r} ({description['model_sha256'][:12]})")
    return format_terminal_table(header, rows, text_columns=2) + f"\n{UNTRAINED_NOTICE}" * description["untrained"]
