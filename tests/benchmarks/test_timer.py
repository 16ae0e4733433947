import numpy as np
import pytest

from netgraph_deploy.benchmarks.timer import BenchmarkCase, sample_calls, summarize_samples, time_interleaved


def test_cases_alternate_and_each_batch_is_timed_once():
    calls = []
    cases = {
        "all": BenchmarkCase(lambda batch: calls.append(("all", *batch))),
        "sampled": BenchmarkCase(lambda batch: calls.append(("sampled", *batch)), sample={3, 70, 71}),
    }
    samples = time_interleaved(cases, [[index] for index in range(200)])
    assert [index for name, index in calls if name == "all"] == list(range(200))
    assert (len(samples["all"]), len(samples["sampled"])) == (200, 3)
    assert calls.index(("all", 63)) < calls.index(("sampled", 3)) < calls.index(("all", 64))


def test_sample_is_unbiased_on_a_periodic_trace():
    costs = np.tile([9, 1, 1, 1, 1, 1, 1, 1], 250)  # a stride of 8 would see one cost only
    means = [costs[list(sample_calls(len(costs), 250, seed))].mean() for seed in range(50)]
    assert np.mean(means) == pytest.approx(costs.mean(), rel=0.05)


def test_summary_uses_the_mean():
    timing = summarize_samples([2.0, 30.0, 4.0, 4.0], states_per_call=2)
    assert (timing["mean_ms"], timing["states_per_second"], timing["share_under_20_ms"]) == (10, 200, 0.75)


@pytest.mark.parametrize(("count", "percentile_count"), [(9, 0), (10, 1), (49, 1), (50, 2), (499, 2), (500, 3)])
def test_percentile_requires_five_samples_above_it(count, percentile_count):
    timing = summarize_samples([1.0] * count, 1)
    expected = [1.0] * percentile_count + [None] * (3 - percentile_count)
    assert [timing["p50_ms"], timing["p90_ms"], timing["p99_ms"]] == expected
