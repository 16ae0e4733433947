import numpy as np
import pytest

from netgraph_deploy import InputError, read_goldens
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.server import state_recorder
from netgraph_deploy.server.state_recorder import MAX_RECORDED_STATE_SIZE, StateRecorder
from tests.server.client import wait_until


def create_batch(values, node_count=1):
    edges = {"edge_child": [], "edge_parent": [], "edge_label": []}
    return pack_states([{"indices": [9] * node_count, "values": [value] * node_count, **edges} for value in values])


def read_values(path):
    return [record["state"]["values"][0] for record in read_goldens(path)]


def test_sample_is_bounded_and_uniform(tmp_path):
    with StateRecorder(path := tmp_path / "states.jsonl.gz", 1000) as recorder:
        recorder._rng = np.random.default_rng(0)
        for start in range(0, 4000, 80):
            recorder.add_batch(create_batch(range(start, start + 80)))
    values = read_values(path)
    assert (len(values), len(set(values)), path.read_bytes()[:2]) == (1000, 1000, b"\x1f\x8b")
    assert np.bincount(np.array(values) // 1000) == pytest.approx([250] * 4, abs=45)
    assert list(tmp_path.iterdir()) == [path]


def test_sample_is_written_periodically_without_oversized_states(tmp_path, monkeypatch):
    monkeypatch.setattr(state_recorder, "WRITE_INTERVAL_SECONDS", 0.01)
    with StateRecorder(path := tmp_path / "states.jsonl", 10) as recorder:
        recorder.add_batch(create_batch([7], MAX_RECORDED_STATE_SIZE + 1))
        recorder.add_batch(create_batch([1, 2]))
        wait_until(lambda: path.stat().st_size)
        assert read_values(path) == [1, 2]
        recorder.add_batch(create_batch([3]))
    assert read_values(path) == [1, 2, 3]


def test_other_data_is_never_overwritten_and_the_sample_is_kept(tmp_path, caplog):
    with StateRecorder(path := tmp_path / "states.jsonl", 10) as recorder:
        recorder.add_batch(create_batch([1]))
        path.write_text("other data")
    for existing in (path, tmp_path):
        with pytest.raises(InputError, match="already exists"), StateRecorder(existing, 10):
            pass
    (sample,) = set(tmp_path.iterdir()) - {path}
    assert (path.read_text(), read_values(sample), str(sample) in caplog.text) == ("other data", [1], True)


def test_empty_file_is_reused_unless_another_recorder_owns_it(tmp_path):
    (path := tmp_path / "states.jsonl").touch()
    with StateRecorder(path, 10) as recorder:
        with pytest.raises(InputError, match="another server is recording"), StateRecorder(path, 10):
            pass
        recorder.add_batch(create_batch([1]))
    assert read_values(path) == [1]


def test_empty_sample_leaves_no_file(tmp_path):
    with StateRecorder(tmp_path / "states.jsonl", 10):
        assert list(tmp_path.iterdir())
    assert not list(tmp_path.iterdir())
