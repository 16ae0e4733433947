"""The measurements that need a process of their own."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from netgraph_deploy.benchmarks.footprint import Footprint
from netgraph_deploy.benchmarks.records import JavaResult
from netgraph_deploy.benchmarks.timer import summarize_samples
from netgraph_deploy.benchmarks.workloads import Position
from netgraph_deploy.errors import SetupError
from netgraph_deploy.goldens.records import write_goldens
from netgraph_deploy.runtime.backends.config import BackendConfig


def _run_for_json(purpose: str, command: Sequence[str]) -> Any:
    try:
        process = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    except FileNotFoundError:
        raise SetupError(f"{purpose} requires `{command[0]}` on the PATH") from None
    if process.returncode:
        raise SetupError(f"{purpose} failed: {process.stderr.strip()[-1000:]}")
    return json.loads(process.stdout.splitlines()[-1])


def _write_trace(directory: str, positions: Sequence[Position]) -> str:
    """As JSON lines, since the user's trace may be HDF5 or a pipe."""
    path = Path(directory) / "trace.jsonl.gz"
    write_goldens(path, (vars(x) | {"state": {key: x.state[key].tolist() for key in x.state}} for x in positions))
    return str(path)


def measure_footprint(model: Path, config: BackendConfig, positions: Sequence[Position]) -> Footprint:
    with tempfile.TemporaryDirectory(prefix="netgraph-bench-") as directory:
        arguments = {"model": str(model), "trace": _write_trace(directory, positions), **asdict(config)}
        command = [sys.executable, "-m", f"{__package__}.footprint", json.dumps(arguments)]
        return cast(Footprint, _run_for_json("Measuring memory", command))


def time_java(class_path: str, model: Path, workload: str, positions: Sequence[Position]) -> JavaResult:
    """The Java library on a trace, called as a search calls it."""
    with tempfile.TemporaryDirectory(prefix="netgraph-bench-") as directory:
        arguments = [str(model), _write_trace(directory, positions), str(len(positions))]
        result = _run_for_json("Timing Java", ["java", "-cp", class_path, "netgraph.deploy.tools.Bench", *arguments])
    return JavaResult(workload=workload, runtime=result["runtime"], timing=summarize_samples(result["samples_ms"], 1))
