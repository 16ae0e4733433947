from dataclasses import replace
from types import SimpleNamespace

import pytest

from netgraph_deploy.benchmarks.measurement import measure_row
from netgraph_deploy.benchmarks.schedule import RowSpec, schedule_rows
from netgraph_deploy.benchmarks.traces import PACKAGED_TRACES, create_batches, read_positions, read_workload
from netgraph_deploy.schema.families import FAMILIES
from tests.support import SAMPLE_GOLDENS


@pytest.mark.parametrize(("on_gpu", "call", "round_count"), [(False, "evaluate", 2), (True, "evaluate_packed", 6)])
def test_every_round_starts_from_an_empty_cache(net, on_gpu, call, round_count):
    net.capabilities = replace(net.capabilities, on_gpu=on_gpu)
    batch = create_batches(read_positions(SAMPLE_GOLDENS, 4), 4)
    reference = SimpleNamespace(evaluate=len)
    row = measure_row(RowSpec("search", True, call, 4, reference_calls=3), net, batch * 2, reference)

    assert (row["rounds"], row["timing"]["calls"], row["reference"]["calls"]) == (round_count, 2 * round_count, 3)
    assert row["hit_rates"]["result"] == 0.5
    assert 0.5 < row["hit_rates"]["subtree"] < 1
    assert row["ratio_to_pytorch"] == row["reference"]["mean_ms"] / row["timing"]["mean_ms"]


@pytest.mark.parametrize("family", FAMILIES)
def test_gpu_schedule_has_the_reference_at_every_batch_size(family):
    traces = [read_workload(name, path, FAMILIES[family], 8) for name, path in PACKAGED_TRACES[family].items()]
    specs = list(schedule_rows(traces, on_gpu=True))
    assert all(spec.reference_calls for spec in specs)
    for cache in (True, False):
        for call in ("evaluate", "evaluate_packed"):
            sizes = [spec.batch_size for spec in specs if spec[:3] == (traces[0].name, cache, call)]
            assert sizes == [1, 8, 32, 128, 512] + [None] * (cache and family == "entity")
