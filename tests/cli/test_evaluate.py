import gzip
import json
import subprocess

import numpy as np
import pytest

from netgraph_deploy import Evaluator, NodeType, node_types
from tests.state_files.writers import create_draftzero_datasets, read_datasets, write_generated_file, write_hdf5
from tests.support import ENTITY_GOLDENS, GAMES, INVALID_STATES, NETGRAPH, VOCABULARY, read_records, write_records


def parse_lines(output):
    return list(map(json.loads, output.splitlines()))


def test_invalid_lines_affect_no_other(run_command, small_bundle, goldens, tmp_path):
    golden = next(golden for golden in goldens if len(golden["options"]) == 2)
    records = [golden | {"id": "é\ud800", "no_bonus": [False, True]}, *INVALID_STATES, golden["state"] | {"id": [7]}]
    path = write_records(tmp_path / "in.jsonl", records)
    path.write_bytes(path.read_bytes() + b"\n{broken\n")
    status, output, errors = run_command("evaluate", small_bundle, path)
    first, *rejected, bare, broken = parse_lines(output)

    assert first["option_logits"] == pytest.approx(golden["expected"]["option_logits"], abs=1e-4)
    assert (first["id"], first["best"]) == ("é\ud800", np.argmax(golden["expected"]["option_logits"]))
    assert sum(first["priors"]) == pytest.approx(1.1)
    assert [case["names"] in line["error"] for case, line in zip(INVALID_STATES, rejected, strict=True)] == [True] * 16
    assert (bare["id"], bare["target"]) == ([7], pytest.approx(golden["expected"]["target"], abs=1e-4))
    assert (broken["line"], status, "17 of the responses" in errors) == (20, 2, True)


@pytest.mark.parametrize("no_bonus", [[[True], [True, False]], [0, 1], "no", [True] * 99])
def test_invalid_no_bonus_is_an_error_line(run_command, small_bundle, goldens, tmp_path, no_bonus):
    path = write_records(tmp_path / "in.jsonl", [goldens[0] | {"no_bonus": no_bonus}])
    assert "no_bonus must" in json.loads(run_command("evaluate", small_bundle, path).output)["error"]


def test_coverage_counts_each_state(run_command, small_bundle, goldens, tmp_path):
    goldens = [golden for golden in goldens if len(golden["state"]["indices"]) > 100]
    assert len(goldens) > 2
    for index, golden in enumerate(goldens):
        state = golden["state"]
        for node in np.flatnonzero(node_types(state["indices"]) == NodeType.LEAF)[:index]:
            state["indices"][node] = 12345
        state["edge_label"][: 2 * index] = [12345] * len(state["edge_label"][: 2 * index])
    output = run_command("evaluate", small_bundle, write_records(tmp_path / "in.jsonl", goldens)).output
    for response, state in zip(parse_lines(output), (golden["state"] for golden in goldens), strict=True):
        assert response["coverage"] == {
            "leaf_occurrences": (node_types(state["indices"]) == NodeType.LEAF).sum(),
            "leaf_occurrences_in_vocab": np.isin(state["indices"], VOCABULARY["leaf_ids"]).sum(),
            "edges": len(state["edge_label"]),
            "edge_labels_in_vocab": np.isin(state["edge_label"], VOCABULARY["edge_ids"]).sum(),
        }


