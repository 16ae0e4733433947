import re

import pytest

from netgraph_deploy.benchmarks.profiler import Cost, Event, EventArguments, summarize_events
from netgraph_deploy.cli.main import main


def test_control_flow_does_not_count_its_subgraph_twice():
    run = "SequentialExecutor::Execute"
    events = [
        ("plan/Add_1_kernel_time", 0, 5, "Add"),
        ("network/local/MatMul_1/Fusion_kernel_time", 14, 20, "Gemm"),
        (run, 13, 22, ""),
        ("network/local/Loop_1_kernel_time", 12, 25, "Loop"),
        (run, 11, 28, ""),
        ("network/If_1_kernel_time", 10, 30, "If"),
        (run, 0, 41, ""),
        ("model_run", 0, 42, ""),
    ]
    profile = summarize_events(Event(name, ts, dur, EventArguments(operator)) for name, ts, dur, operator in events)
    assert profile.call_count == 1
    assert profile.by_operator == {"Add": Cost(5, 1), "Gemm": Cost(20, 1), "Loop": Cost(3, 1), "If": Cost(2, 1)}
    assert profile.by_scope == {"plan": Cost(5, 1), "network": Cost(25, 3), "network/local": Cost(23, 2)}


def test_profile_needs_no_output_directory(small_bundle, capsys):
    assert main(["bench", str(small_bundle), "--profile", "--limit", "8"]) == 0
    output = capsys.readouterr().out
    assert re.findall(r"^(.*): 8 calls", output, re.M) == ["search, cache on", "played, cache on", "search, cache off"]
    cached, _, uncached = map(float, re.findall(r"^network .* (\S+)$", output, re.M))
    assert 0 < cached < uncached  # operators per call


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "-o DIRECTORY"), (["--profile", "--clients", "2"], "require --against"), (["--against", ""], "is invalid")],
)
def test_bench_rejects_incomplete_flags(capsys, flags, message):
    assert main(["bench", "bundle", *flags]) == 2
    assert message in capsys.readouterr().err
