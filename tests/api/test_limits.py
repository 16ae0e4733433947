"""Large inputs, each in its own process under a memory limit."""

import re

import numpy as np
import pytest

from netgraph_deploy import StateError
from netgraph_deploy.runtime.scorer import Scorer
from netgraph_deploy.schema.limits import MAX_EDGES, MAX_NODES, MAX_TYPED_NODES
from tests.support import GAMES, linux_only, make_high_fan_in_state, read_records, run_python

SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[3]),) * 2)
from netgraph_deploy import Evaluator
from tests.api.test_limits import LARGE_INPUTS
net, states = Evaluator(sys.argv[1]), LARGE_INPUTS[sys.argv[2]]()
scores = net.evaluate(states)
assert len(scores) == len(states)
print(open("/proc/self/status").read())
"""


def make_largest_state(*, has_hub):
    """The most nodes, typed nodes and edges, with the extra edges all into one node or evenly distributed."""
    permanent_count = MAX_TYPED_NODES - 2
    state = make_high_fan_in_state(permanent_count, 7, MAX_NODES - MAX_TYPED_NODES - 7 * permanent_count)
    edges = np.arange(MAX_EDGES - len(state["edge_child"]))
    parents = 2 + edges % (1 if has_hub else permanent_count)
    extra = {"edge_child": edges % MAX_NODES, "edge_parent": parents, "edge_label": edges}
    return state | {name: np.r_[state[name], array] for name, array in extra.items()}


def make_mixed_batch():
    states = [record["state"] for record in read_records(GAMES)]
    return [*states[:250], make_high_fan_in_state(5000), *states[-1:] * 250]


LARGE_INPUTS = {
    "largest-with-hub": lambda: [make_largest_state(has_hub=True)],
    "largest": lambda: [make_largest_state(has_hub=False)],
    "ten-times-typical": lambda: [make_high_fan_in_state(800, seed=seed) for seed in range(20)],
    "one-large-among-500": make_mixed_batch,
}


@linux_only
@pytest.mark.parametrize(
    ("case", "name", "reserved_gb"),
    [
        ("sample", "largest-with-hub", 2),
        # ONNX Runtime reserves by doubling: 2.4 GB, to use 1.3.
        pytest.param("sample", "largest", 4, marks=pytest.mark.thorough),
        pytest.param("sample", "ten-times-typical", 2, marks=pytest.mark.thorough),
        ("sample", "one-large-among-500", 2),
        pytest.param("both", "largest-with-hub", 2, marks=pytest.mark.thorough),
        pytest.param("down-players-scaled", "largest-with-hub", 2, marks=pytest.mark.thorough),
    ],
)
def test_large_inputs_fit_in_2_gb_and_most_of_it_is_released(get_bundle, case, name, reserved_gb):
    status = run_python(SCRIPT, get_bundle(case), name, reserved_gb * 10**9)
    peak_kb, final_kb = (int(re.search(rf"{field}:\s+(\d+)", status)[1]) for field in ("VmHWM", "VmRSS"))
    assert peak_kb < 1_900_000
    assert final_kb < 900_000


@pytest.mark.parametrize(
    ("node_count", "typed_count", "edge_count", "limit"),
    [(MAX_NODES + 1, 1, 0, "65,536"), (9000, MAX_TYPED_NODES + 1, 0, "8,192"), (5, 1, MAX_EDGES + 1, "131,072")],
)
def test_input_beyond_a_limit_is_rejected_before_the_model_runs(
    net, monkeypatch, node_count, typed_count, edge_count, limit
):
    monkeypatch.delattr(Scorer, "score")
    state = {"indices": [0] * typed_count + [5] * (node_count - typed_count), "values": [0] * node_count}
    with pytest.raises(StateError, match=f"limit.*{limit}"):
        net.value(state | dict.fromkeys(("edge_child", "edge_parent", "edge_label"), [0] * edge_count))
