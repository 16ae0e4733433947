"""ONNX Runtime sessions, configured for many processes on one machine."""

import os
import re
from pathlib import Path

import onnxruntime as ort

from netgraph_deploy.errors import InputError, SetupError

LIBRARY_NAME = f"ONNX Runtime {ort.__version__}"
_ERRORS_ONLY = 3

# The variable has no effect on Windows builds with ETW, or if the application imported ONNX Runtime first.
if os.environ.get("ORT_DISABLE_TELEMETRY") != "0":
    ort.disable_telemetry_events()


def parse_version(version: str) -> tuple[int, ...]:
    """The major and minor numbers."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def require_onnxruntime(min_version: str, purpose: str) -> None:
    if parse_version(ort.__version__) < parse_version(min_version):
        raise SetupError(f"{purpose} requires ONNX Runtime {min_version} or newer, but {ort.__version__} is installed")


def create_session_options(threads: int) -> ort.SessionOptions:
    """Threads sleep when idle."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = _ERRORS_ONLY  # each optional input logs a warning
    # Shapes inside the graph depend on the data, so one call's memory pattern does not fit the next.
    options.enable_mem_pattern = False
    return options


def create_arena_shrink_options() -> ort.RunOptions:
    """For an unusually large call, whose memory ONNX Runtime would otherwise retain."""
    options = ort.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    return options


def create_cpu_session(model: Path | bytes, threads: int) -> ort.InferenceSession:
    source = str(model) if isinstance(model, Path) else model
    try:
        session = ort.InferenceSession(source, create_session_options(threads), providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"ONNX Runtime cannot load the model ({error}); copy or export it again") from error
    # The Python wrapper would retain the serialized model, only to load it again on another provider.
    session.disable_fallback()
    session._model_bytes = None
    return session
