"""What the interpreter cannot show: races, memory errors and memory use."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from netgraph_deploy import Evaluator
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.scores import SCORE_NAMES
from tests import key_tests
from tests.support import (
    ENTITY_GOLDENS,
    GAMES,
    ODD_STATES,
    PLAYED_TRACE,
    assert_same_scores,
    make_high_fan_in_state,
    mutate_state,
    read_records,
)

REPEAT_COUNT = 1000


def read_states(path, count=None):
    return [record["state"] for record in read_records(path)[:count]]


@pytest.mark.parametrize("cache", [False, 2000])
@pytest.mark.parametrize("batch_size", [3, 48, 512])
def test_repeated_batches_are_bitwise_identical(get_bundle, triton_backend, batch_size, cache):
    """The cache evicts within a round, and the batches overlap, so every kind of atomic is contended."""
    states = read_states(PLAYED_TRACE, 600)[::2] + read_states(GAMES, 600)
    batches = [pack_states(states[start : start + batch_size]) for start in (0, batch_size // 2, 300)]
    with Evaluator(get_bundle("sample", "fp16"), triton_backend, cache=cache) as net:

        def run_round():
            net.reset()
            results = [net.score_batch(batch)[0] for batch in batches]
            return [(x.computed_subtrees, [x.scores[name].tobytes() for name in SCORE_NAMES]) for x in results]

        expected = run_round()
        assert sum(run_round() != expected for _ in range(REPEAT_COUNT)) == 0


@pytest.mark.parametrize("cache", [1, 300, True])
def test_threads_with_mixed_calls_match_the_cpu(sample_bundle, triton_backend, cache):
    rng = np.random.default_rng(0)
    states = read_states(PLAYED_TRACE, 100) + [mutate_state(x, rng, 4) for x in read_states(GAMES)[::20]]
    expected = Evaluator(sample_bundle, cache=False).evaluate(states)
    with Evaluator(sample_bundle, triton_backend, cache=cache) as net, ThreadPoolExecutor(8) as pool:

        def play(seed):
            rng = np.random.default_rng(seed)
            for size in rng.choice([1, 1, 3, 20, 100], 40):
                indices = rng.integers(len(states), size=size)
                batch, scores = [states[index] for index in indices], [expected[index] for index in indices]
                if rng.random() < 0.5:
                    assert_same_scores(net.evaluate(batch), scores)
                else:
                    assert net.values(batch) == pytest.approx([x["value"] for x in scores], abs=1e-4)

        list(pool.map(play, range(8)))


def test_the_largest_batches_fit_in_memory_and_close_returns_it(sample_bundle, triton_backend):
    import torch

    states = [make_high_fan_in_state(100 + 100 * (seed < 256), seed=seed) for seed in range(1024)]
    states += [make_high_fan_in_state(1021), make_high_fan_in_state(1022)]  # the last runs on the CPU
    allocated = torch.cuda.memory_allocated()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    reserved = torch.cuda.memory_reserved()
    with Evaluator(sample_bundle, triton_backend) as net:
        assert_same_scores(net.evaluate(states)[-4:], Evaluator(sample_bundle).evaluate(states[-4:]))
    peak = torch.cuda.max_memory_reserved() - reserved
    print(f"Peak device memory: {peak / 1e6:.0f} MB")
    assert peak < 1e9  # the CUDA context takes up to 0.5 GB more
    assert torch.cuda.memory_allocated() - allocated < 1e6


class TestDeviceKeys(key_tests.KeyTests):
    @pytest.fixture
    def compute_keys(self, triton_backend, tmp_path, monkeypatch):
        from netgraph_deploy.runtime.backends.triton.backend import open_backend

        return key_tests.create_triton_key_function(
            lambda model: open_backend(SimpleNamespace(model=model), BackendConfig(triton_backend)),
            tmp_path,
            monkeypatch,
        )


def test_evaluators_load_and_capture_while_others_run(get_bundle, triton_backend):
    bundle, states = get_bundle("sample-entity"), read_states(ENTITY_GOLDENS, 40)
    expected = Evaluator(bundle).evaluate(states)

    def load_and_score(backend):
        with Evaluator(bundle, backend, device="cuda") as net:
            for size in (1, 2, 5, 17, 40):
                assert_same_scores(net.evaluate(states[:size]), expected[:size])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(load_and_score, [triton_backend, "torch"] * 4))


SANITIZED_SCRIPT = """
import sys
from pathlib import Path
from netgraph_deploy import read_goldens
from netgraph_deploy.bundle.reader import open_bundle
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.registry import open_backend
from netgraph_deploy.schema.batch_parser import pack_states
backend = open_backend(open_bundle(Path(sys.argv[1])), BackendConfig("triton"))
states, cache = [record["state"] for record in read_goldens(sys.argv[2])] * 4, backend.create_cache(200)
for batch in (states[-2:], states[:23], states):
    backend.run(pack_states(batch), cache)
"""


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "synccheck"])
def test_compute_sanitizer_finds_no_error(get_bundle, triton_backend, tool):
    program = [sys.executable, "-c", SANITIZED_SCRIPT, get_bundle("sample", "fp16"), ODD_STATES]
    # With torch's pooling, an access past the end of one tensor would land in another.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *program]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (result.returncode, "ERROR SUMMARY: 0 errors" in result.stdout) == (0, True), (
        result.stdout[-4000:] + result.stderr[-2000:]
    )
