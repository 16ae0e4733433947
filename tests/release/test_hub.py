"""The real Hub client, against a mock on loopback."""

import json
import shutil

import pytest
from huggingface_hub import constants

from netgraph_deploy import Evaluator, InputError, NotFoundError, ParityError, export_bundle, read_goldens
from netgraph_deploy.cli.main import main
from netgraph_deploy.files.checksums import hash_file, write_checksums
from netgraph_deploy.release import hub_download
from netgraph_deploy.release.hub import PINNED_REVISION, parse_hub_url
from netgraph_deploy.release.source import find_source, resolve_location
from netgraph_deploy.settings import DEFAULT_SOURCE
from tests.release.mock_hub import run_mock_hub
from tests.support import create_checkpoint, save_checkpoint, write_records

RELEASE = "hf://someone/network"


@pytest.fixture
def hub(source, tmp_path, monkeypatch):
    with run_mock_hub(source) as hub:
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_XET_CACHE": str(tmp_path / "xet"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(hub_download, "get_token", lambda: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield hub


def disable_hub(hub, monkeypatch, failure):
    if failure == "offline":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    elif failure == "closed":
        hub.close()
    elif failure == "stalled":
        monkeypatch.setattr(hub_download, "REQUEST_TIMEOUT_SECONDS", 0.2)
        hub.is_stalled = True
    else:
        hub.failure = failure
    hub.requests.clear()


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("a/b", ("a/b", "main", None)),
        ("a/b/", ("a/b", "main", None)),
        ("a/b@refs/pr/1", ("a/b", "refs/pr/1", None)),
        ("a/b/runs/final.pt.gz", ("a/b", "main", "runs/final.pt.gz")),
        ("a/b@v1/runs/final.pt", ("a/b", "v1", "runs/final.pt")),
        ("a/b@refs/pr/1/final.pt", ("a/b", "refs/pr/1", "final.pt")),
        (DEFAULT_SOURCE, (DEFAULT_SOURCE, PINNED_REVISION, None)),
    ],
)
def test_url_names_a_release_or_a_checkpoint(url, expected):
    assert parse_hub_url(f"hf://{url}") == expected


@pytest.mark.parametrize("url", ["hf://", "hf://a", "hf://a/b/model.onnx", "hf://a/b/../c.pt"])
def test_other_urls_are_rejected(url):
    with pytest.raises(InputError, match="is neither a release"):
        parse_hub_url(url)


def test_only_the_files_that_are_read_are_fetched_once(hub, source):
    (source / "graph_net.py").write_text("raise SystemExit")
    write_checksums(source, ["vocab.json", "graph_net.py"])
    for location in ("someone/network@main", RELEASE, f"{RELEASE}@refs/pr/1"):
        assert find_source(location).hashes == find_source(source).hashes
    expected = ["SHA256SUMS", "config.json", "goldens.jsonl.gz", "model.safetensors", "vocab.json"]
    assert sorted(hub.list_downloads()) == expected
    hub.requests.clear()
    assert (find_source(f"{RELEASE}@{hub.commit}").read().goldens.name, hub.requests) == ("goldens.jsonl.gz", [])


def test_new_commit_is_fetched(hub, source):
    previous = find_source(RELEASE).hashes
    (source / "config.json").write_text((source / "config.json").read_text() + "\n")
    hub.commit = "b" * 40
    assert previous != find_source(RELEASE).hashes == find_source(source).hashes


def test_plain_goldens_give_the_same_result_as_in_a_directory(hub, source):
    goldens = json.loads(json.dumps(read_goldens(source / "goldens.jsonl.gz")))
    goldens[0]["expected"]["value_x"] += 1
    write_records(source / "goldens.jsonl", goldens)
    (source / "goldens.jsonl.gz").unlink()
    messages = []
    for location in (source, RELEASE):
        with pytest.raises(ParityError) as raised:
            export_bundle(location, "bundle")
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_checkpoint_is_a_source_on_the_hub_and_in_a_directory(hub, source, small_release, monkeypatch):
    (source / "ver1").mkdir()
    path = save_checkpoint(create_checkpoint(small_release), source / "ver1" / "model.pt.gz")
    (source / "ver1" / "config.json").write_text("{}")
    url = f"{RELEASE}/ver1/model.pt.gz"
    assert find_source(url).hashes == find_source(source / "ver1").hashes == {"checkpoint": hash_file(path)}
    with pytest.raises(FileNotFoundError, match=r"has no file ver2/model\.pt\.gz"):
        find_source(url.replace("ver1", "ver2"))
    disable_hub(hub, monkeypatch, "closed")
    assert (find_source(url).read().weights["cls"] == small_release.weights["cls"]).all()


@pytest.mark.parametrize("failure", ["offline", "closed", "stalled", (503, None)], ids=str)
def test_cached_release_without_optional_files_needs_no_hub(hub, source, tmp_path, monkeypatch, caplog, failure):
    (source / "goldens.jsonl.gz").unlink()
    expected = find_source(RELEASE).hashes
    disable_hub(hub, monkeypatch, failure)
    assert (find_source(RELEASE).hashes, "is not cached" in caplog.text) == (expected, False)
    shutil.rmtree(next(tmp_path.glob("hub/*/.no_exist")))  # as after `hf download`
    assert (find_source(RELEASE).hashes, "goldens.jsonl.gz is not cached" in caplog.text) == (expected, True)
    assert len(hub.requests) <= 2


