import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from netgraph_deploy import feature_id
from netgraph_deploy.schema.features import PLAYER_NAME_IDS, TYPE_IDS
from tests.state_files.writers import read_datasets, write_generated_file, write_hdf5
from tests.support import (
    ENTITY_GOLDENS,
    GAMES,
    PLAYED_TRACE,
    SELF_PLAY_TRACE,
    create_release,
    load_case,
    read_records,
    write_records,
    write_unchecked_model,
)

OLD_NAME, NEW_NAME = "PRECOMBAT_MAIN", "Precombat_Main"


def rename_step(record):
    indices = [feature_id(NEW_NAME) if item == feature_id(OLD_NAME) else item for item in record["state"]["indices"]]
    return record | {"state": record["state"] | {"indices": indices}}


@pytest.fixture(scope="module")
def drifted_states(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("states") / "a.jsonl", map(rename_step, read_records(GAMES)[::16]))


def test_matching_games_pass(run_command, small_bundle):
    status, output, _ = run_command("coverage", small_bundle, GAMES, "--json")
    report = json.loads(output)
    blocks = report["by_decision"]["block"]
    assert (status, blocks["states"], blocks["baseline"]) == (0, 159, "99.3%")
    for key in ("states", "leaves", "unknown_leaves", "edge_labels"):
        assert sum(summary[key] for summary in report["by_decision"].values()) == report[key] > 0


@pytest.mark.parametrize(("percent", "expected_status"), [(90, 0), (99, 1), ("nan", 2), (101, 2)])
def test_min_coverage(run_command, small_bundle, percent, expected_status):
    options = "--max-share", 100, "--min-coverage", percent
    assert run_command("coverage", small_bundle, PLAYED_TRACE, *options).status == expected_status


def test_new_cards_are_separated_from_drift(run_command, small_bundle, tmp_path):
    path = write_records(tmp_path / "a.jsonl", map(rename_step, read_records(PLAYED_TRACE)[::5]))
    report = json.loads(run_command("coverage", small_bundle, path, "--json").output)
    causes = {entry["id"]: (entry["likely_cause"], entry["games"]) for entry in report["missing_leaves"]}
    assert causes.pop(feature_id(NEW_NAME)) == ("encoder drift", 8)
    assert causes[feature_id("Brineborn Cutthroat")] == ("new card", 2)
    assert len(causes) > 20 and {cause for cause, _ in causes.values()} == {"new card", "rare"}
    output = run_command("coverage", small_bundle, path, "--top", 3).output
    assert f"{len(causes) + 1} ids, {report['unknown_leaves']:,} occurrences" in output
    assert f"{len(causes) - 2} more; --top" in output


