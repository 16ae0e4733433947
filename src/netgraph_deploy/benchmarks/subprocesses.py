"""The measurements that need a process of their own."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

from netgraph_deploy.benchmarks.calls import CallName
from netgraph_deploy.benchmarks.footprint import Footprint
from netgraph_deploy.benchmarks.records import JavaResult
from netgraph_deploy.benchmarks.timer import summarize_samples
from netgraph_deploy.benchmarks.traces import Position, Workload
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
    records = (
        vars(position) | {"state": {name: array.tolist() for name, array in position.state.items()}}
        for position in positions
    )
    write_goldens(path, records)
    return str(path)


def measure_footprint(model: Path, config: BackendConfig, positions: Sequence[Position]) -> Footprint:
    with tempfile.TemporaryDirectory(prefix="netgraph-bench-") as directory:
        arguments = {"model": str(model), "trace": _write_trace(directory, positions), **asdict(config)}
        command = [sys.executable, "-m", f"{__package__}.footprint", json.dumps(arguments)]
        return cast(Footprint, _run_for_json("Measuring memory", command))


def time_java(class_path: str, model: Path, workload: Workload, call: CallName) -> JavaResult:
    """The Java library's `decide` or `value` on a trace, or both as a search calls them."""
    positions = workload.positions
    if call != "decide and value":
        positions = [replace(position, searcher_decides=call == "decide") for position in positions]
    with tempfile.TemporaryDirectory(prefix="netgraph-bench-") as directory:
        arguments = [str(model), _write_trace(directory, positions), str(len(positions))]
        result = _run_for_json("Timing Java", ["java", "-cp", class_path, "netgraph.deploy.tools.Bench", *arguments])
    timing = summarize_samples(result["samples_ms"], 1)
    return JavaResult(workload=workload.name, call=call, runtime=result["runtime"], timing=timing)
