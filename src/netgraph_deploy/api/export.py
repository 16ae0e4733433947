"""Exports a source to a directory of the user's."""

import os
from collections.abc import Iterable
from pathlib import Path

from netgraph_deploy.api.bundle_builder import build_bundle
from netgraph_deploy.bundle.writer import install_bundle, require_replaceable
from netgraph_deploy.errors import InputError, require_choice
from netgraph_deploy.files.directories import lock_directory
from netgraph_deploy.goldens.parity import ParityReport
from netgraph_deploy.release.source import Location, find_source
from netgraph_deploy.settings import DEFAULT_SOURCE, Precision, Target
from netgraph_deploy.state_files.discovery import find_state_files


def export_bundle(
    source: Location = DEFAULT_SOURCE,
    output: Location = "bundle",
    *,
    precision: Precision = "fp32",
    target: Target = "onnx",
    states: Location | Iterable[Location] | None = None,
) -> ParityReport:
    """Write a bundle and return its parity report. If the check fails, raise ParityError and write nothing.

    `states` is one or more state files and directories, on which to generate goldens.
    """
    require_choice("precision", precision, Precision)
    require_choice("target", target, Target)
    if (precision, target) == ("int8", "tensorrt"):
        raise InputError("int8 runs on the CPU only; TensorRT accepts fp32, fp16 or bf16")
    output_directory = Path(os.path.expanduser(output)).resolve()  # noqa: PTH111 (works without a home directory)
    require_replaceable(output_directory)
    locations = [states] if isinstance(states, str | os.PathLike) else states or ()
    state_files = find_state_files(list(map(Path, locations))) if states else []
    release = find_source(source).read()
    with (
        build_bundle(release, precision, target, state_files) as (exported, report),
        lock_directory(output_directory),
    ):
        require_replaceable(output_directory)
        install_bundle(exported, output_directory)
    return report