@pytest.mark.parametrize(
    ("failure", "cause"),
    [((503, None), "status 503"), ((401, "RepoNotFound"), "status 401"), ("offline", "HF_HUB_OFFLINE is set")],
)
def test_outdated_cache_is_used_with_one_warning(hub, source, monkeypatch, caplog, failure, cause):
    expected, commit = find_source(RELEASE).hashes, hub.commit
    (source / "config.json").write_text("{}")
    hub.commit = "b" * 40
    disable_hub(hub, monkeypatch, failure)
    assert (find_source(f"{RELEASE}@{commit}").hashes, caplog.messages) == (expected, [])
    assert find_source(RELEASE).hashes == expected
    (message,) = caplog.messages
    assert f"cached commit {commit[:12]} of someone/network@main" in message
    assert cause in message


def test_only_the_first_file_is_requested_by_a_branch_name(hub, monkeypatch):
    def record_revision(*arguments, download=hub_download.hf_hub_download, **options):
        revisions.append(options["revision"])
        return download(*arguments, **options)

    revisions = []
    monkeypatch.setattr(hub_download, "hf_hub_download", record_revision)
    find_source(RELEASE)
    assert (revisions[0], set(revisions[1:])) == ("main", {hub.commit})


@pytest.mark.parametrize("name", ["model.safetensors", "vocab.json"])
def test_corrupt_cached_file_names_the_directory_to_delete(hub, source, tmp_path, name):
    write_checksums(source, [name])
    expected = find_source(RELEASE).hashes
    (path,) = tmp_path.glob(f"hub/*/snapshots/*/{name}")
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.raises(InputError, match=f"{name} is .*its sha256 is.*download it again, after you delete") as raised:
        find_source(RELEASE)
    assert str(raised.value).endswith(f"repository {path.parents[2]}")
    shutil.rmtree(path.parents[2])
    assert find_source(RELEASE).hashes == expected


@pytest.mark.parametrize("location", ["runs/best", "runs/epoch@3.pt", "runs/epoch@3.onnx", "runs/best/model.pt.gz"])
def test_a_missing_path_is_named_and_never_requested_from_the_hub(hub, tmp_path, location):
    with pytest.raises(NotFoundError) as raised:
        Evaluator(location)
    assert (f"{tmp_path / location} does not exist" in str(raised.value), hub.requests) == (True, [])


@pytest.mark.parametrize("location", [DEFAULT_SOURCE, "a/b@v1", "a/b@refs/pr/1", "a/b@v1/final.pt"])
def test_a_revision_or_the_default_release_needs_no_scheme(tmp_path, monkeypatch, location):
    monkeypatch.chdir(tmp_path)
    assert resolve_location(location) == f"hf://{location}"
    (tmp_path / location).mkdir(parents=True)
    assert resolve_location(location) == tmp_path / location


def test_unusable_hub_cache_and_token_file_are_tolerated(hub, source, tmp_path, monkeypatch):
    (tmp_path / "hub").touch()
    monkeypatch.setattr(hub_download, "get_token", tmp_path.read_text)  # raises OSError
    monkeypatch.setenv("NETGRAPH_CACHE", str(tmp_path / "cache"))
    assert find_source(RELEASE).hashes == find_source(source).hashes
    assert list(tmp_path.glob("cache/hub/*/snapshots/*/config.json"))


def test_repository_checksums_are_verified(hub, source):
    write_checksums(source, ["vocab.json"])
    (source / "vocab.json").write_text("{}")
    with pytest.raises(InputError, match=r"vocab\.json is .*its sha256 is"):
        find_source(RELEASE)


def test_default_source_has_a_pinned_revision_and_hashes(hub, tmp_path, capsys):
    assert (main(["export"]), "expected 6b48d3de2bc4..." in capsys.readouterr().err) == (2, True)
    assert ("GET", f"/{DEFAULT_SOURCE}/resolve/{PINNED_REVISION}/model.safetensors") in hub.requests
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("location", "failure", "cause"),
    [
        (RELEASE, (403, "GatedRepo"), "is gated; request access"),
        (RELEASE, (401, "RepoNotFound"), "no public repository someone/network"),
        (f"{RELEASE}@v9", None, "has no revision v9"),
        (DEFAULT_SOURCE, (403, None), "denied (status 403)"),
        (RELEASE, (503, None), "(status 503); check the connection"),
        (RELEASE, "closed", "check the connection"),
        (RELEASE, "stalled", "timed out"),
        (RELEASE, "offline", "HF_HUB_OFFLINE is set"),
        ("hf://a--b/c", None, "valid Hub id"),
    ],
)
def test_failure_names_its_cause_without_retries(hub, monkeypatch, capsys, location, failure, cause):
    disable_hub(hub, monkeypatch, failure)
    assert main(["export", location]) == 2
    message = capsys.readouterr().err
    assert cause in message
    assert ("`sample`" in message, len(hub.requests) <= 1) == (location == DEFAULT_SOURCE, True)
