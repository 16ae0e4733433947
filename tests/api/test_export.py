import json
import subprocess
import sys

import pytest
from safetensors.numpy import load_file, save_file

from netgraph_deploy import Evaluator, InputError, ParityError, check, export_bundle
from netgraph_deploy.files.directories import STAGING
from tests.support import NETGRAPH, edit_json, linux_only, read_directory, run_netgraph

KILL_SCRIPT = """
import os, sys
from netgraph_deploy import export_bundle
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[1]).startswith(sys.argv[2]) and os._exit(9))
export_bundle(*sys.argv[1:], precision="fp16")
"""


def test_a_bundle_contains_its_files_and_credit(small_bundle):
    assert set(read_directory(small_bundle)) == {
        "model.onnx",
        "goldens.jsonl.gz",
        "check.json",
        "SHA256SUMS",
        "README.md",
    }
    readme = (small_bundle / "README.md").read_text()
    assert all(word in readme for word in ("DraftZero", "MageZero", "XMage", "17lands", "untrained"))
    assert "| `hide_opponent_hand` | not recorded |" in readme


def test_the_readme_records_the_architecture(get_bundle):
    readme = (get_bundle("hidden-registers") / "README.md").read_text()
    settings = {
        "d_model": 64,
        "directions": "down, down",
        "value_token": "players",
        "hide_decider": True,
        "registers": 4,
    }
    assert all(f"| `{key}` | {value} |" in readme for key, value in settings.items())


def test_a_failed_check_writes_nothing_and_keeps_the_old_bundle(source, bundle, tmp_path):
    weights = load_file(source / "model.safetensors")
    weights["local_layers.1.CARD.linear2.bias"][3] += 0.05
    save_file(weights, source / "model.safetensors")
    expected = read_directory(bundle)
    for output in (bundle, tmp_path / "new"):
        with pytest.raises(ParityError, match="OVER"):
            export_bundle(source, output)
    assert read_directory(bundle) == expected
    assert {path.name for path in tmp_path.iterdir()} == {"bundle", "release"}
    assert check(source)["passed"] is False


def test_only_a_bundle_is_ever_replaced(source, tmp_path):
    (source / "check.json").write_text("{}")  # the real release has one too
    (tmp_path / "file").write_text("notes")
    expected = read_directory(source)
    for output in (source, tmp_path, tmp_path / "file"):
        with pytest.raises(InputError, match="not a bundle"):
            export_bundle(source, output)
    assert (read_directory(source), (tmp_path / "file").read_text()) == (expected, "notes")


def test_replacing_a_bundle_keeps_the_users_files_and_edits(source, bundle):
    (bundle / "card").mkdir()
    edited = [bundle / "card" / "README.md", bundle / "README.md"]
    for path in edited:
        path.write_text("notes")
    export_bundle(source, bundle, precision="fp16")
    assert ([path.read_text() for path in edited], Evaluator(bundle).info.precision) == (["notes", "notes"], "fp16")
    assert {path.name for path in bundle.parent.iterdir()} == {"bundle", "release"}


def test_a_killed_export_leaves_the_old_bundle_intact(source, bundle):
    assert subprocess.run([sys.executable, "-c", KILL_SCRIPT, source, bundle], check=False).returncode == 9
    assert ((bundle / STAGING / "model.onnx").exists(), Evaluator(bundle).info.precision) == (True, "fp32")
    export_bundle(source, bundle)
    assert not (bundle / STAGING).exists()


@linux_only
def test_a_full_disk_leaves_the_old_bundle_intact(source, bundle):
    import resource

    expected, limit = read_directory(bundle), (500_000, 500_000)
    result = run_netgraph(
        "export", source, "-o", bundle, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert (result.returncode, b"Traceback" in result.stderr, read_directory(bundle)) == (2, False, expected)


def test_concurrent_exports_and_loads_all_succeed(source, tmp_path):
    edit_json(source / "config.json", lambda config: config.update(note="not exported before"))
    output = tmp_path / "dossier à moi"
    commands = [["export", source, "-o", output]] * 2 + [["check", source]] * 2
    processes = [subprocess.Popen([*NETGRAPH, *command], stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait() for process in processes] == [0] * 4
    assert check(output)["passed"]


def test_a_models_name_is_escaped_in_the_readme(source, tmp_path):
    edit_json(source / "config.json", lambda config: config.update(name="<b>x</b>\n# y"))
    export_bundle(source, tmp_path / "bundle")
    assert (tmp_path / "bundle" / "README.md").read_text().startswith(r"# \<b\>x\</b\> \# y (fp32)")
    assert json.loads((tmp_path / "bundle" / "check.json").read_text())["model"] == "<b>x</b>\n# y"
