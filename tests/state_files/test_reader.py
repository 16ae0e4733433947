import gzip
import subprocess
import sys
from operator import itemgetter

import h5py
import numpy as np
import pytest

from netgraph_deploy import InputError
from netgraph_deploy.goldens.generator import generate_goldens
from netgraph_deploy.state_files import hdf5
from netgraph_deploy.state_files.reader import CHUNK_STATES, read_state_chunks
from netgraph_deploy.state_files.records import StateRecord
from tests.state_files.writers import (
    GENERATED_FILE,
    create_draftzero_datasets,
    create_magezero_datasets,
    read_datasets,
    write_generated_file,
    write_hdf5,
)
from tests.support import SAMPLE_GOLDENS, SELF_PLAY_TRACE, linux_only, read_records, write_records

RECORDS = [record | {"human_choice": index % 2} for index, record in enumerate(read_records(SAMPLE_GOLDENS))]


def read_states(path, limit=None):
    return [
        ({name: array.tolist() for name, array in chunk.get_state(index)._asdict().items()}, record)
        for chunk in read_state_chunks(path, limit)
        for index, record in enumerate(chunk.records)
    ]


@pytest.mark.parametrize("layout", ["json", "draftzero", "magezero"])
def test_every_format_gives_the_same_states(tmp_path, layout):
    assert len(RECORDS) > CHUNK_STATES
    path = tmp_path / "states"
    if layout == "json":
        write_records(path, RECORDS)
    else:
        write_hdf5(path, (create_draftzero_datasets if layout == "draftzero" else create_magezero_datasets)(RECORDS))
    for index, ((state, record), expected) in enumerate(zip(read_states(path), RECORDS, strict=True)):
        options = [option[:1] if layout == "magezero" else option for option in expected["options"]]
        assert (record.index, state, record.parse_query()) == (
            index,
            expected["state"],
            (expected["graph_type"], options),
        )
        assert record.get_played_options(len(options)) == [index % 2]
    assert len(read_states(path, CHUNK_STATES + 1)) == CHUNK_STATES + 1


def test_large_states_shorten_a_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_MAX_CHUNK_SIZE", 3000)
    path = write_hdf5(tmp_path / "states", create_draftzero_datasets(RECORDS[:20]))
    assert max(len(chunk.batch.indices) + len(chunk.batch.edge_label) for chunk in read_state_chunks(path)) <= 3000
    assert [state for state, _ in read_states(path)] == [record["state"] for record in RECORDS[:20]]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("offsets", lambda array: array[:-1], "no closing entry"),
        ("offsets", lambda array: array + 1, "offsets must start at 0"),
        ("offsets", lambda array: array.astype(np.float32), "offsets must contain integers"),
        ("edge_offsets", lambda array: array[[0, 2, 1, 3]], "edge_offsets must start at 0 and ascend"),
        ("values", lambda array: array[:-1], "values has .* entries, but the offsets require"),
        ("values", lambda array: None, "it has no values"),
        ("values", lambda array: array.astype("S4"), "values must be numeric"),
        ("indices", lambda array: array.astype(np.float32), "state 0: indices.* rounds integers"),
        ("edge_child", lambda array: np.r_[array[:-1], 9999], "state 2: edge_child.* 9999"),
        ("game_offsets", lambda _: np.array([0, 4]), "game_offsets ends at 4, but there are 3 states"),
        ("game_offsets", lambda _: np.array([0, 3, 2]), "game_offsets must start at 0 and ascend"),
        ("request_offsets", lambda _: np.array([0, 2]), "request_offsets ends at 2, but there are 3 states"),
        ("row", lambda array: array[:, :3], "row has 3 columns"),
        ("row", lambda array: array[:, 3], "row must be a 2-dimensional"),
    ],
)
def test_inconsistent_hdf5_names_the_cause(tmp_path, name, change, cause):
    datasets = create_magezero_datasets(RECORDS[:3])
    with pytest.raises(InputError, match=f"states.hdf5.*{cause}"):
        read_states(write_hdf5(tmp_path / "states.hdf5", datasets | {name: change(datasets.get(name))}))


def test_unreadable_hdf5_names_the_cause(tmp_path):
    path = write_hdf5(tmp_path / "states", {"indices": np.arange(4), "offsets": np.array([0, 4])})
    with pytest.raises(InputError, match="older flat features"):
        read_states(path)
    content = write_hdf5(path, create_draftzero_datasets(RECORDS[:3])).read_bytes()
    for corrupt, cause in (
        (content[:-500], "truncated"),
        (gzip.compress(content[:-500]), "truncated"),
        (gzip.compress(content)[:-500], "truncated"),
        (b"\n", "no states"),
    ):
        path.write_bytes(corrupt)
        with pytest.raises(InputError, match=cause):
            read_states(path)


@pytest.mark.parametrize(
    ("choice", "expected"), [(1, [1]), ([True, False], [0]), (None, []), (True, []), (2, []), (-1, []), ([0, 1], [])]
)
def test_only_unambiguous_moves_count_as_recorded(choice, expected):
    assert StateRecord(0, fields={"human_choice": choice}).get_played_options(2) == expected


def test_goldens_are_generated_from_hdf5(small_release, tmp_path):
    records, origin = generate_goldens(
        small_release, [write_hdf5(tmp_path / "a.h5", create_draftzero_datasets(RECORDS[:3]))]
    )
    get_decision = itemgetter("state", "options")
    assert list(map(get_decision, records[:3])) == list(map(get_decision, RECORDS[:3]))
    assert "3 states from a.h5" in origin


