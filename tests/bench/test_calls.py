"""The library's calls: raw times for before-and-after comparisons, and ratios of mean times to the reference."""

import os
import statistics
import subprocess
from dataclasses import replace
from functools import partial

import pytest
import torch

from netgraph_deploy import Evaluator
from netgraph_deploy.benchmarks.calls import CALLS, call_evaluate
from netgraph_deploy.benchmarks.subprocesses import time_java
from netgraph_deploy.benchmarks.timer import BenchmarkCase, sample_calls, time_interleaved
from netgraph_deploy.benchmarks.traces import PLAYED_TRACE, SEARCH_TRACE, SELF_PLAY_TRACE, create_batches, read_workload
from netgraph_deploy.reference.evaluator import Reference
from netgraph_deploy.release.source import find_source
from netgraph_deploy.schema.batch_parser import parse_packed
from tests.support import ROOT, load_case

ROUND_COUNT = 5
REFERENCE_STATES = 128
JAVA = os.pathsep.join(str(ROOT / "java" / "target" / part) for part in ("classes", "test-classes", "lib/*"))
CASES = [
    ("goldens", "decide", 1),
    ("goldens", "value", 1),
    *(("goldens", "evaluate", size) for size in (1, 32, 256)),
    *((trace, "decide and value", 1) for trace in ("search", "played")),
    *((trace, "evaluate", size) for trace in ("search", "played") for size in (1, 32, 256)),
    ("games", "decide", 1),
    ("large states", "decide", 1),
]


def format_ratios(ratios, digits=1):
    return f"{statistics.median(ratios):.{digits}f}x ({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"


def note_ratios(note, nets, call, reference, batches):
    """Each round starts from empty caches, and draws a new sample for the reference."""
    batch_size, means = len(batches[0]), {name: [] for name in (*nets, "torch")}
    cases = {name: BenchmarkCase(partial(CALLS[call], net)) for name, net in nets.items()}
    call_evaluate(reference, batches[0])
    for round_index in range(ROUND_COUNT):
        for net in nets.values():
            net.reset()
        sample = sample_calls(len(batches), REFERENCE_STATES // batch_size, round_index)
        samples = time_interleaved(cases | {"torch": BenchmarkCase(partial(call_evaluate, reference), sample)}, batches)
        for name, times in samples.items():
            means[name].append(statistics.fmean(times) / batch_size)
    note(f"torch {statistics.median(means['torch']):.2f} ms per state")
    for name, net in nets.items():
        ratios = [baseline / actual for baseline, actual in zip(means["torch"], means[name], strict=True)]
        hits = "{result_hit_rate:.0%} result and {subtree_hit_rate:.0%} subtree hits".format_map(
            net.get_cache_statistics()
        )
        note(f"{name} {statistics.median(means[name]):.2f} ms per state, {format_ratios(ratios)}, {hits}")
        assert net.coverage()["states"] == ROUND_COUNT * len(batches) * batch_size


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(("workload", "call", "size"), CASES)
def test_time(benchmark, bundles, workloads, precision, workload, call, size):
    """One round is one call, and the workload runs once."""
    batches = create_batches(workloads[workload], size)
    benchmark.group, remaining = f"{workload}, batch {size}", iter(batches)
    with Evaluator(bundles / precision, cache=workload != "goldens") as net:
        benchmark.pedantic(CALLS[call], setup=lambda: ((net, next(remaining)), {}), rounds=len(batches))
        assert net.coverage()["states"] == len(batches) * size


@pytest.mark.parametrize(("workload", "call", "size"), [case for case in CASES if case[2] < 256 and case[1] != "value"])
def test_ratio(bundles, workloads, reference, note, workload, call, size):
    cache = workload != "goldens"
    with Evaluator(bundles / "fp32", cache=cache) as fp32, Evaluator(bundles / "int8", cache=cache) as int8:
        note_ratios(note, {"fp32": fp32, "int8": int8}, call, reference, create_batches(workloads[workload], size))


def test_magezero_ratio(get_bundle, workloads, note):
    case = "down-players-scaled"
    with Evaluator(get_bundle(case)) as net:
        batches = create_batches(workloads["search"], 1)
        note_ratios(note, {case: net}, "decide and value", Reference(load_case(case)), batches)


@pytest.mark.parametrize(("call", "size"), [("value", 1), ("decide", 1), ("evaluate", 1), ("evaluate", 8)])
def test_entity_ratio(get_bundle, workloads, note, call, size):
    torch.set_num_threads(1)
    reference = Reference(find_source("sample-entity").read())
    with Evaluator(get_bundle("sample-entity")) as fp32, Evaluator(get_bundle("sample-entity", "int8")) as int8:
        note_ratios(note, {"fp32": fp32, "int8": int8}, call, reference, create_batches(workloads["self-play"], size))


@pytest.mark.parametrize("call", ["evaluate_packed", "evaluate"])
def test_host_work(benchmark, bundles, workloads, note, monkeypatch, call):
    """Everything around a backend that takes the whole batch, and returns a prepared result at once."""
    batch = create_batches(workloads["search"], 512)[0]
    with Evaluator(bundles / "fp32") as net:
        scorer = net._handle._scorer
        result, _ = net.score_batch(parse_packed(batch.packed))
        limits = replace(net.capabilities, max_batch_states=len(batch), max_padded_size=2**31)
        monkeypatch.setattr(scorer.backend, "capabilities", limits)
        monkeypatch.setattr(scorer.backend, "run", lambda *_: result)
        benchmark.group = "host work, batch 512"
        benchmark.pedantic(CALLS[call], (net, batch), rounds=200, warmup_rounds=5)
        assert net.coverage()["states"] == (1 + 205) * len(batch)
    note(f"{1e6 * benchmark.stats['mean'] / len(batch):.2f} microseconds per state")


@pytest.mark.parametrize(
    ("source", "trace", "call"),
    [
        pytest.param("sample", SEARCH_TRACE, "decide and value", id="search"),
        pytest.param("sample", PLAYED_TRACE, "decide and value", id="played"),
        pytest.param("sample-entity", SELF_PLAY_TRACE, "value", id="self-play"),
    ],
)
def test_java_against_python(get_bundle, note, source, trace, call):
    with Evaluator(get_bundle(source)) as net:
        workload = read_workload(trace.name, trace, net.info.architecture.get_family())
        batches, ratios = create_batches(workload.positions, 1), []
        for _ in range(2 * ROUND_COUNT - 1):
            java = time_java(JAVA, get_bundle(source), workload, call)
            net.reset()
            samples = time_interleaved({"python": BenchmarkCase(partial(CALLS[call], net))}, batches)
            ratios.append(java["timing"]["mean_ms"] / statistics.fmean(samples["python"]))
    note(f"{format_ratios(ratios, 2)} Python's mean time, {java['runtime']}")
    assert java["timing"]["calls"] == len(batches)


def test_java_on_two_threads(bundles, note):
    command = ["java", "-Xmx256m", "-cp", JAVA, "netgraph.deploy.Scaling", bundles / "fp32", SEARCH_TRACE]
    rates = [list(map(float, line.split())) for line in subprocess.check_output(command).splitlines()]
    note(f"{format_ratios([two / one for one, two in rates], 2)} one thread's calls per second")
    assert len(rates) == 9