def test_spellbench_pipe(small_bundle, goldens):
    command = [*NETGRAPH, "evaluate", small_bundle, "--ready"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["ready"] is True
        overrides = [{}, {"graph_type": None, "options": []}, {"graph_type": None, "options": None}]
        for index, (golden, override) in enumerate(zip(goldens, overrides, strict=False)):
            process.stdin.write(json.dumps(golden | override | {"id": index}).encode() + b"\n\n")
            process.stdin.flush()
            response, expected = json.loads(process.stdout.readline()), golden["expected"]
            assert (response["id"], response["value"]) == (index, pytest.approx(expected["value"], abs=1e-4))
            assert response["option_logits"] == pytest.approx([] if override else expected["option_logits"], abs=1e-4)
            assert {"use", "value_x", "coverage"} <= response.keys() and "priority" not in response
    assert process.returncode == 0


def test_hdf5_keeps_state_and_option_indices(run_command, small_bundle, goldens, tmp_path):
    golden = next(golden for golden in goldens if golden["graph_type"] != 5)
    invalid = golden | {"state": golden["state"] | {"edge_child": [60000] * len(golden["state"]["edge_child"])}}
    records = [invalid, golden | {"options": [[], *golden["options"], []]}, golden | {"graph_type": 2}]
    path = write_hdf5(tmp_path / "a.graph.h5", create_draftzero_datasets(records))
    status, output, _ = run_command("evaluate", small_bundle, path)
    rejected, scored, without_head = parse_lines(output)

    logits = golden["expected"]["option_logits"]
    assert (status, rejected["index"], "edge_child" in rejected["error"]) == (2, 0, True)
    assert (scored["index"], scored["best"]) == (1, 1 + np.argmax(logits))
    assert scored["option_logits"] == pytest.approx([None, *logits, None], abs=1e-4)
    assert without_head["option_logits"] == []
    assert without_head["value"] == pytest.approx(golden["expected"]["value"], abs=1e-4)


def test_lines_before_a_truncation_get_responses(run_command, small_bundle, goldens, tmp_path):
    content = write_records(tmp_path / "in.gz", goldens[:2]).read_bytes()
    (tmp_path / "in.gz").write_bytes(content + gzip.compress(b"{}" * 100)[:12])
    status, output, errors = run_command("evaluate", small_bundle, tmp_path / "in.gz")
    assert (status, len(parse_lines(output)), "truncated" in errors) == (2, 2, True)


def test_numbers_and_choices_get_upstreams_logits(run_command, get_bundle, tmp_path):
    goldens = [golden for golden in read_records(ENTITY_GOLDENS) if golden["graph_type"] in (1, 4)]
    assert {golden["graph_type"] for golden in goldens} == {1, 4}
    paths = write_records(tmp_path / "a", goldens), write_hdf5(tmp_path / "b", create_draftzero_datasets(goldens))
    status, output, _ = run_command("evaluate", get_bundle("sample-entity"), *paths)
    for response, golden in zip(parse_lines(output), goldens * 2, strict=True):
        assert response["option_logits"] == pytest.approx(golden["expected"]["option_logits"], abs=1e-4)
    assert status == 0


def test_every_decision_of_upstreams_file_is_scored(run_command, get_bundle, tmp_path):
    path = write_generated_file(tmp_path / "game.hdf5")
    stored, (status, output, _) = read_datasets(path), run_command("evaluate", get_bundle("entity-odd"), path)
    packed = stored | {name: stored[name][:-1] for name in ("offsets", "edge_offsets")}
    with Evaluator(get_bundle("entity-odd")) as net:
        all_scores = net.evaluate_packed(packed).split()
    options = np.split(stored["policy_node"], stored["policy_offsets"][1:-1])
    assert (status, set(stored["row"][:, 3])) == (0, {0, 1, 3, 4, 5})
    for response, scores, nodes, row in zip(parse_lines(output), all_scores, options, stored["row"], strict=True):
        expected = scores["use"] if row[3] == 5 else scores["target" if row[3] == 3 else "priority"][nodes]
        assert response["option_logits"] == pytest.approx(expected, abs=1e-4)


def test_responses_name_their_file_if_there_may_be_several(run_command, small_bundle, goldens, tmp_path):
    first = write_records(tmp_path / "a.jsonl", goldens[:1])
    assert "file" not in json.loads(run_command("evaluate", small_bundle, first).output)
    assert json.loads(run_command("evaluate", small_bundle, tmp_path).output)["file"] == str(first)
    second = write_records(tmp_path / "b.jsonl", [{}, goldens[1]])
    status, output, _ = run_command("evaluate", small_bundle, second, first)
    actual = [(response["file"], response.get("line")) for response in parse_lines(output)]
    assert (status, actual) == (2, [(str(second), 1), (str(second), None), (str(first), None)])
    assert "cannot be combined" in run_command("evaluate", small_bundle, first, "-").errors


def test_a_later_file_in_another_format_gets_one_error(run_command, small_bundle, goldens, tmp_path):
    write_records(tmp_path / "a.jsonl", [{}, goldens[0]])
    write_records(tmp_path / "b.jsonl", [{}] * 40)
    status, output, errors = run_command("evaluate", small_bundle, tmp_path)
    assert (status, len(parse_lines(output)), "b.jsonl, line 1" in errors) == (2, 2, True)


@pytest.mark.parametrize(
    ("case", "matching", "foreign", "encoder"),
    [("deep", GAMES, ENTITY_GOLDENS, "entity"), ("entity-odd", ENTITY_GOLDENS, GAMES, "tree")],
)
def test_the_other_encoder_fails_the_run(run_command, get_bundle, tmp_path, case, matching, foreign, encoder):
    write_records(tmp_path / "a.jsonl", read_records(matching)[:12])
    assert run_command("evaluate", get_bundle(case), tmp_path).status == 0
    write_records(tmp_path / "b.jsonl", read_records(foreign)[:1])
    status, output, errors = run_command("evaluate", get_bundle(case), tmp_path)
    assert (status, len(parse_lines(output))) == (1, 13)
    assert (
        f"b.jsonl: this {'tree' if case == 'deep' else 'entity'} network was likely given states of the {encoder}"
        in errors
    )


def test_hdf5_is_read_from_a_pipe(small_bundle, goldens, tmp_path):
    path = write_hdf5(tmp_path / "a.h5", create_draftzero_datasets(goldens[:1]))
    output = subprocess.check_output([*NETGRAPH, "evaluate", small_bundle], input=path.read_bytes())
    assert json.loads(output)["option_logits"] == pytest.approx(goldens[0]["expected"]["option_logits"], abs=1e-4)