@pytest.mark.parametrize("template", ["{}\n", "{} \t\n", " {}\n\n", "{}\r", "{}\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_names_ignore_whitespace_and_line_ends(run_command, small_bundle, drifted_states, tmp_path, template, encoding):
    (tmp_path / "names").write_bytes("".join(map(template.format, (NEW_NAME, "LifeTotal"))).encode(encoding))
    options = "--max-share", 100, "--top", 0, "--names", tmp_path / "names"
    status, output, _ = run_command("coverage", small_bundle, drifted_states, *options)
    (failure,) = (line for line in output.splitlines() if line.startswith("FAILED"))
    assert (status, f"({NEW_NAME!r})" in failure, f"the vocabulary has {OLD_NAME!r}" in failure) == (1, True, True)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_names_in_another_encoding_are_rejected(run_command, small_bundle, drifted_states, tmp_path, encoding):
    (tmp_path / "names").write_bytes(f"{NEW_NAME}\n{'Æther' * (encoding == 'cp1252')}\n".encode(encoding))
    status, _, errors = run_command("coverage", small_bundle, drifted_states, "--names", tmp_path / "names")
    assert (status, "save it as UTF-8" in errors) == (2, True)


def test_omitted_player_names_do_not_count(run_command, tmp_path, small_release):
    leaf_ids = [leaf for leaf in small_release.leaves.ids.tolist() if leaf not in PLAYER_NAME_IDS]
    model = write_unchecked_model(tmp_path, create_release("no players", small_release.config["arch"], leaf_ids))
    records = read_records(GAMES)[::16]
    assert all(set(PLAYER_NAME_IDS) & set(record["state"]["indices"]) for record in records)
    status, output, _ = run_command("coverage", model.path, write_records(tmp_path / "a.jsonl", records), "--json")
    assert status == 0
    assert not {entry["id"] for entry in json.loads(output)["missing_leaves"]} & set(PLAYER_NAME_IDS)


def select_trained_ids(ids, offsets):
    """As upstream's trainer does: the ids of over ten states."""
    counts = Counter(item for start, stop in pairwise(offsets) for item in set(ids[start:stop].tolist()))
    return sorted(item for item, count in counts.items() if count > 10 and item not in TYPE_IDS)


@pytest.fixture(scope="module")
def game(tmp_path_factory):
    return read_datasets(write_generated_file(tmp_path_factory.mktemp("game") / "game.hdf5"))


@pytest.fixture(scope="module")
def trained_model(game, tmp_path_factory):
    """An entity network with the vocabulary that training on `game` gives."""
    leaf_ids = select_trained_ids(game["indices"], game["offsets"])
    edge_ids = select_trained_ids(game["edge_label"], game["edge_offsets"])
    release = create_release("trained", load_case("entity-odd").config["arch"], leaf_ids, edge_ids=edge_ids)
    return write_unchecked_model(tmp_path_factory.mktemp("model"), release).path


@pytest.fixture
def measure(run_command, trained_model, game, tmp_path):
    """The status and report for `game`, with other `indices`."""

    def measure(indices, *options, file_count=1):
        for file_index in range(file_count):
            write_hdf5(tmp_path / f"{file_index}.hdf5", game | {"indices": indices})
        status, output, _ = run_command("coverage", trained_model, tmp_path, "--json", *options)
        return status, json.loads(output)

    return measure


def rename_leaf(indices, old_name, new_name="renamed"):
    assert feature_id(old_name) in indices
    return np.where(indices == feature_id(old_name), feature_id(new_name), indices)


def test_own_training_files_pass(measure, game):
    status, report = measure(game["indices"], "--min-coverage", 100)
    assert (status, report["states"], report["games"]) == (0, 157, 1)
    assert report["leaf_coverage"] < 1 and report["missing_leaves"][0]["share"] > 0.05
    assert {entry["likely_cause"] for entry in report["missing_leaves"]} == {"rare"}
    assert measure(game["indices"], "--rare-states", 0)[0] == 1


@pytest.mark.parametrize(("step", "state_count"), [("PRECOMBAT_MAIN", 42), ("UPKEEP", 13), ("COMBAT_DAMAGE", 2)])
def test_a_renamed_step_fails_however_rare(measure, game, step, state_count):
    status, report = measure(rename_leaf(game["indices"], step))
    drifted = {
        entry["id"]: entry["states"] for entry in report["missing_leaves"] if entry["likely_cause"] == "encoder drift"
    }
    assert (status, drifted[feature_id("renamed")]) == (1, state_count)
    assert set(drifted.values()) == {state_count}  # a text that occurs in exactly those states is indistinguishable
    assert "where the step's name should be" in report["problems"][-1]


@pytest.mark.parametrize(
    ("name", "expected_cause"),
    [("Island", "new card"), ("LifeTotal", "encoder drift"), ("ManaValue", "encoder drift")],
)
def test_causes_when_all_games_share_one_matchup(measure, game, name, expected_cause):
    status, report = measure(rename_leaf(game["indices"], name), file_count=3)
    entry = report["missing_leaves"][0]
    assert (status, entry["id"], entry["games"], report["games"]) == (1, feature_id("renamed"), 3, 3)
    assert (entry["share"] > 0.9, entry["likely_cause"]) == (True, expected_cause)


def test_many_rare_ids_fail(measure, game):
    """As if the encoder appended a UUID to some names."""
    positions = np.arange(len(game["indices"]))
    status, report = measure(
        np.where(np.isin(game["indices"], TYPE_IDS) | (positions % 2), game["indices"], positions + 1)
    )
    assert (status, report["problems"][0]) == (1, f"leaf coverage is {report['leaf_coverage']:.2%}, below 99.00%")


def test_a_rare_name_may_differ_in_case_from_one_still_in_use(measure, game, tmp_path):
    (tmp_path / "names.txt").write_text("Island\nisland\n")
    indices = game["indices"].copy()
    indices[np.flatnonzero(indices == feature_id("Island"))[:2]] = feature_id("island")
    assert measure(indices, "--names", tmp_path / "names.txt")[0] == 0
    status, report = measure(rename_leaf(indices, "Island", "LifeTotal"), "--names", tmp_path / "names.txt")
    assert (status, "the vocabulary has 'Island'" in report["problems"][0]) == (1, True)


def test_cards_of_a_search_trace_are_not_drift(run_command, get_bundle):
    report = json.loads(run_command("coverage", get_bundle("entity-odd"), SELF_PLAY_TRACE, "--json").output)
    assert (report["states"], report["games"], report["missing_leaves"][0]["share"] > 0.5) == (6000, 0, True)
    assert {entry.get("likely_cause") for entry in report["missing_leaves"]} <= {"new card", "rare", None}


@pytest.mark.parametrize(
    ("case", "matching", "foreign", "encoder"),
    [("deep", GAMES, ENTITY_GOLDENS, "entity"), ("entity-odd", ENTITY_GOLDENS, GAMES, "tree")],
)
def test_the_other_encoder_is_named(run_command, get_bundle, tmp_path, case, matching, foreign, encoder):
    paths = [
        write_records(tmp_path / name, read_records(path)[:12]) for name, path in (("a", matching), ("b\x1b", foreign))
    ]
    status, output, _ = run_command("coverage", get_bundle(case), *paths, "--min-coverage", 0, "--max-share", 100)
    (failure,) = (line for line in output.splitlines() if line.startswith("FAILED"))
    assert (status, "b\\x1b: " in failure, f"states of the {encoder} encoder" in failure) == (1, True, True)
    assert "other encoder" in output and "drift" not in output


def test_zone_is_a_leaf_of_an_entity_network(measure, game):
    _, report = measure(rename_leaf(game["indices"], "LifeTotal", "ZONE"))
    assert (report["missing_leaves"][0]["id"], report["missing_leaves"][0]["share"]) == (feature_id("ZONE"), 1)
