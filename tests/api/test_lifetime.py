"""Closing, forking and pickling an evaluator."""

import json
import multiprocessing
import pickle
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from netgraph_deploy import Evaluator, InputError
from netgraph_deploy.runtime.backends.cpu.backend import CpuBackend
from tests.support import DATA, ODD_STATES, linux_only, read_records, run_python

STATE = read_records(ODD_STATES)[8]["state"]
TINY_BUNDLE = DATA / "bundle-v2"
CLOSE_SCRIPT = """
import json, sys, psutil
from netgraph_deploy import Evaluator, read_goldens
process, states = psutil.Process(), [x["state"] for x in read_goldens(sys.argv[1] + "/goldens.jsonl.gz")[:24]]
samples, retained = [], []
for _ in range(4):
    with Evaluator(sys.argv[1], threads=3) as net:
        retained.append((net, net.evaluate(states)))
        opened = process.num_threads(), process.memory_info().rss >> 20
    samples.append([*opened, process.num_threads(), process.memory_info().rss >> 20])
print(json.dumps(samples))
"""
INTERRUPT_SCRIPT = """
import faulthandler, random, signal, sys, time
from concurrent.futures import ThreadPoolExecutor
from netgraph_deploy import Evaluator, read_goldens
faulthandler.dump_traceback_later(300, exit=True)
signal.signal(signal.SIGALRM, signal.default_int_handler)
net, rng = Evaluator(sys.argv[1], sys.argv[3], cache=16, device="cpu"), random.Random(0)
goldens = read_goldens(sys.argv[1] + "/goldens.jsonl.gz")
scorer, start = net._handle._scorer, time.process_time()
expected = [net.value(golden["state"]) for golden in goldens]
call_seconds = (time.process_time() - start) / len(goldens)
def call_until_interrupted():
    signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 2 * call_seconds))
    while True:
        index = rng.randrange(len(goldens))
        assert abs(net.value(goldens[index]["state"]) - expected[index]) < 1e-5
for _ in range(int(sys.argv[2])):
    try:
        call_until_interrupted()
    except KeyboardInterrupt:
        assert not (net._handle._running_calls or getattr(scorer.cache, "open_feeds", None))
        assert not any(x._lock._is_owned() for x in (scorer, net._coverage, *getattr(scorer.cache, "rings", ())))
with ThreadPoolExecutor(1) as pool:
    values = pool.submit(net.values, [golden["state"] for golden in goldens]).result()
    pool.submit(net.close).result()
print(max(abs(a - b) for a, b in zip(values, expected)))
"""
FORK_SCRIPT = """
import os, signal, sys, threading
from netgraph_deploy import Evaluator, SetupError, read_goldens
from netgraph_deploy.runtime.backends.cpu.backend import CpuBackend
bundle, backend, threads, is_busy = sys.argv[1:]
net, golden = Evaluator(bundle, backend, int(threads), device="cpu"), read_goldens(bundle + "/goldens.jsonl.gz")[0]
def is_correct(evaluator):
    return abs(evaluator.value(golden["state"]) - golden["expected"]["value"]) < 1e-4
if is_busy == "True":
    net._handle._running_calls.add(object())
if not os.fork():
    signal.alarm(60)
    try:
        print(is_correct(net))
    except SetupError as error:
        print("spawn" in str(error) and "rejected")
    net.close()
    print(is_correct(Evaluator(bundle)))
    sys.exit()
print(os.wait()[1], is_correct(net))
"""


def test_a_closed_evaluator_rejects_calls():
    with Evaluator(TINY_BUNDLE) as net:
        net.value(STATE)
    net.close()
    for call in (lambda: net.value(STATE), lambda: net.evaluate([STATE]), net.reset):
        with pytest.raises(InputError, match="closed"):
            call()
    assert net.coverage()["states"] == 1


def test_close_waits_for_a_running_call(monkeypatch):
    net, run, started, resume = (
        Evaluator(TINY_BUNDLE, cache=False),
        CpuBackend.run,
        threading.Event(),
        threading.Event(),
    )
    expected = net.value(STATE)

    def run_after_resume(*arguments):
        started.set()
        resume.wait()
        return run(*arguments)

    monkeypatch.setattr(CpuBackend, "run", run_after_resume)
    with ThreadPoolExecutor(2) as pool:
        try:
            value = pool.submit(net.value, STATE)
            started.wait()
            closed = pool.submit(net.close)
            with pytest.raises(InputError, match="closed"):
                while True:
                    net.reset()
            assert not closed.done()
        finally:
            resume.set()
    assert (value.result(), closed.result()) == (expected, None)


@linux_only
def test_close_releases_threads_and_memory_while_results_are_retained(sample_bundle):
    samples = json.loads(run_python(CLOSE_SCRIPT, sample_bundle))
    for open_threads, open_mb, closed_threads, closed_mb in samples:
        assert open_threads - closed_threads == 2
        assert open_mb - closed_mb > 50
    assert samples[-1][3] - samples[0][3] < 15, samples


@linux_only
@pytest.mark.parametrize(("backend", "interrupt_count"), [("cpu", 2000), ("torch", 200)])
def test_an_evaluator_stays_usable_after_interrupts_at_random_times(scale, backend, interrupt_count):
    assert float(run_python(INTERRUPT_SCRIPT, TINY_BUNDLE, interrupt_count * scale, backend)) < 1e-5


def test_close_stops_a_partitioned_backends_threads():
    pytest.importorskip("torch")
    before = set(threading.enumerate())
    with Evaluator(TINY_BUNDLE, "torch", threads=2, device="cpu") as net:
        net.values([STATE] * 130)
        assert {thread.name.split("_")[0] for thread in set(threading.enumerate()) - before} == {
            "netgraph-plan",
            "netgraph-device",
        }
    assert set(threading.enumerate()) <= before


@linux_only
@pytest.mark.parametrize(
    ("backend", "threads", "is_busy", "expected"),
    [
        ("cpu", 1, False, "True"),
        ("cpu", 1, True, "rejected"),
        ("cpu", 2, False, "rejected"),
        ("torch", 1, False, "rejected"),
    ],
)
def test_an_evaluator_works_or_raises_in_a_forked_child(backend, threads, is_busy, expected):
    if backend == "torch":
        pytest.importorskip("torch")
    assert run_python(FORK_SCRIPT, TINY_BUNDLE, backend, threads, is_busy).split() == [expected, "True", "0", "True"]


def test_a_spawned_pool_reopens_an_evaluator(tmp_path, monkeypatch):
    monkeypatch.chdir(TINY_BUNDLE)
    net = Evaluator(".", cache=False)
    monkeypatch.chdir(tmp_path)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(net.value, STATE).result() == net.value(STATE)


def test_pickling_keeps_the_settings_and_rejects_another_model(tmp_path):
    bundle = shutil.copytree(TINY_BUNDLE, tmp_path / "bundle")
    pickled = pickle.dumps(Evaluator(bundle, cache=False))
    reopened = pickle.loads(pickled)
    reopened.value(STATE), reopened.value(STATE)
    assert (reopened.get_cache_statistics()["result_hits"], len(pickled) < 1000) == (0, True)
    shutil.copytree(DATA / "bundle-v1", bundle, dirs_exist_ok=True)
    with pytest.raises(InputError, match="no longer contains the model"):
        pickle.loads(pickled)
