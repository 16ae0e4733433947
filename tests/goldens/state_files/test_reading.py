import gzip

import numpy as np
import pytest

from netgraph_deploy import InputError
from netgraph_deploy.goldens.generate import generate_goldens
from netgraph_deploy.goldens.state_files import hdf5
from netgraph_deploy.goldens.state_files.reading import CHUNK_STATES, read_state_chunks
from netgraph_deploy.goldens.state_files.records import StateRecord
from netgraph_deploy.release.sample import SAMPLE_GOLDENS
from tests.goldens.state_files.writers import create_draftzero_datasets, create_magezero_datasets, write_hdf5
from tests.support import read_records, write_records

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
        ("row", lambda array: array[:, :3], "row has 3 columns"),
        ("row", lambda array: array[:, 3], "row must be a 2-dimensional"),
    ],
)
def test_inconsistent_hdf5_names_the_cause(tmp_path, name, change, cause):
    datasets = create_magezero_datasets(RECORDS[:3])
    with pytest.raises(InputError, match=f"states.hdf5.*{cause}"):
        read_states(write_hdf5(tmp_path / "states.hdf5", datasets | {name: change(datasets[name])}))


def test_unreadable_hdf5_names_the_cause(tmp_path):
    path = write_hdf5(tmp_path / "states", {"indices": np.arange(4), "offsets": np.array([0, 4])})
    with pytest.raises(InputError, match="older flat features"):
        read_states(path)
    content = write_hdf5(path, create_draftzero_datasets(RECORDS[:3])).read_bytes()
    for damaged, cause in (
        (content[:-500], "truncated"),
        (gzip.compress(content), "without gzip"),
        (b"\n", "no states"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=cause):
            read_states(path)


@pytest.mark.parametrize(
    ("choice", "expected"), [(1, [1]), ([True, False], [0]), (None, []), (True, []), (2, []), (-1, []), ([0, 1], [])]
)
def test_only_unambiguous_moves_count_as_recorded(choice, expected):
    assert StateRecord(0, fields={"human_choice": choice}).get_played_options(2) == expected


def test_goldens_are_generated_from_hdf5(small_release, tmp_path):
    records, origin = generate_goldens(
        small_release, write_hdf5(tmp_path / "a.h5", create_draftzero_datasets(RECORDS[:3]))
    )
    assert [(x["state"], x["options"]) for x in records[:3]] == [(x["state"], x["options"]) for x in RECORDS[:3]]
    assert "3 states from a.h5" in origin
