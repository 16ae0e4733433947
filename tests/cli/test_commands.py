import json
import os
import re
import subprocess
import sys
import tracemalloc

import pytest

from netgraph_deploy.state_files import reader as reading
from tests.state_files.writers import create_draftzero_datasets, write_hdf5
from tests.support import DATA, GAMES, NETGRAPH, edit_json, linux_only, read_records, run_netgraph, write_records

SELF_PLAY = {"pair": 0, "swap": False, "seat": "A", "records": [{"features": [1, 2], "visits": [60, 40]}]}
STATE_COMMANDS = {
    "check": ["check", "BUNDLE", "--goldens"],
    "evaluate": ["evaluate", "BUNDLE"],
    "coverage": ["coverage", "BUNDLE"],
    "compare": ["compare", "BUNDLE", "BUNDLE", "--states"],
    "bench": ["bench", "BUNDLE", "-o", "OUTPUT", "--trace"],
}


def test_help_imports_no_large_library():
    result = subprocess.run([sys.executable, "-X", "importtime", *NETGRAPH[1:], "--help"], capture_output=True)
    assert (result.returncode, b"compare" in result.stdout) == (0, True)
    assert not re.search(rb"\| +(numpy|rich|h5py|onnxruntime)\b", result.stderr)


def test_exit_statuses(run_command, small_source, goldens, tmp_path):
    status, output, _ = run_command("export", small_source, "-o", tmp_path / "bundle")
    assert (status, "untrained" in output) == (0, True)
    goldens[0]["expected"]["use"][0] += 1
    wrong = write_records(tmp_path / "wrong.jsonl", goldens)
    status, output, _ = run_command("check", tmp_path / "bundle", "--goldens", wrong, "--json")
    assert (status, json.loads(output)["passed"]) == (1, False)
    for arguments, cause in (([tmp_path / "absent"], "absent does not exist"), (["x", "--backend", "tpu"], "tpu")):
        status, _, errors = run_command("check", *arguments)
        assert (status, cause in errors) == (2, True)
    assert re.fullmatch(r"netgraph \d+\.\d+\.\d+\n", run_command("--version").output)


def test_console_that_is_not_utf_8(source, tmp_path):
    edit_json(source / "config.json", lambda config: config.update(name="稲妻"))
    result = run_netgraph("export", source, "-o", tmp_path / "魔法", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert (result.returncode, rb"\u7a32" in result.stdout) == (0, True)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_info(run_command, version):
    bundle = DATA / f"bundle-v{version}"
    description = json.loads(run_command("info", bundle, "--json").output)
    assert (description["format_version"], description["precision"]) == (version, "fp32")
    assert f"{description['model_sha256']}  model.onnx" in (bundle / "SHA256SUMS").read_text()
    output = run_command("info", bundle).output
    assert all(text in output for text in ("Parity passed", "arch.d_model", *description["source_hashes"].values()))


def test_info_on_a_bare_model(run_command, bundle):
    status, output, _ = run_command("info", (bundle / "model.onnx").rename(bundle.parent / "bare.onnx"))
    assert (status, "bare model" in output) == (0, True)


@pytest.mark.parametrize("command", STATE_COMMANDS)
def test_wrong_format_gets_one_error(run_command, small_bundle, goldens, tmp_path, command):
    arguments = [{"BUNDLE": small_bundle, "OUTPUT": tmp_path / "out"}.get(x, x) for x in STATE_COMMANDS[command]]
    for content, cause in (
        ((json.dumps(SELF_PLAY) + "\n").encode() * 100, "older flat features"),
        (json.dumps(goldens, indent=1).encode(), "JSON array"),
        ("\n".join(map(json.dumps, goldens)).encode("utf-16"), "UTF-8"),
        (b"indices,values\n" + b"1,2\n" * 100, "line 1: not valid"),
    ):
        (tmp_path / "states").write_bytes(content)
        status, output, errors = run_command(*arguments, tmp_path / "states")
        assert (status, output, errors.count(cause)) == (2, "", 1)


def write_states(path, records, file_format):
    if file_format == "json":
        return write_records(path, records)
    return write_hdf5(path, create_draftzero_datasets(records))


@pytest.mark.parametrize(("command", "file_format"), [("evaluate", "json"), ("coverage", "hdf5"), ("compare", "hdf5")])
def test_states_are_not_retained(run_command, small_bundle, tmp_path, monkeypatch, command, file_format):
    monkeypatch.setattr(reading, "CHUNK_STATES", 8)
    arguments = [small_bundle if word == "BUNDLE" else word for word in STATE_COMMANDS[command]]
    read_chunks, traced_sizes = reading.read_stream_chunks, []

    def read_and_trace(*positional, **keywords):
        tracemalloc.start()
        for chunk in read_chunks(*positional, **keywords):
            traced_sizes.append(tracemalloc.get_traced_memory()[0])
            yield chunk
        tracemalloc.stop()

    monkeypatch.setattr(reading, "read_stream_chunks", read_and_trace)
    records = read_records(GAMES)[200:208] * 24
    assert run_command(*arguments, write_states(tmp_path / "states", records, file_format)).status in (0, 1)
    chunk_bytes = sum(4 * len(array) for record in records[:8] for array in record["state"].values())
    assert len(traced_sizes) == 24
    assert traced_sizes[-1] - traced_sizes[3] < 5 * chunk_bytes


@linux_only
@pytest.mark.thorough
@pytest.mark.parametrize("file_format", ["json", "hdf5"])
@pytest.mark.parametrize("command", ["evaluate", "coverage", "compare"])
def test_resident_memory_stays_flat(small_bundle, tmp_path, command, file_format):
    # The child reports its own peak, because its rusage would include this process's memory at the fork.
    script = (
        "import sys; from netgraph_deploy.cli.main import main; status = main(sys.argv[1:]);"
        "print(status, open('/proc/self/status').read(), file=sys.stderr)"
    )
    arguments = [sys.executable, "-c", script, *(small_bundle if x == "BUNDLE" else x for x in STATE_COMMANDS[command])]

    def measure_peak_mb(copy_count):
        path = write_states(tmp_path / "states", read_records(GAMES)[:256] * copy_count, file_format)
        report = subprocess.run([*arguments, path], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True).stderr
        assert re.search(r"^[01] Name:", report, re.M), report
        return int(re.search(r"VmHWM:\s*(\d+)", report)[1]) / 1024

    # The smaller file already fills HDF5's chunk caches. Retaining the arrays would add 70 MB.
    assert measure_peak_mb(80) < measure_peak_mb(40) + 20


@linux_only
def test_progress_bar_goes_to_the_terminal(small_bundle, small_release):
    import pty

    controller, terminal = pty.openpty()
    command = [*NETGRAPH, "coverage", small_bundle, small_release.goldens, "--json"]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.set_blocking(controller, False)
    displayed = os.read(controller, 1 << 16)
    os.close(controller)
    os.close(terminal)
    assert (b"Reading states" in displayed, b"100%" in displayed) == (True, True)
    assert json.loads(result.stdout)["states"] == len(read_records(small_release.goldens))
