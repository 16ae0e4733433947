import os

from netgraph_deploy.files.atomic_write import write_atomically
from netgraph_deploy.files.file_version import get_file_version, get_file_versions


def test_version_changes_with_a_write_or_a_replacement_but_not_with_a_rename(tmp_path):
    (path := tmp_path / "a").write_bytes(b"1")
    first = get_file_version(path)
    path = path.rename(tmp_path / "b")
    assert get_file_version(path) == first
    write_atomically(path, b"2")
    os.utime(path, ns=(first.modified_ns, first.modified_ns))
    second = get_file_version(path)
    path.write_bytes(b"33")
    assert len({first, second, get_file_version(path)}) == 3


def test_only_files_have_a_version(tmp_path):
    (path := tmp_path / "a").touch()
    assert list(get_file_versions([tmp_path, path, path / "b", tmp_path / "absent", tmp_path / "\0"])) == [path]
