import json

from netgraph_deploy import export_bundle, read_goldens
from tests.state_files.writers import create_magezero_datasets, write_hdf5
from tests.support import GAMES, read_records, write_records


def test_goldens_come_from_every_file_and_directory(run_command, small_source, goldens, tmp_path):
    records = read_records(GAMES)[:3]
    (tmp_path / "games").mkdir()
    write_hdf5(tmp_path / "games" / "a.hdf5", create_magezero_datasets(records[:1]))
    write_hdf5(tmp_path / "games" / "b.hdf5", create_magezero_datasets(records[1:2]))
    options = "--states", tmp_path / "games", "--states", write_records(tmp_path / "c.jsonl", records[2:])
    status, output, _ = run_command("export", small_source, "-o", tmp_path / "bundle", "--json", *options)
    assert (status, "on 3 states" in json.loads(output)["goldens_origin"]) == (0, True)
    generated = read_goldens(tmp_path / "bundle" / "goldens.jsonl.gz")[len(goldens) :]
    assert [golden["state"] for golden in generated[:3]] == [record["state"] for record in records]


def test_a_string_is_one_path(small_source, tmp_path):
    path = write_records(tmp_path / "a.jsonl", read_records(GAMES)[:2])
    assert "on 2 states" in export_bundle(small_source, tmp_path / "bundle", states=str(path))["goldens_origin"]
