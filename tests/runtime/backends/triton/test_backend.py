"""Small networks end to end, in the interpreter, which proves the logic and no concurrency."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from netgraph_deploy import Evaluator, InputError, NonFiniteError, SetupError
from netgraph_deploy.goldens.metrics import compare_scores, summarize_errors
from netgraph_deploy.goldens.parity import score_batched
from netgraph_deploy.goldens.records import load_goldens
from netgraph_deploy.reference.evaluator import Reference
from netgraph_deploy.runtime.backends.triton import profiles
from netgraph_deploy.runtime.backends.triton.buffers import Buffers, BufferSizes
from netgraph_deploy.runtime.backends.triton.device import DeviceProperties, require_supported_device
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.features import TYPE_IDS, NodeType
from netgraph_deploy.schema.limits import PARITY_LIMITS
from tests.runtime.backends.triton.helpers import TINY, make_random_state, open_interpreted_backend
from tests.support import (
    ARCHITECTURES,
    DATA,
    MAGEZERO_CASES,
    VOCABULARY,
    assert_same_scores,
    create_release,
    create_scorer,
    evaluate_states,
    load_case,
    make_high_fan_in_state,
    read_records,
    shuffle_state,
    write_unchecked_model,
)

thorough = pytest.mark.thorough
# Each stage costs a fraction of a second here, so most states have only these types.
FEW_TYPES = (TYPE_IDS[NodeType.PLAYER], TYPE_IDS[NodeType.CARD])
VARIANTS = {
    "up, deep": {"passes": 2, "local_depth": 2, "global_layers": 3},
    "down, hidden decider": {
        **{"passes": 2, "directions": ["down", "down"], "value_encoding": "scaled", "value_token": "players"},
        **{"hide_decider": True, "decision_row": 0, "registers": 2},
    },
    "up and both, root": {"passes": 2, "directions": ["up", "both"], "value_token": "root", "value_loss": "ce"},
    "entity, root first": {"family": "entity", "passes": 2, "root_first": True, "decision_row": 0, "registers": 1},
    "unknown leaves decide": {"directions": ["both"], "value_token": "players", "global_layers": 2},
}


@pytest.fixture(scope="module")
def release():
    return create_release("tiny", TINY | {"value_token": "players", "decision_row": 0})


@pytest.fixture(scope="module")
def model(release, tmp_path_factory):
    return write_unchecked_model(tmp_path_factory.mktemp("tiny"), release)


def make_states(count, seed=0):
    rng = np.random.default_rng(seed)
    return [make_random_state(rng, FEW_TYPES) for _ in range(count)]


def open_scorer(model, cache=64, profile=None):
    return create_scorer(model, cache, open_interpreted_backend(model, profile))


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_match_the_reference_through_the_subtree_cache(tmp_path, variant):
    release, states = create_release(variant, TINY | VARIANTS[variant]), make_states(4)
    scorer = open_scorer(write_unchecked_model(tmp_path, release), cache=500)
    scorer.score(pack_states(states[:2]).select_nodes(()))
    assert_same_scores(evaluate_states(scorer, states), Reference(release).evaluate(states))


@pytest.mark.parametrize(
    ("case", "precision"),
    [
        ("hidden-registers", "fp32"),
        ("entity-odd", "fp32"),
        pytest.param("entity-root-first", "fp32", marks=thorough),
        *(
            pytest.param(case, "fp32", marks=thorough)
            for case in MAGEZERO_CASES + ARCHITECTURES
            if case != "hidden-registers"
        ),
        pytest.param("down-players-scaled", "fp16", marks=thorough),
    ],
)
def test_upstream_goldens_pass(tmp_path, scale, case, precision):
    release = load_case(case)
    goldens = [golden for golden in load_goldens(release.goldens) if len(golden.state.indices) < 30 * scale][:24]
    outputs = score_batched(open_scorer(write_unchecked_model(tmp_path, release, precision)), goldens)
    comparisons = [compare_scores(*pair, all_nodes=True) for pair in zip(goldens, outputs, strict=True)]
    assert summarize_errors(comparisons, PARITY_LIMITS[precision])["passed"]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.03), ("bf16", 0.3)])
def test_half_precisions_keep_extreme_scaled_values_right(tmp_path, precision, tolerance):
    release, states = create_release("scaled", TINY | {"value_encoding": "scaled"}), make_states(2)
    for state, value in zip(states, (2**31 - 1, -(2**31)), strict=True):
        state["values"] = [value] * len(state["values"])
    actual = evaluate_states(open_scorer(write_unchecked_model(tmp_path, release, precision)), states)
    assert_same_scores(actual, Reference(release).evaluate(states), tolerance)


GPU_PROFILES = profiles._HALF_PROFILES + profiles._FLOAT_PROFILES + profiles._SCALAR_PROFILES


@pytest.mark.parametrize("profile", [GPU_PROFILES[-1], *(pytest.param(x, marks=thorough) for x in GPU_PROFILES[:-1])])
def test_gpu_tiles_give_the_same_scores(model, release, profile):
    states = make_states(2)
    scorer = open_scorer(model, profile=replace(profile, programs_per_multiprocessor=1))
    assert_same_scores(evaluate_states(scorer, states), Reference(release).evaluate(states))


def test_the_result_cache_serves_reordered_states_and_only_computed_nodes(model, release):
    (state,), scorer = make_states(1), open_scorer(model, cache=4096)
    shuffled, _ = shuffle_state(state, np.random.default_rng(0))
    calls = [(state, []), (shuffled, []), (state, [0]), (shuffled, None), (state, None), (state, [0])]
    results = [scorer.score(pack_states([x]).select_nodes([nodes])) for x, nodes in calls]
    assert [(x.computed_states, x.computed_subtrees > 0) for x in results] == [
        *((1, True), (0, False), (1, False)),
        *((1, False), (0, False), (0, False)),
    ]
    expected = Reference(release).evaluate([shuffled, state])
    assert_same_scores([*results[3].scores.split(), *results[4].scores.split()], expected)
    assert results[5].scores.priority.tolist() == [results[4].scores.priority[0]] + [-np.inf] * 13
    scorer.reset()
    assert scorer.score(pack_states([state])).computed_subtrees == results[0].computed_subtrees


def test_threads_share_a_cache_that_evicts_constantly(model, release):
    states, scorer = make_states(3), open_scorer(model, cache=3)
    with ThreadPoolExecutor(2) as pool:
        for actual in pool.map(lambda _: evaluate_states(scorer, states), range(3)):
            assert_same_scores(actual, Reference(release).evaluate(states))


def test_buffers_grow_and_batches_beyond_the_memory_budget_are_split(model, release, caplog):
    states, scorer = make_states(4), open_scorer(model)
    backend = scorer.backend
    backend._buffers = Buffers(model.info.architecture, torch.float32, torch.device("cpu"), BufferSizes(16, 16, 2, 2))
    backend._max_rows = 20
    assert_same_scores(evaluate_states(scorer, states), Reference(release).evaluate(states))
    assert (backend._buffers.sizes.nodes, 2 < backend._buffers.sizes.tokens <= 20, caplog.text) == (64, True, "")


def test_states_beyond_the_range_run_on_the_cpu_with_one_warning(model, release, caplog):
    many_edges = make_high_fan_in_state(3)
    many_edges |= {name: np.r_[many_edges[name], [1] * 1100] for name in ("edge_child", "edge_parent", "edge_label")}
    states = [make_high_fan_in_state(1022), *make_states(1), many_edges]
    assert_same_scores(evaluate_states(open_scorer(model), states), Reference(release).evaluate(states))
    assert caplog.text.count("run on the CPU") == 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_non_finite_row_never_enters_a_cache(release, tmp_path):
    embedding = release.weights["embedding.weight"].copy()
    embedding[release.leaves.lookup(VOCABULARY["leaf_ids"][:1])] = np.nan
    scorer = open_scorer(write_unchecked_model(tmp_path, release, changed_weights={"embedding.weight": embedding}))
    state = {"indices": [0, VOCABULARY["leaf_ids"][0], FEW_TYPES[1]], "values": [0] * 3, "edge_label": [0, 0]}
    for _ in range(2):
        with pytest.raises(NonFiniteError):
            evaluate_states(scorer, [state | {"edge_child": [1, 2], "edge_parent": [0, 0]}])
    subtrees, results = scorer.cache.subtrees, scorer.cache.results
    assert (int(subtrees.keys.count_nonzero()), bool(subtrees.rows.isfinite().all())) == (1, True)
    assert not results.keys.any()


def test_an_interrupted_batch_leaves_no_state_behind(model, release, monkeypatch):
    states, scorer = make_states(2), open_scorer(model)

    def interrupt(_launcher):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("netgraph_deploy.runtime.backends.triton.launchers.BatchLauncher.launch_local_layers", interrupt)
        evaluate_states(scorer, states)
    assert_same_scores(evaluate_states(scorer, states[::-1]), Reference(release).evaluate(states[::-1]))


@pytest.mark.parametrize("fixture", ["bundle-v2", "bundle-v3"])
def test_the_evaluator_loads_the_stored_bundles(fixture):
    golden = read_records(DATA / fixture / "goldens.jsonl.gz")[0]
    with Evaluator(DATA / fixture, "triton", device="cpu") as net:
        decision = net.decide(golden["state"], golden["graph_type"], golden["options"])
    assert decision.logits == pytest.approx(golden["expected"]["option_logits"], abs=1e-4)


def test_version_1_and_a_real_device_are_rejected():
    with pytest.raises(InputError, match="export its source again"):
        Evaluator(DATA / "bundle-v1", "triton", device="cpu")
    with pytest.raises(InputError, match="TRITON_INTERPRET"):
        Evaluator(DATA / "bundle-v2", "triton", device="cuda")


@pytest.mark.parametrize(
    ("name", "capability", "precision", "cause"),
    [
        ("Tesla T4", (7, 5), "bf16", "Tesla T4.*export fp16"),
        ("Tesla V100", (7, 0), "fp16", r"Tesla V100.*7\.5 or newer"),
    ],
)
def test_unsupported_gpus_and_precisions_are_rejected_by_name(name, capability, precision, cause):
    with pytest.raises(SetupError, match=cause):
        require_supported_device(DeviceProperties(torch.device("cpu"), name, capability, 40, 64 << 10), precision)
