"""Builds a bundle's files in a temporary directory, and checks them there."""

import json
import logging
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from netgraph_deploy.api.bundle_readme import format_bundle_readme
from netgraph_deploy.api.int8_search import find_passing_int8_layers
from netgraph_deploy.bundle.model_file import ModelFile, read_model_file
from netgraph_deploy.bundle.reader import GOLDENS_FILE, MODEL_FILE, README_FILE, REPORT_FILE
from netgraph_deploy.errors import ParityError
from netgraph_deploy.export.model import build_model
from netgraph_deploy.files.fingerprint import get_package_fingerprint
from netgraph_deploy.goldens.parity import ParityReport, check_parity
from netgraph_deploy.goldens.records import Golden, load_goldens, parse_golden, read_goldens, write_goldens
from netgraph_deploy.goldens.report import format_report
from netgraph_deploy.goldens.self_test import format_self_test, run_self_test, select_self_test
from netgraph_deploy.release.release import Release
from netgraph_deploy.runtime.backends.cpu.backend import CpuBackend
from netgraph_deploy.schema.metadata import FORMAT_VERSION
from netgraph_deploy.settings import LOGGER_NAME, Precision, Target

# Operators, not matmuls, take most of such a network's time.
_MAX_WIDTH_WITHOUT_INT8_GAIN = 128

_logger = logging.getLogger(LOGGER_NAME)


def _collect_goldens(release: Release, states: Sequence[Path], path: Path) -> tuple[list[Golden], str, str]:
    """Write the bundle's goldens. Returns them, the text of the self-test, and their origin."""
    records, goldens, origins = [], [], []
    if release.goldens:
        goldens, records = load_goldens(release.goldens), read_goldens(release.goldens)
        origins.append(f"the source's {release.goldens.name}")
    self_test = select_self_test(goldens, [golden.state for golden in goldens]) if goldens else []
    if states or not release.goldens:
        from netgraph_deploy.goldens.generator import generate_goldens, generate_self_test

        generated, origin = generate_goldens(release, states)
        records, goldens = records + generated, [*goldens, *map(parse_golden, generated)]
        origins.append(origin)
        self_test = self_test or generate_self_test(release)
    write_goldens(path, records)
    return goldens, format_self_test(self_test), " and ".join(origins)


def _check_model(model: ModelFile, goldens: Sequence[Golden]) -> ParityReport:
    _logger.info("Checking %d goldens", len(goldens))
    with closing(CpuBackend(model.info, model.read_bytes(), threads=1)) as backend:
        report = check_parity(model, backend, goldens)
        if report["passed"] and not (self_test := run_self_test(model, backend))["passed"]:
            return self_test
    return report


@contextmanager
def build_bundle(
    release: Release, precision: Precision, target: Target, states: Sequence[Path]
) -> Iterator[tuple[Path, ParityReport]]:
    """A temporary directory with the bundle's files, and its report. Raises ParityError if the check fails."""
    with tempfile.TemporaryDirectory(prefix="netgraph-export-") as name:
        directory = Path(name)
        goldens, self_test, origin = _collect_goldens(release, states, directory / GOLDENS_FILE)

        def write_model(int8_layers: Collection[str] | None = None) -> ModelFile:
            (directory / MODEL_FILE).write_bytes(build_model(release, precision, self_test, int8_layers))
            return read_model_file(directory / MODEL_FILE)

        if precision == "int8":
            if (width := release.architecture.d_model) <= _MAX_WIDTH_WITHOUT_INT8_GAIN:
                _logger.warning(
                    "At d_model %d, fp32 is about as fast as int8 and is exact; export fp32 unless `netgraph bench` "
                    "shows a gain on your processor.",
                    width,
                )
            model, report = find_passing_int8_layers(release.architecture, goldens, write_model, _check_model)
        else:
            report = _check_model(model := write_model(), goldens)
        report["netgraph_bundle_format"], report["goldens_origin"] = FORMAT_VERSION, origin
        report["package_fingerprint"] = get_package_fingerprint()
        if not report["passed"]:
            raise ParityError(f"{format_report(report)}\n\nNo bundle was written.", report)
        if target == "tensorrt":
            from netgraph_deploy.runtime.backends.partitioned.tensorrt.engines import write_engine

            write_engine(model, directory)
        (directory / REPORT_FILE).write_bytes(json.dumps(report, indent=1).encode() + b"\n")
        (directory / README_FILE).write_bytes(
            format_bundle_readme(release, model.info, report).encode(errors="replace")
        )
        yield directory, report
