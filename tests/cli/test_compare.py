import errno
import json
import os

import numpy as np
import pytest

from netgraph_deploy import Evaluator, InputError, NodeType, compare, node_types
from netgraph_deploy.comparison.plot import save_comparison_plot
from netgraph_deploy.comparison.report import format_comparison_markdown, format_comparison_text
from netgraph_deploy.comparison.statistics import PointHistogram
from netgraph_deploy.schema.decisions import softmax
from netgraph_deploy.schema.limits import PARITY_LIMITS
from tests.state_files.writers import create_draftzero_datasets, write_hdf5
from tests.support import GAMES, load_case, read_directory, read_records, write_records


def test_two_networks_are_described(run_command, small_bundle, get_bundle, tmp_path):
    other = get_bundle("shallow")
    records = [record | {"human_choice": 0} for record in read_records(GAMES)[::40] if len(record["options"]) > 1]
    path = write_hdf5(tmp_path / "games.h5", create_draftzero_datasets(records))
    status, output, _ = run_command("compare", small_bundle, other, "--states", path, "-o", tmp_path / "out", "--json")
    report = json.loads(output)

    with Evaluator(small_bundle) as a, Evaluator(other) as b:
        pairs = [[net.decide(x["state"], x["graph_type"], x["options"]) for net in (a, b)] for x in records]
    option_points = np.array([100 * np.abs(softmax(a.logits) - softmax(b.logits)).max() for a, b in pairs])
    win_points = np.array([100 * abs(a.win_probability - b.win_probability) for a, b in pairs])
    overall = report["by_decision"]["all"]
    assert (status, report["passed"], report["limits"], overall["recorded_moves"]) == (0, None, {}, len(records))
    assert overall["top_option_agrees"] == sum(a.best == b.best for a, b in pairs) < len(records)
    assert overall["a_agrees_with_move"] == sum(a.best == 0 for a, _ in pairs)
    assert overall["b_agrees_with_move"] == sum(b.best == 0 for _, b in pairs) != overall["a_agrees_with_move"]
    for key, points in (("option_points", option_points), ("win_points", win_points)):
        assert overall[key] == pytest.approx({"mean": points.mean(), "p99": None, "max": points.max()}, abs=0.01)
    assert report["worst"][0]["index"] == np.maximum(option_points, win_points).argmax()
    assert report["by_decision"]["target"]["states"] == sum(record["graph_type"] == 3 for record in records)

    page = (tmp_path / "out" / "compare.md").read_text(encoding="utf-8")
    assert all(text in page for text in (report["b"]["model_sha256"][:12], "move played", "no limit"))
    assert (tmp_path / "out" / "compare.png").read_bytes().startswith(b"\x89PNG")


def test_two_precisions_of_one_source_get_the_lower_ones_limits(run_command, small_bundle, small_source, monkeypatch):
    report = compare(small_bundle, small_source, precision_b="fp16")
    assert (report["passed"], report["limits"], report["b"]["precision"]) == (True, PARITY_LIMITS["fp16"], "fp16")
    limits = PARITY_LIMITS["fp16"] | {"win_points_max": report["measures"]["win_points_max"] / 2}
    monkeypatch.setattr(f"{compare.__module__}.compute_limits", lambda *_: limits)
    status, output, _ = run_command("compare", small_source, small_bundle, "--precision-a", "fp16")
    assert (status, "Parity FAILED" in output, output.count("OVER")) == (1, True, 1)


@pytest.mark.filterwarnings("error")
def test_untrusted_names_stay_text(small_bundle, tmp_path):
    report = compare(small_bundle, small_bundle, limit=2)
    assert report["passed"]
    report["a"]["model"] = report["file"] = report["worst"][0]["file"] = "<b>|$^$\x1b[2J模型"
    for text in (format_comparison_text(report), format_comparison_markdown(report)):
        assert (text.count("模型"), text.count("x1b"), "\x1b" in text) == (3, 3, False)
    assert format_comparison_markdown(report).count(r"\<b\>\|") == 3
    save_comparison_plot(report, tmp_path / "plot.png")


def test_states_without_a_decision_or_a_known_leaf(small_bundle, goldens, tmp_path):
    state = goldens[0]["state"]
    is_leaf = node_types(state["indices"]) == NodeType.LEAF
    unknown = state | {"indices": np.where(is_leaf, 12345, state["indices"]).tolist()}
    path = write_records(tmp_path / "a.jsonl", [unknown, state])
    report = compare(small_bundle, small_bundle, path)
    assert (report["states"], report["skipped_states"], report["by_decision"]["all"]["decisions"]) == (1, 1, 1)
    with pytest.raises(InputError, match="check the encoder version"):
        compare(small_bundle, small_bundle, path, limit=1)


