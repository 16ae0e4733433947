"""Exit statuses, signals and escaping, which all commands share."""

import os
import signal
import subprocess
import sys

import pytest

from netgraph_deploy.api import bundle_resolver as locating
from tests.support import DATA, NETGRAPH, edit_json, linux_only, read_directory, write_records

SIGNAL_SCRIPT = """
import os, sys
from netgraph_deploy.cli.main import main
number, event_name, *arguments = sys.argv[1:]
def send_signal(event, args):
    # The second signal arrives during the cleanup.
    if (event == event_name and "check.json" in str(args)) or (event == "shutil.rmtree" and sys.exception()):
        os.kill(os.getpid(), int(number))
sys.addaudithook(send_signal)
sys.exit(main(arguments))
"""


def run_with_closed_pipe(*arguments, is_unbuffered=False):
    """The exit status, with no reader on standard output or error."""
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        environment = os.environ | {"PYTHONUNBUFFERED": "1" * is_unbuffered}
        return subprocess.run([*NETGRAPH, *arguments], stdout=pipe, stderr=pipe, env=environment).returncode


@pytest.mark.parametrize("is_unbuffered", [False, True])
def test_a_closed_pipe_keeps_a_checks_status(small_bundle, source, goldens, tmp_path, is_unbuffered):
    goldens[0]["expected"]["use"][0] += 1
    incorrect = write_records(source / "goldens.jsonl.gz", goldens)
    commands = [
        ["check", small_bundle, "--goldens", incorrect],
        ["export", source, "-o", tmp_path / "bundle"],
        ["coverage", small_bundle, incorrect, "--json", "--min-coverage", "100", "--rare-states", "0"],
    ]
    assert [run_with_closed_pipe(*command, is_unbuffered=is_unbuffered) for command in commands] == [1, 1, 1]


def test_a_closed_pipe_keeps_the_other_statuses(small_source, small_release, tmp_path):
    commands = [
        ["export", small_source, "-o", tmp_path / "bundle"],
        ["evaluate", tmp_path / "bundle", small_release.goldens],
        ["--help"],
        ["info", tmp_path / "absent"],
        ["--unknown"],
        ["evaluate", tmp_path / "bundle", DATA / "invalid-states.jsonl"],
    ]
    assert [run_with_closed_pipe(*command) for command in commands] == [0, 0, 0, 2, 2, 2]


def test_another_broken_pipe_is_an_error(run_command, monkeypatch):
    def raise_error(_):
        raise BrokenPipeError(32, "Broken pipe")

    monkeypatch.setattr(locating, "find_bundle", raise_error)
    assert run_command("info", "bundle") == (2, "", "netgraph info: [Errno 32] Broken pipe\n")


@linux_only
def test_output_to_a_full_disk_is_an_error(small_bundle):
    with open("/dev/full", "wb") as output:  # noqa: PTH123
        result = subprocess.run([*NETGRAPH, "info", small_bundle], stdout=output, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (2, "netgraph info: [Errno 28] No space left on device\n")


@linux_only
@pytest.mark.parametrize(("name", "event"), [("SIGTERM", "shutil.copyfile"), ("SIGHUP", "shutil.copymode")])
def test_a_terminated_export_deletes_its_temporary_files(small_source, bundle, tmp_path, name, event):
    (temporary := tmp_path / "temporary").mkdir()
    number, expected = int(signal.Signals[name]), read_directory(bundle)
    command = [sys.executable, "-c", SIGNAL_SCRIPT, str(number), event, "export", small_source, "-o", bundle]
    result = subprocess.run(command, env=os.environ | {"TMPDIR": str(temporary)}, stderr=subprocess.PIPE)
    assert (result.returncode, b"Traceback" in result.stderr) == (128 + number, False)
    assert (list(temporary.iterdir()), list(bundle.glob(".netgraph-staging"))) == ([], [])
    assert read_directory(bundle) == expected


def test_signal_handlers_are_restored(run_command):
    expected = signal.getsignal(signal.SIGTERM)
    assert (run_command("--version").status, signal.getsignal(signal.SIGTERM)) == (0, expected)


@linux_only
def test_names_stay_text_in_reports_logs_and_errors(run_command, source, tmp_path):
    name = "稲妻\x1b[2J\x9b\r"
    edit_json(source / "config.json", lambda config: config.update(name=name))
    source = source.rename(tmp_path / name)
    commands = [["info", source], ["check", source], ["export", source, "-o", source / "bundle"]]
    for arguments in (*commands, ["info", source / "absent"], ["info", "a", name]):
        _, output, errors = run_command(*arguments)
        assert (set("\x1b\x9b\r") & set(output + errors), "稲妻\\x1b[2J" in output + errors) == (set(), True)
    readme = (locating.find_bundle(source).directory / "README.md").read_text("utf-8")
    assert readme.startswith(r"# 稲妻\\x1b\[2J\\x9b (fp32)")
