"""The vectors that Java's ConformanceTest runs too. tests/data/conformance/README.md describes them."""

import json
import re
from contextlib import nullcontext

import numpy as np
import pytest

from netgraph_deploy import Evaluator
from netgraph_deploy.errors import StateError
from netgraph_deploy.runtime.backends.cpu.cache import HostRing
from netgraph_deploy.schema.batches import StateBatch, split_batches
from netgraph_deploy.schema.decisions import TARGET, priors
from netgraph_deploy.schema.states import State
from tests.support import DATA


def read_vectors(name):
    return json.loads((DATA / "conformance" / f"{name}.json").read_text(encoding="utf-8"))


RESULT_CACHE = read_vectors("result-cache")


def find_readable_keys(ring, feed, keys):
    """The graph's lookup: the sequence number of each key that hits. An entry's row is its key."""
    (first, end), index, readable = feed["cache_window"], feed["cache_index"], {}
    for key in keys:
        sequence_number = int(index[key % len(index)])
        slot = sequence_number % len(feed["cache_keys"])
        if first <= sequence_number < end and feed["cache_keys"][slot] == key:
            assert ring.rows_input["cache_rows"][slot + 1, 0] == key
            readable[str(key)] = sequence_number
    return readable


@pytest.mark.parametrize("case", read_vectors("ring-cache"))
def test_ring_cache(case):
    ring, feeds, windows, stored_keys = HostRing("cache", case["capacity"], 1, 1), {}, {}, []
    for step in case["steps"]:
        match step:
            case {"store": keys}:
                ring.store_entries(np.array(keys, np.int64), np.array(keys, np.float32)[:, None])
                stored_keys += keys
            case {"acquire": name, "window": expected}:
                windows[name] = ring.acquire_read_window(feeds.setdefault(name, {}))
                assert feeds[name]["cache_window"].tolist() == expected
            case {"read": name, "readable": expected}:
                assert find_readable_keys(ring, feeds[name], stored_keys) == expected
            case {"release": name}:
                ring.release_read_window(windows[name])
            case _:
                assert step["reset"]
                ring.reset()


@pytest.mark.parametrize("trace", RESULT_CACHE["traces"])
def test_result_cache(trace):
    with Evaluator(DATA / "bundle-v2", cache=trace["cache_entries"]) as net:
        for call in trace["calls"]:
            states = [RESULT_CACHE["states"][name] for name in call["states"]]
            previous_hits = net.get_cache_statistics()["result_hits"]
            match call["call"]:
                case "decide":
                    net.decide(states[0], TARGET, call["options"])
                case "reset":
                    net.reset()
                case method:
                    getattr(net, method)(states)
            assert net.get_cache_statistics()["result_hits"] - previous_hits == call["hits"], call


@pytest.fixture(scope="module")
def cpu_capabilities():
    with Evaluator(DATA / "bundle-v2") as net:
        return net.capabilities


@pytest.mark.parametrize("case", read_vectors("batches"))
def test_batch_boundaries(case, cpu_capabilities):
    states = [
        State(*np.zeros((2, node_count), np.int32), *np.zeros((3, edge_count), np.int32))
        for count, node_count, edge_count in case["states"]
        for _ in range(count)
    ]
    limits = cpu_capabilities.max_batch_states, cpu_capabilities.max_padded_size
    assert [len(batch) for batch in split_batches(StateBatch.from_states(states), *limits)] == case["batch_sizes"]


@pytest.mark.parametrize("case", read_vectors("priors"))
def test_priors(case):
    actual = priors([float(logit) for logit in case["logits"]], case["no_bonus"])
    np.testing.assert_allclose(actual, case["priors"], rtol=0, atol=1e-12)


def create_star_state(leaves, labels):
    return {
        "indices": [0, *leaves],
        "values": [0] * (1 + len(leaves)),
        "edge_child": list(range(1, 1 + len(leaves))),
        "edge_parent": [0] * len(leaves),
        "edge_label": [labels[edge % len(labels)] for edge in range(len(leaves))],
    }


@pytest.mark.parametrize("case", read_vectors("coverage"))
def test_coverage(case, caplog):
    states = [create_star_state(run["leaves"], run["labels"]) for run in case["states"] for _ in range(run["count"])]
    with Evaluator(DATA / case["bundle"]) as net:
        caplog.clear()
        with pytest.raises(StateError, match=re.escape(case["error"])) if "error" in case else nullcontext():
            net.values(states)
        summary = net.coverage()
    assert caplog.messages == ([case["warning"]] if "warning" in case else [])
    assert case["expected"] == {
        "states": summary["states"],
        "leaves": summary["leaf_coverage"],
        "labels": summary["edge_label_coverage"],
        "missing_leaves": [[entry["id"], entry["states"]] for entry in summary["missing_leaves"]],
        "missing_labels": [[entry["id"], entry["states"]] for entry in summary["missing_edge_labels"]],
    }