@pytest.mark.parametrize(
    ("case", "other", "target_types"),
    [("deep", "shallow", []), ("entity-odd", "entity-root-first", [NodeType.ABILITY])],
)
def test_without_options_the_options_are_the_nodes_that_a_head_is_read_at(
    get_bundle, tmp_path, case, other, target_types
):
    states = [golden["state"] for golden in read_records(load_case(case).goldens)[:8]]
    path = write_records(tmp_path / "recorded.jsonl", [{"state": state} for state in states])
    report = compare(get_bundle(case), get_bundle(other), path)

    target_types = [*target_types, NodeType.CARD, NodeType.PERMANENT, NodeType.STACK_OBJECT, NodeType.PLAYER]
    points = []
    with Evaluator(get_bundle(case)) as a, Evaluator(get_bundle(other)) as b:
        for state, scores_a, scores_b in zip(states, a.evaluate(states), b.evaluate(states), strict=True):
            errors = []
            for head, types in (("priority", [NodeType.ABILITY]), ("target", target_types)):
                if (nodes := np.isin(node_types(state["indices"]), types)).sum() > 1:
                    errors.append(np.abs(softmax(scores_a[head][nodes]) - softmax(scores_b[head][nodes])).max())
            points += [100 * max(errors)] if errors else []
    expected = {"mean": np.mean(points), "p99": None, "max": max(points)}
    assert report["by_decision"]["all"]["option_points"] == pytest.approx(expected, abs=0.01)
    assert report["measures"]["option_points_mean"] == pytest.approx(expected["mean"], abs=0.01)


def test_policy_limits_apply_to_states_without_options(get_bundle, goldens, tmp_path, monkeypatch):
    path = write_records(tmp_path / "recorded.jsonl", [{"state": golden["state"]} for golden in goldens])
    report = compare(get_bundle("deep"), get_bundle("deep", "int8"), path)
    assert report["passed"]
    limits = PARITY_LIMITS["int8"] | {"option_points_max": report["measures"]["option_points_max"] / 2}
    monkeypatch.setattr(f"{compare.__module__}.compute_limits", lambda *_: limits)
    assert compare(get_bundle("deep"), get_bundle("deep", "int8"), path)["passed"] is False


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_an_unmeasured_limit_fails(run_command, get_bundle, goldens, tmp_path, precision):
    golden = next(golden for golden in goldens if golden["graph_type"] != 5)
    path = write_records(tmp_path / "forced.jsonl", [golden | {"options": golden["options"][:1]}])
    bundles = get_bundle("deep"), get_bundle("deep", precision)
    status, output, _ = run_command("compare", *bundles, "--states", path, "-o", tmp_path / "out")
    assert (status, "Parity FAILED" in output, "NOT MEASURED" in output) == (1, True, True)


def test_fp32_measures_every_limit_at_the_scale_of_the_check(small_bundle):
    report = compare(small_bundle, small_bundle)
    assert report["limits"].keys() == PARITY_LIMITS["fp32"].keys() <= report["measures"].keys()
    assert report["limits"] == pytest.approx(json.loads((small_bundle / "check.json").read_text())["limits"], rel=1e-4)


def test_several_files_and_directories(run_command, small_bundle, get_bundle, goldens, tmp_path):
    (tmp_path / "games").mkdir()
    for index, name in enumerate(("games/a.jsonl", "games/b.jsonl.gz", "c.jsonl")):
        write_records(tmp_path / name, [goldens[0], goldens[index]])
    arguments = "--states", tmp_path / "games", "--states", tmp_path / "c.jsonl", "--json"
    report = json.loads(run_command("compare", small_bundle, get_bundle("shallow"), *arguments).output)
    assert (report["states"], report["file"]) == (6, "3 files")
    assert len({(row["file"], row["line"]) for row in report["worst"]}) == 6
    assert compare(small_bundle, small_bundle, [str(tmp_path / "games")], limit=3)["states"] == 3


def test_a_full_disk_keeps_earlier_files_and_the_printed_report(run_command, small_bundle, tmp_path, monkeypatch):
    arguments = "compare", small_bundle, small_bundle, "-o", tmp_path
    assert run_command(*arguments, "--limit", 2).status == 0
    earlier = read_directory(tmp_path)
    assert earlier.keys() == {"compare.md", "compare.png"}

    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    status, output, errors = run_command(*arguments, "--limit", 3)
    assert (status, "Parity passed on 3 states" in output, "No space left" in errors) == (2, True, True)
    assert read_directory(tmp_path) == earlier


def test_histogram_p99_is_within_one_percent():
    samples, histogram = np.random.default_rng(0).lognormal(-2, 1, 5000), PointHistogram()
    for points in samples.tolist():
        histogram.add(points)
    assert histogram.summarize()["p99"] == pytest.approx(np.percentile(samples, 99), rel=0.01)
