import os

import pytest

from netgraph_deploy.files.atomic_write import write_atomically
from tests.support import linux_only


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_a_failed_write_keeps_the_old_content_and_leaves_no_other_file(tmp_path, monkeypatch, error):
    def raise_error(_):
        raise error

    write_atomically(path := tmp_path / "report.md", b"old")
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error), match="No space.*report.md" if error.args else None):
        write_atomically(path, b"new")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("report.md", b"old")]


@linux_only
def test_permissions_and_symbolic_links_are_kept(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    write_atomically(link, b"new")
    assert (link.is_symlink(), target.read_bytes(), target.stat().st_mode & 0o777) == (True, b"new", 0o600)


@linux_only
def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(path, b"new")
        assert (reader.read(), path.is_fifo()) == (b"new", True)
