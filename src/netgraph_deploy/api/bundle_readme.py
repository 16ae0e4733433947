"""A bundle's README: what it contains, and whose weights they are."""

from netgraph_deploy.goldens.parity import ParityReport
from netgraph_deploy.goldens.report import format_executor, format_status
from netgraph_deploy.release.directory import WEIGHTS_FILE
from netgraph_deploy.release.hub import PINNED_HASHES
from netgraph_deploy.release.release import Release
from netgraph_deploy.reporting.markdown import escape_markdown, format_table
from netgraph_deploy.schema.metadata import UNTRAINED_NOTICE, ModelInfo
from netgraph_deploy.settings import DEFAULT_SOURCE

_OPPONENT_HAND = {
    True: "true: encode states without the other player's hand",
    False: "false: encode states with both hands",
}


def _format_weights_credit(release: Release) -> str:
    if release.untrained:
        return f"**{UNTRAINED_NOTICE}** The weights are under the MIT licence, as netgraph-deploy is."
    if release.hashes.get(WEIGHTS_FILE) == PINNED_HASHES[WEIGHTS_FILE]:
        return (
            f"The weights are DraftZero's [{DEFAULT_SOURCE}](https://huggingface.co/{DEFAULT_SOURCE}), under "
            "[CC BY 4.0](https://creativecommons.org/licenses/by/4.0/), converted to ONNX. "
            "Their `use` head was never trained."
        )
    return "The weights keep the licence of their source. DraftZero's published ones are under CC BY 4.0."


def _format_settings(release: Release) -> str:
    settings = release.architecture.to_config() | {"directions": ", ".join(release.architecture.directions)}
    hides_hand = release.config.get("hide_opponent_hand")
    settings["hide_opponent_hand"] = _OPPONENT_HAND[hides_hand] if isinstance(hides_hand, bool) else "not recorded"
    return format_table(("Setting", "Value"), ((f"`{key}`", str(value)) for key, value in settings.items()), 2)


def format_bundle_readme(release: Release, info: ModelInfo, report: ParityReport) -> str:
    hashes = ((escape_markdown(name), digest) for name, digest in sorted(release.hashes.items()))
    return f"""# {escape_markdown(report["model"])} ({report["precision"]})

A NetGraph, exported by netgraph-deploy. `model.onnx` is self-contained: it takes the encoder's five int32 arrays
on ONNX Runtime {info.min_onnxruntime} or newer. Its sha256 starts with {report["model_sha256"][:12]}.

{format_status(report)}, run by {escape_markdown(format_executor(report))}. The goldens come from
{escape_markdown(report["goldens_origin"])}. `check.json` has the figures, and `netgraph check` repeats the check.

{format_table(("Source file", "sha256"), hashes, 2)}

## Architecture

{_format_settings(release)}

## Credit and licence

{_format_weights_credit(release)}

The network and its encoder are Will Wroble's MageZero design, which DraftZero trains. The games run in XMage.
The goldens' decks come from 17lands' public data, under CC BY 4.0.
"""
