"""`netgraph serve` as a process."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from netgraph_deploy import read_goldens
from netgraph_deploy.api.backend_candidates import find_gpu_problem
from netgraph_deploy.cli.main import main
from tests.server.client import (
    TIMEOUT_SECONDS,
    Client,
    encode_request,
    format_post,
    open_socket,
    serve_in_subprocess,
    wait_until,
)
from tests.support import GAMES, NETGRAPH, create_checkpoint, linux_only, read_records, save_checkpoint

STATES = [record["state"] for record in read_records(GAMES)[:10]]
SERVE = [*NETGRAPH, "serve", "--port", "0"]


def suspend_export_process(server):
    """The server's child, stopped so that its export cannot finish."""
    wait_until(lambda: any("export_process" in str(child.cmdline()) for child in psutil.Process(server.pid).children()))
    (child,) = psutil.Process(server.pid).children()
    child.suspend()
    return child


@linux_only
def test_draftzero_command_line_drains_and_records_on_sigterm(small_bundle, tmp_path):
    flags = ["--model", small_bundle, "--value-model", small_bundle, "--device", "auto", "--threads", 32]
    flags += ["--torch-threads", 1, "--max-batch", 64, "--linger-ms", 500, "--workers", 1, "--cache", 1024]
    flags += ["--max-queue", 99, "--precision", "fp32", "--record", tmp_path / "live.jsonl.gz", "--record-limit", 20]
    with serve_in_subprocess([*SERVE, *flags]) as server:
        if problem := find_gpu_problem():
            assert server.log[0] == f"Using the cpu backend, because {problem}\n"
            assert "libtorch" not in Path(f"/proc/{server.pid}/maps").read_text()
        data, client = format_post(encode_request(STATES[5:])), Client(server.port)
        arriving, queued = (
            open_socket(server.port, data[:200]),
            open_socket(server.port, format_post(encode_request(STATES[:5]))),
        )
        wait_until(lambda: (stats := client.get_stats())["waiting"] or stats["states"])
        server.send_signal(signal.SIGTERM)
        wait_until(lambda: client.send("/healthz")[0] == 503)
        arriving.sendall(data[200:])
        assert [connection.recv(12) for connection in (queued, arriving)] == [b"HTTP/1.1 200"] * 2
        assert server.wait(TIMEOUT_SECONDS) == 0
    assert [record["state"] for record in read_goldens(tmp_path / "live.jsonl.gz")] == STATES
    assert "Traceback" not in "".join(server.log)


@linux_only
def test_magezero_command_line_exports_checkpoints_in_a_subprocess(small_release, net, tmp_path):
    directory = tmp_path / "models" / "UW" / "ver3"
    directory.mkdir(parents=True)
    path = save_checkpoint(create_checkpoint(small_release), directory / "model.pt")
    content = path.read_bytes()
    (tmp_path / "file").touch()
    # With an unusable cache directory, the bundle must still outlive the subprocess.
    environment = os.environ | {"NETGRAPH_CACHE": str(tmp_path / "file" / "cache"), "TMPDIR": str(tmp_path)}
    command = [*SERVE, "--deck", "UW", "--version", 3, "--device", "cpu"]
    with serve_in_subprocess(command, cwd=tmp_path, env=environment) as server:
        client, middle = Client(server.port), len(content) // 2
        path.write_bytes(content[:middle] + bytes(4096) + content[middle + 4096 :])
        wait_until(lambda: client.get_stats()["reload_error"])
        assert "is corrupt" in client.get_stats()["reload_error"]
        assert client.get_value(STATES[0]) == pytest.approx(net.value(STATES[0]), abs=1e-4)
        assert "libtorch" not in Path(f"/proc/{server.pid}/maps").read_text()

        path.write_bytes(content)
        killed = suspend_export_process(server)
        killed.kill()
        wait_until(lambda: "out of memory" in client.get_stats()["reload_error"])

        path.write_bytes(content)
        child = suspend_export_process(server)
        server.send_signal(signal.SIGTERM)
        assert (server.wait(TIMEOUT_SECONDS), child.is_running()) == (0, False)
    assert "Traceback" not in "".join(server.log)


@linux_only
def test_sigterm_stops_the_first_export(small_source):
    with subprocess.Popen([*SERVE, "--model", small_source, "--device", "cpu"], stderr=subprocess.PIPE) as server:
        try:
            child = suspend_export_process(server)
            server.send_signal(signal.SIGTERM)
            assert (server.wait(TIMEOUT_SECONDS), child.is_running()) == (0, False)
        finally:
            server.kill()


def test_killed_recording_server_starts_again(small_bundle, tmp_path):
    command = [*SERVE, "--model", small_bundle, "--device", "cpu", "--record", tmp_path / "live.jsonl"]
    for _ in range(2):
        with serve_in_subprocess(command) as server:  # leaving the block kills it
            assert len(Client(server.port).evaluate(STATES[:1])) == 1
        assert (tmp_path / "live.jsonl").read_bytes() == b""


@linux_only
def test_stalled_connections_do_not_exhaust_descriptors(small_bundle):
    command = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *SERVE, "--model", small_bundle, "--device", "cpu"]
    with serve_in_subprocess(command) as server, ExitStack() as sockets:
        for _ in range(400):
            sockets.enter_context(open_socket(server.port, b"POST /evaluate HT"))
        assert len(Client(server.port).evaluate(STATES[:1])) == 1
        server.send_signal(signal.SIGINT)
        assert server.wait(TIMEOUT_SECONDS) == 0
    assert (len(server.log) < 8, "connections is reached" in "".join(server.log)) == (True, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--port", "{port}"], "cannot listen on 127.0.0.1:{port}"),
        (["--model", ""], "specify --model, or both --deck and --version"),
        (["--model", "", "--deck", "D", "--version", "1"], f"{Path('models/D/ver1')} does not exist"),
        (["--device", "gpu"], "--device is 'gpu'"),
        (["--backend", "cpu", "--device", "cuda"], "requires one of the backends"),
        (["--precision", "int8"], "was exported at fp32"),
        (["--workers", "0"], "--workers"),
        (["--linger-ms", "nan"], "--linger-ms"),
        (["--record", "absent/states.jsonl"], "cannot create"),
    ],
)
def test_bad_input_names_the_cause(small_bundle, capsys, monkeypatch, tmp_path, flags, cause):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        defaults = ["--model", str(small_bundle), "--device", "cpu", "--port", str(port)]
        assert main(["serve", *defaults, *(flag.format(port=port) for flag in flags)]) == 2
    assert cause.format(port=port) in capsys.readouterr().err
