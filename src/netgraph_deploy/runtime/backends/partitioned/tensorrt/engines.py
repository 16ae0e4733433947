"""Engine files, each with metadata that records what it was built from and for."""

import json
import logging
import platform
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.bundle.reader import ENGINE_FILE, ENGINE_METADATA_FILE, Bundle
from netgraph_deploy.errors import InputError, SetupError
from netgraph_deploy.files.cache_directory import create_cache_key, use_cache_entry
from netgraph_deploy.files.directories import replace_files, resolve_file
from netgraph_deploy.files.fingerprint import get_package_fingerprint
from netgraph_deploy.files.json_files import parse_object, read_json
from netgraph_deploy.runtime.backends.partitioned.cuda_device import CudaDevice
from netgraph_deploy.runtime.backends.partitioned.tensorrt.library import get_library_name, import_tensorrt, is_rtx
from netgraph_deploy.settings import LOGGER_NAME

type EngineMetadata = dict[str, str | None]

_logger = logging.getLogger(LOGGER_NAME)


def _describe_engine(model: ModelFile, gpu_name: str | None) -> EngineMetadata:
    trt = import_tensorrt()
    return {
        "model_sha256": model.sha256,
        "package_fingerprint": get_package_fingerprint(),
        "library": get_library_name(trt),
        "platform": f"{sys.platform} {platform.machine()}",
        "gpu": None if is_rtx(trt) else gpu_name,  # an RTX engine is portable between the cards that it supports
    }


def _build_engine(model: ModelFile, directory: Path, metadata: EngineMetadata, gpu_index: int) -> None:
    _logger.info("Building an engine with %s", metadata["library"])
    with tempfile.TemporaryDirectory(prefix="netgraph-engine-") as temporary:
        # An export may have replaced `model.path` since it was verified.
        (model_copy := Path(temporary) / model.path.name).write_bytes(model.read_bytes())
        arguments = map(str, (model_copy, directory / ENGINE_FILE, gpu_index))
        command = [sys.executable, "-m", f"{__package__}.engine_builder", *arguments]
        status = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, check=False).returncode
    if status:
        raise SetupError(f"{metadata['library']} could not build an engine (exit status {status}); its log is above")
    (directory / ENGINE_METADATA_FILE).write_text(json.dumps(metadata, indent=1), encoding="utf-8")


def write_engine(model: ModelFile, directory: Path) -> None:
    """Build an engine for an export."""
    gpu_name = None if is_rtx(import_tensorrt()) else CudaDevice(0, "tensorrt").name
    _build_engine(model, directory, _describe_engine(model, gpu_name), 0)


def _read_engine(directory: Path, metadata: EngineMetadata) -> bytes | None:
    try:
        if read_json(resolve_file(directory, ENGINE_METADATA_FILE)) == metadata:
            return resolve_file(directory, ENGINE_FILE).read_bytes()
    except (InputError, OSError):
        pass
    return None


def get_or_build_engine(bundle: Bundle, gpu_name: str, gpu_index: int) -> bytes:
    """The bundle's engine if its metadata matches; otherwise one from the cache directory, built once."""
    metadata = _describe_engine(bundle.model, gpu_name)
    with suppress(InputError):  # the bundle has no engine
        if parse_object(bundle.get_snapshot(ENGINE_METADATA_FILE).read_bytes()) == metadata:
            return bundle.get_snapshot(ENGINE_FILE).read_bytes()

    def read_or_build(entry: Path) -> bytes:
        if engine := _read_engine(entry, metadata):
            return engine
        with replace_files(entry) as staging:
            _build_engine(bundle.model, staging, metadata, gpu_index)
        return (entry / ENGINE_FILE).read_bytes()

    return use_cache_entry("engines", create_cache_key(metadata), read_or_build)
