"""The few goldens that `model.onnx` carries in its metadata, which every host runs at load.

Each line is one golden: `name=numbers` fields separated by semicolons. Numbers are separated by commas, and
the options by `|`.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.goldens.parity import ParityReport, capture_output, compare_modes, score_batched, score_unbatched
from netgraph_deploy.goldens.records import Golden, parse_golden
from netgraph_deploy.runtime.backends.interface import Backend
from netgraph_deploy.runtime.scorer import Scorer
from netgraph_deploy.schema.decisions import DecisionQuery
from netgraph_deploy.schema.metadata import SELF_TEST_KEY
from netgraph_deploy.schema.parity_measures import DECISION_MEASURES
from netgraph_deploy.schema.states import State

SELF_TEST_SIZE = 3
# Rounding keeps the file identical where two machines' float64 references differ in the last bits.
_DECIMALS = 6
_CACHE_ENTRIES = 1024


class _HasQuery(Protocol):
    @property
    def query(self) -> DecisionQuery: ...


def select_self_test[Case: _HasQuery](cases: Sequence[Case], states: Sequence[State]) -> list[Case]:
    """The cases with the smallest states, among those with a choice and at least a quarter of the median size."""
    sizes = np.array([len(state.indices) + len(state.edge_child) for state in states])
    order = np.lexsort((sizes, sizes < np.median(sizes) / 4, [len(case.query.options) < 2 for case in cases]))
    return [cases[index] for index in order[:SELF_TEST_SIZE].tolist()]


def format_self_test(goldens: Sequence[Golden]) -> str:
    def join(numbers: object) -> str:
        return ",".join(map(str, np.ravel(np.asarray(numbers)).tolist()))

    lines = []
    for golden in goldens:
        fields = {name: join(array) for name, array in golden.state._asdict().items()}
        fields |= {"graph_type": str(golden.query.graph_type), "options": "|".join(map(join, golden.query.options))}
        for key in ("option_logits", "use", "value", "value_x"):
            fields[key] = join(golden.expected[key].round(_DECIMALS) + 0.0)  # adding 0 turns -0.0 into 0.0
        lines.append(";".join(f"{name}={text}" for name, text in fields.items()))
    return "\n".join(lines)


def parse_self_test(text: str) -> list[Golden]:
    def split[Number](numbers: str, number_type: type[Number]) -> list[Number]:
        return list(map(number_type, filter(None, numbers.split(","))))

    goldens = []
    for line in text.splitlines():
        fields = dict(field.split("=") for field in line.split(";"))
        expected: dict[str, object] = {key: split(fields[key], float) for key in ("option_logits", "use")}
        record = {
            **{name: split(fields[name], int) for name in State._fields},
            "graph_type": int(fields["graph_type"]),
            "options": [split(option, int) for option in fields["options"].split("|")],
            "expected": expected | {key: float(fields[key]) for key in ("value", "value_x")},
        }
        goldens.append(parse_golden(record))
    return goldens


def run_self_test(model: ModelFile, backend: Backend) -> ParityReport:
    """The first state alone, then all in a batch that finds it cached. Limits on means need more states."""
    goldens, scorer = parse_self_test(model.metadata[SELF_TEST_KEY]), Scorer(model, backend, _CACHE_ENTRIES)
    excluded_limits = ["option_points_mean", "win_points_mean"]
    if all(len(golden.query.options) < 2 for golden in goldens):  # format version 2 did not prefer a choice
        excluded_limits += DECISION_MEASURES
    output = capture_output(
        lambda: score_unbatched(scorer, goldens[:1], all_nodes=False) + score_batched(scorer, goldens), all_nodes=False
    )
    return compare_modes(model, backend, goldens[:1] + goldens, {"self_test": output}, excluded_limits)
