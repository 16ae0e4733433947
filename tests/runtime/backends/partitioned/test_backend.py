"""The partitioned backends' shared code, with ONNX Runtime's CPU provider as the device."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from netgraph_deploy import Evaluator, InputError, NonFiniteError, SetupError
from netgraph_deploy.bundle.model_file import read_model_file
from netgraph_deploy.goldens.parity import check_parity
from netgraph_deploy.goldens.records import load_goldens
from netgraph_deploy.runtime import sessions
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.partitioned import shapes
from netgraph_deploy.runtime.backends.partitioned.backend import PartitionedBackend
from netgraph_deploy.runtime.backends.partitioned.ort_cuda import OrtExecutor
from netgraph_deploy.runtime.backends.partitioned.partition import partition_model
from netgraph_deploy.runtime.scorer import Scorer
from netgraph_deploy.schema.batch_parser import pack_states
from tests.goldens.fixed_limits import assert_within_fixed_limits
from tests.support import (
    GAMES,
    GOLDEN_FILES,
    MAGEZERO_CASES,
    assert_same_scores,
    evaluate_states,
    limit_cache_entries,
    load_case,
    make_high_fan_in_state,
    read_records,
    write_unchecked_model,
)

thorough = pytest.mark.thorough
STATES = [record["state"] for record in read_records(GAMES)[:600]]


class HostDevice:
    """Host memory behind raw addresses, as the CUDA device provides them."""

    name = "host"

    def allocate(self, size):
        memory = np.zeros(size, np.uint8)
        return SimpleNamespace(memory=memory, address=memory.ctypes.data)

    def allocate_pinned(self, size):
        return np.full(size, 0xFF, np.uint8)  # NaN as floats, which exposes a read of unwritten memory

    def upload(self, buffer, host):
        buffer.memory[: len(host)] = host

    def download(self, host, buffer):
        host[:] = buffer.memory[: len(host)]

    def copy(self, target, target_offset, source, source_offset, size):
        target.memory[target_offset : target_offset + size] = source.memory[source_offset : source_offset + size]

    def close(self):
        pass


def open_host_backend(model, planner_count=2):
    def start_device(network):
        session = sessions.create_cpu_session(network.SerializeToString(), 1)
        return HostDevice(), OrtExecutor(session, ("cpu", 0), lambda: None)

    return PartitionedBackend(model, BackendConfig("cuda", planner_count), start_device)


def compute_values(scorer, states):
    return scorer.score(pack_states(states).select_nodes(())).scores.value.tolist()


@pytest.fixture(scope="module")
def small_model(small_bundle):
    return read_model_file(small_bundle / "model.onnx")


@pytest.fixture(scope="module")
def small_backend(small_model):
    return open_host_backend(small_model)


@pytest.mark.parametrize("case", ["deep", "hidden-registers", "up-down-root", "both"])
def test_the_network_subgraph_has_no_control_flow_or_data_dependent_shape(get_bundle, case):
    partitioned = partition_model(read_model_file(get_bundle(case) / "model.onnx"))
    onnx.checker.check_model(partitioned.network, full_check=True)
    refused = {"Loop", "If", "NonZero", "Unique", "TopK", "Range", "Shape", "Compress", "ScatterElements", "GatherND"}
    assert not refused & {node.op_type for node in partitioned.network.graph.node}
    assert partitioned.plan.ByteSize() < 400_000


@pytest.mark.parametrize(
    ("case", "name", "cache_entries"),
    [
        pytest.param("sample", "odd", 65536, marks=thorough),
        pytest.param("sample", "sample", 65536, marks=thorough),
        pytest.param("sample", "search", 150, marks=thorough),
        ("deep", None, 150),
        ("entity-root-first", None, 150),
        *[
            pytest.param(x, None, 150, marks=() if x in ("hidden-registers", "up-down-root") else thorough)
            for x in MAGEZERO_CASES
        ],
    ],
)
def test_padding_and_the_device_cache_pass_the_goldens(get_bundle, case, name, cache_entries):
    model = read_model_file(get_bundle(case) / "model.onnx")
    goldens = load_goldens(GOLDEN_FILES[name] if name else load_case(case).goldens)[:100]
    report = check_parity(model, limit_cache_entries(open_host_backend(model), cache_entries), goldens)
    assert_within_fixed_limits(report)


@pytest.mark.parametrize("size", [2, 3, 17, 32, 33, 130, 600])
def test_batches_of_any_size(small_model, small_backend, net, size):
    scorer = Scorer(small_model, small_backend)
    assert_same_scores(evaluate_states(scorer, STATES[:size]), net.evaluate(STATES[:size]))
    assert compute_values(scorer, STATES[-size:]) == pytest.approx(net.values(STATES[-size:]), abs=1e-4)


def test_a_batch_beyond_the_largest_shape_is_split(small_model, net, caplog):
    scorer = Scorer(small_model, open_host_backend(small_model, planner_count=1))
    states = [make_high_fan_in_state(100, seed=seed) for seed in range(45)]  # more rows than one launch accepts
    caplog.clear()
    assert_same_scores(evaluate_states(scorer, states), net.evaluate(states))
    assert not caplog.records
    states[7], states[30] = make_high_fan_in_state(700), make_high_fan_in_state(130)
    assert_same_scores(evaluate_states(scorer, states), net.evaluate(states))
    assert caplog.text.count("run on the CPU") == 1


@pytest.mark.parametrize("child_count", [40, 120, 124, 125, 251, 252, 20_000])
def test_one_wide_node_is_right_and_does_not_widen_the_plan(small_model, small_backend, net, caplog, child_count):
    state = make_high_fan_in_state(100, root_leaf_count=child_count)
    state["edge_parent"][-child_count:] = 2  # a permanent, which has three other children and its own token
    assert_same_scores(evaluate_states(Scorer(small_model, small_backend), [state]), net.evaluate([state]))
    assert ("run on the CPU" in caplog.text) == (child_count > 124)
    batch = pack_states([state])
    assert max(array.size for array in small_backend._plan_batch(batch, batch.to_feed()).arrays) < 26_000


def test_a_search_needs_few_captured_shapes_and_is_repeatable(small_model, small_backend):
    def run_search():
        return [compute_values(scorer, [state]) for state in STATES[:100]], compute_values(scorer, STATES[200:400])

    scorer = Scorer(small_model, small_backend)
    first = run_search()
    assert 1 < len(scorer.cache.rows.bindings) <= 6
    scorer.reset()
    assert first == run_search()
    assert shapes.fits_shape(shapes.MAX_REPLAYED_SHAPE, shapes.MAX_SHAPE)


def test_after_a_warm_up_no_call_binds_a_replayed_shape(small_model, net, monkeypatch):
    monkeypatch.setattr(OrtExecutor, "compiles_each_shape", True)
    monkeypatch.setattr(shapes, "MAX_REPLAYED_STATES", 4)
    scorer = Scorer(small_model, open_host_backend(small_model), cache=2000)
    scorer.backend.warm_up(scorer.cache)
    launchers = [binding.launch for binding in scorer.cache.rows.bindings.values()]
    for size in (1, 2, 3, 4):
        assert_same_scores(evaluate_states(scorer, STATES[-size:]), net.evaluate(STATES[-size:]))
        assert compute_values(scorer, STATES[:size]) == pytest.approx(net.values(STATES[:size]), abs=1e-4)
    assert all(launchers)
    assert [binding.launch for binding in scorer.cache.rows.bindings.values()] == launchers


def test_threads_share_a_device(small_model, small_backend, net):
    scorer = Scorer(small_model, small_backend, cache=100)
    with ThreadPoolExecutor(6) as pool:
        actual = list(pool.map(lambda state: compute_values(scorer, [state])[0], STATES[:100]))
    assert actual == pytest.approx(net.values(STATES[:100]), abs=1e-4)


def test_a_non_finite_row_never_enters_the_device_cache(small_release, tmp_path):
    changed = {"embedding.weight": small_release.weights["embedding.weight"] * np.float32("nan")}
    model = write_unchecked_model(tmp_path, small_release, "fp32", changed)
    scorer = Scorer(model, open_host_backend(model), cache=500)
    with pytest.raises(NonFiniteError):
        compute_values(scorer, STATES[:1])
    assert not scorer.cache.rows.tensor.buffer.memory.any()


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine has a GPU")
@pytest.mark.parametrize(
    ("backend", "device", "hint"),
    [("cuda", None, "pip install"), ("tensorrt", None, "install"), ("torch", "cuda", "pip install")],
)
def test_a_missing_gpu_is_an_error_with_a_hint(small_bundle, backend, device, hint):
    with pytest.raises(SetupError, match=hint):
        Evaluator(small_bundle, backend, device=device)


def test_an_old_onnxruntime_gpu_is_rejected(small_bundle, monkeypatch):
    monkeypatch.setattr(sessions.ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(sessions.ort, "__version__", "1.31.2")
    with pytest.raises(SetupError, match=r"cuda backend requires ONNX Runtime 1\.32 or newer, but 1\.31\.2"):
        Evaluator(small_bundle, "cuda")


def test_int8_is_rejected_on_a_gpu(get_bundle):
    with pytest.raises(InputError, match="cpu backend only"):
        Evaluator(get_bundle("down-players-scaled", "int8"), "cuda")
