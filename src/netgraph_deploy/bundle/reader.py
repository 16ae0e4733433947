"""Opens a bundle, and rejects a corrupt one."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from netgraph_deploy.bundle.file_snapshot import FileSnapshot, read_snapshot
from netgraph_deploy.bundle.model_file import ModelFile, read_model_file
from netgraph_deploy.errors import InputError, add_error_context
from netgraph_deploy.files.checksums import CHECKSUMS_FILE, read_checksums, verify_checksum
from netgraph_deploy.files.directories import PENDING, resolve_file
from netgraph_deploy.files.file_version import get_file_versions
from netgraph_deploy.files.json_files import parse_object, read_json
from netgraph_deploy.files.paths import require_file
from netgraph_deploy.schema.metadata import parse_format_version

MODEL_FILE, GOLDENS_FILE, REPORT_FILE = "model.onnx", "goldens.jsonl.gz", "check.json"
ENGINE_FILE, ENGINE_METADATA_FILE = "network.engine", "engine.json"
README_FILE, GENERATED_README_FILE = "README.md", "README.generated.md"
# The README is not verified, because users edit it.
VERIFIED_FILES = (MODEL_FILE, GOLDENS_FILE, REPORT_FILE, ENGINE_FILE, ENGINE_METADATA_FILE)
FORMAT_KEY = "netgraph_bundle_format"
_HINT = "copy or export the bundle again"
_MAX_READ_RETRIES = 20  # one export changes the directory up to nine times


@dataclass(frozen=True)
class Bundle:
    """A verified model and, unless it is a bare file, its directory and the other files of the same export."""

    model: ModelFile
    directory: Path | None = None
    files: Mapping[str, FileSnapshot] = field(default_factory=dict)

    def get_file(self, name: str) -> Path:
        """The current file, which a later export may have replaced."""
        if self.directory is None:
            raise InputError(f"{self.model.path} is a bare model with no {name}; specify its whole bundle")
        return resolve_file(self.directory, name)

    def get_snapshot(self, name: str) -> FileSnapshot:
        """The file that was verified with the model."""
        path = self.get_file(name)
        if name not in self.files:
            raise InputError(f"{path} is not listed in {CHECKSUMS_FILE}; {_HINT}")
        return self.files[name]

    def read_report(self) -> dict[str, Any]:
        return parse_object(self.get_snapshot(REPORT_FILE).read_bytes())

    def drop_content(self) -> "Bundle":
        """A copy that retains none of the files' bytes."""
        files = {name: snapshot.drop_content() for name, snapshot in self.files.items()}
        return Bundle(self.model.drop_content(), self.directory, files)


def is_bundle(directory: Path) -> bool:
    """Whether an export wrote this directory, which may have been corrupted since."""
    for path in (directory / PENDING / REPORT_FILE, directory / REPORT_FILE):  # an export moves the first to the second
        with suppress(InputError, OSError):
            return FORMAT_KEY in read_json(path)
    return False


def is_model_location(path: Path) -> bool:
    """Whether a path names a bundle or a bare model, as opposed to a source."""
    return is_bundle(path) or (path / MODEL_FILE).exists() or (path.suffix == ".onnx" and not path.is_dir())


def _read_directory(directory: Path) -> Bundle:
    paths = {name: resolve_file(directory, name) for name in (*VERIFIED_FILES, CHECKSUMS_FILE)}
    if [name for name, path in paths.items() if path.exists()] == [MODEL_FILE] and not is_bundle(directory):
        return Bundle(read_model_file(paths[MODEL_FILE]))
    report = read_json(paths[REPORT_FILE])
    with add_error_context(directory):
        parse_format_version(report.get(FORMAT_KEY))
    checksums = read_checksums(require_file(paths[CHECKSUMS_FILE]))
    for name in (MODEL_FILE, GOLDENS_FILE, REPORT_FILE):
        if name not in checksums:
            raise InputError(f"{paths[CHECKSUMS_FILE]} does not list {name}; {_HINT}")
    model = read_model_file(paths[MODEL_FILE])
    files = {name: read_snapshot(paths[name]) for name in VERIFIED_FILES if name in checksums and name != MODEL_FILE}
    for snapshot in (model, *files.values()):
        verify_checksum(snapshot.path, checksums, _HINT, snapshot.sha256, snapshot.content)
    return Bundle(model, directory, files)


def open_bundle(path: Path) -> Bundle:
    """Read and verify a bundle or a bare model file. A later export does not affect the result."""
    if not path.is_dir():
        if path.name != MODEL_FILE or not is_bundle(path.parent):
            return Bundle(read_model_file(path))
        path = path.parent
    # Files of two exports fail their checksums, which is no fault of the bundle if they changed during the read.
    watched = [directory / name for directory in (path / PENDING, path) for name in (*VERIFIED_FILES, CHECKSUMS_FILE)]
    for _ in range(_MAX_READ_RETRIES):
        versions = get_file_versions(watched)
        try:
            return _read_directory(path)
        except (InputError, FileNotFoundError):
            if get_file_versions(watched) == versions:
                raise
    return _read_directory(path)
