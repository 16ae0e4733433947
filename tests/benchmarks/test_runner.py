import errno
import json
import os
import re
import sys
import warnings
from unittest.mock import Mock

import psutil
import pytest

from netgraph_deploy import read_goldens
from netgraph_deploy.benchmarks import runner, subprocesses
from netgraph_deploy.benchmarks.markdown import format_card
from netgraph_deploy.benchmarks.plot import save_plot
from netgraph_deploy.benchmarks.records import select_rows
from netgraph_deploy.benchmarks.runner import measure_card
from netgraph_deploy.benchmarks.server_process import run_server_process
from netgraph_deploy.cli.main import main
from netgraph_deploy.errors import SetupError
from netgraph_deploy.runtime.backends.config import BackendConfig
from tests.protocol.mock_server import create_http_response, run_mock_server
from tests.support import GAMES, write_records


@pytest.fixture
def mock_java(monkeypatch):
    """A `decide` call takes 7 ms, and a `value` call 5."""
    run_for_json = subprocesses._run_for_json

    def replace_java(purpose, command):
        if command[0] != "java":
            return run_for_json(purpose, command)
        samples_ms = [7.0 if record["searcher_decides"] else 5.0 for record in read_goldens(command[-2])]
        return {"runtime": "Java 25, ONNX Runtime 1.2.3", "samples_ms": samples_ms}

    monkeypatch.setattr(subprocesses, "_run_for_json", replace_java)


def run_bench(bundle, output, *arguments):
    assert main(list(map(str, ["bench", bundle, "-o", output, *arguments]))) == 0
    return json.loads((output / "card.json").read_text()), (output / "card.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("backend", ["cpu", pytest.param("torch", marks=pytest.mark.thorough)])
def test_bench_writes_a_card(small_bundle, tmp_path, backend):
    games = write_records(tmp_path / "games.jsonl", [{"records": [{"visits": [1234]}]}])
    options = "--limit", 8, "--games", games, "--backend", backend, "--device", "cpu"
    card, page = run_bench(small_bundle, tmp_path, *options)

    search, played = (row for row in card["rows"] if row["call"] == "decide and value")
    assert (search["workload"], played["workload"], len(played["timing"]["samples_ms"])) == ("search", "played", 8)
    assert {row["batch"] for row in card["rows"]} == {1, 2, 4, 8}
    assert all(bool(row["hit_rates"]) == row["cache"] for row in card["rows"])
    count, (full,) = card["parity"]["goldens"], select_rows(card, workload="played", call="evaluate", batch=1)
    headline = f"Played trace, every node scored: {full['ratio_to_pytorch']:.1f}x the PyTorch reference"
    assert page.index(headline) < page.index(f"played trace, decide and value: {played['timing']['mean_ms']:.2f} ms")
    assert page.count(f"top option agrees on {count} of {count}") == 1
    for text in (
        card["model_sha256"][:12],
        "untrained",
        "1,234 calls",
    ):
        assert text in page
    assert (tmp_path / "card.png").read_bytes().startswith(b"\x89PNG")

    card["parity"]["model"], card["machine"]["gpu"] = "<b>$\\frac$ 稲妻\x1b[2J\udcff", "Test GPU"
    card["footprint"]["peak_device_mb"] = 1234
    page = format_card(card).encode().decode()
    assert all(text in page for text in (r"\<b\>", "稲妻", "Test GPU", "1,234 MB"))
    assert "\x1b" not in page
    with warnings.catch_warnings(action="error"):
        save_plot(card, tmp_path / "card.png")


def test_entity_card_with_java_and_another_server(get_bundle, tmp_path, mock_java, capsys):
    bundle = get_bundle("entity-odd")
    with run_server_process(bundle, BackendConfig()) as url:
        flags = "--against", url, "--clients", 3, "--java", "library.jar", "--start", 3000, "--limit", 24
        card, page = run_bench(bundle, tmp_path, *flags)

    summary = card["workloads"]["self-play"]
    assert (summary["file"], summary["start"], summary["states"]) == ("selfplay.hdf5", 3000, 24)
    rows = {(row["call"], row["batch"]): row for row in select_rows(card, workload="self-play")}
    assert rows["evaluate", None]["timing"]["calls"] == summary["requests"] < 24
    for key in (("value", 1), ("decide", 1), ("evaluate", 1), ("evaluate", 8), ("evaluate", None)):
        assert rows[key]["ratio_to_pytorch"] > 0
    assert {java["call"]: java["timing"]["mean_ms"] for java in card["java"]} == {"decide": 7, "value": 5}
    assert "The Java rows ran on Java 25, ONNX Runtime 1.2.3." in page

    single, concurrent = card["servers"]["rows"]
    assert (single["clients"], concurrent["clients"], single["is_binary"]) == (1, 3, True)
    assert single["max_score_difference"] < 1e-4
    headline = f"{single['ratio_to_other']:.1f}x with 1 client and {concurrent['ratio_to_other']:.1f}x with 3 clients"
    assert headline in page.splitlines()[2]
    assert headline in capsys.readouterr().out
    assert f"{summary['repeated_share']:.0%} of the 24 states repeat" in page.splitlines()[2]


def test_failed_server_gives_an_error_and_stops_our_server(small_bundle, tmp_path, capsys):
    with run_mock_server(lambda _: create_http_response(b"out of memory", "500 Error")) as server:
        children = set(psutil.Process().children())
        assert main(["bench", str(small_bundle), "--limit=8", f"--against={server.url}", f"--output={tmp_path}"]) == 2
    assert "status 500: 'out of memory'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    assert set(psutil.Process().children()) <= children


def test_server_that_cannot_start_names_the_cause(tmp_path):
    with (
        pytest.raises(SetupError, match=r"(?s)status 2: .*absent"),
        run_server_process(tmp_path / "absent", BackendConfig()),
    ):
        pytest.fail("the server started")


def test_against_needs_no_output_directory(small_bundle, capsys):
    with run_server_process(small_bundle, BackendConfig()) as url:
        assert main(["bench", str(small_bundle), "--limit=16", f"--against={url}", "--request-size=2"]) == 0
    output = capsys.readouterr().out
    assert re.findall(r"^(\w+) +netgraph serve +2 +1 ", output, re.M) == ["search", "played"]


def test_full_disk_keeps_the_old_card_and_prints_the_summary(get_bundle, tmp_path, monkeypatch, capsys):
    def measure_and_fill_disk(*arguments):
        card = measure_card(*arguments)
        monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
        return card

    monkeypatch.setattr(runner, "measure_card", measure_and_fill_disk)
    for name in ("card.json", "card.md", "card.png"):
        (tmp_path / name).write_text("old")
    assert main(["bench", str(get_bundle("entity-odd")), "--limit=8", f"--output={tmp_path}"]) == 2
    output, errors = capsys.readouterr()
    assert ("every node scored" in output, "No space left" in errors) == (True, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"] * 3


def test_bench_without_torch_on_a_custom_trace_with_java(small_bundle, tmp_path, monkeypatch, mock_java, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "netgraph_deploy.reference.evaluator", raising=False)
    card, page = run_bench(small_bundle, tmp_path, "--limit", 8, "--trace", GAMES, "--java", "library.jar")
    assert 'uv pip install ".[torch]"' in capsys.readouterr().out
    assert (list(card["workloads"]), card["java"][0]["timing"]["calls"]) == (["custom", "goldens"], 8)
    assert not any(row["ratio_to_pytorch"] for row in card["rows"])
    assert "from Java | 7.00 | - | - | - |" in page