def read_file_records(paths, limit=None):
    return [record for chunk in read_state_chunks(paths, limit) for record in chunk.records]


@pytest.mark.parametrize("is_gzipped", [False, True])
def test_upstreams_own_file(tmp_path, is_gzipped):
    path = write_generated_file(tmp_path / "game.hdf5")
    stored, (states, records) = (
        read_datasets(path),
        zip(*read_states(GENERATED_FILE if is_gzipped else path), strict=True),
    )
    for name in states[0]:
        assert [item for state in states for item in state[name]] == stored[name].tolist()
    queries = [record.parse_query() for record in records]
    assert [query.graph_type for query in queries] == stored["row"][:, 3].tolist()
    assert [node for query in queries for node in query.nodes] == stored["policy_node"].tolist()
    assert [record.fields["game"] for record in records] == [0] * 157
    # The visits of no and yes are 9:10, 10:9, 8:11 and 8:11.
    played = [record.get_played_options(2) for record in records if record.decision_type == "use"]
    assert played == [[1], [0], [1], [1]]


def test_a_trace_without_decisions_has_its_requests():
    records, stored = read_file_records(SELF_PLAY_TRACE), read_datasets(SELF_PLAY_TRACE)
    assert [record.node_count for record in records] == np.diff(stored["offsets"]).tolist()
    request_sizes = np.bincount([record.fields["request"] for record in records])
    assert request_sizes.tolist() == np.diff(stored["request_offsets"]).tolist()
    assert {(record.parse_query(), record.get_group("game")) for record in records} == {(None, None)}


@pytest.mark.parametrize("size", [512, 4096])
def test_a_user_block_is_skipped(tmp_path, size):
    path = write_hdf5(tmp_path / "states", create_magezero_datasets(RECORDS[:3]), userblock_size=size)
    with path.open("r+b") as stream:
        stream.write(b'{"comment": "a header"}\n')
    assert [state for state, _ in read_states(path)] == [record["state"] for record in RECORDS[:3]]


@linux_only
def test_complete_games_of_a_locked_file_are_read(tmp_path, caplog):
    """The writer has flushed two games, and the nodes of part of a third."""
    datasets = create_magezero_datasets(RECORDS[:6]) | {"game_offsets": np.array([0, 1, 4])}
    path = write_hdf5(tmp_path / "states", datasets | {"row": datasets["row"][:4]})
    script = "import sys, h5py; file = h5py.File(sys.argv[1], 'r+'); file.flush(); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        with pytest.raises(OSError, match="lock"):
            h5py.File(path)
        states, records = zip(*read_states(path), strict=True)
    assert list(states) == [record["state"] for record in RECORDS[:4]]
    assert [record.fields["game"] for record in records] == [0, 1, 1, 1]
    assert "skipping 2 states after the last complete game" in caplog.text


def test_files_and_directories_are_read_once_in_order(tmp_path, caplog):
    datasets = create_magezero_datasets(RECORDS[:2]) | {"game_offsets": np.array([0, 2])}
    for name in ("PlayerB/b.HDF5", "PlayerA/b.hdf5", "PlayerA/a.graph.h5", "PlayerA/._a.h5", ".trash/a.h5", "a.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_hdf5(tmp_path / name, datasets)
    write_records(tmp_path / "c.jsonl.gz", RECORDS[:2])
    write_hdf5(tmp_path / "started.hdf5", {name: array[: "offsets" in name] for name, array in datasets.items()})
    paths = [tmp_path / "a.txt", tmp_path / "PlayerB", tmp_path]
    records = read_file_records(paths)
    names = ["a.txt", "PlayerB/b.HDF5", "c.jsonl.gz", "PlayerA/a.graph.h5", "PlayerA/b.hdf5"]
    assert [(record.path, record.index) for record in records] == [
        (tmp_path / name, index) for name in names for index in (0, 1)
    ]
    assert len({record.get_group("game") for record in records} - {None}) == 4
    assert "started.hdf5 contains no states" in caplog.text
    assert len(read_file_records(paths, 3)) == 3
    progress = [chunk.progress for chunk in read_state_chunks(paths)]
    assert (progress, progress[-1]) == (sorted(set(progress)), 1)


@linux_only
def test_linked_directories_are_followed_once(tmp_path):
    for name in ("root", "other"):
        (tmp_path / name).mkdir()
    write_records(tmp_path / "other" / "a.jsonl", RECORDS[:1])
    (tmp_path / "root" / "link").symlink_to(tmp_path / "other")
    (tmp_path / "other" / "cycle").symlink_to(tmp_path / "root")
    assert [record.path for record in read_file_records(tmp_path / "root")] == [tmp_path / "root" / "link" / "a.jsonl"]


def test_errors_name_the_path_among_several(tmp_path):
    with pytest.raises(InputError, match="contains no state files"):
        read_file_records(tmp_path)
    valid = write_records(tmp_path / "a.jsonl", RECORDS[:1])
    with pytest.raises(FileNotFoundError, match="missing"):
        next(read_state_chunks([valid, tmp_path / "missing"]))
    write_records(tmp_path / "b.jsonl", [RECORDS[0], {}])
    with pytest.raises(InputError, match=r"b\.jsonl, line 2"):
        read_file_records(tmp_path)
