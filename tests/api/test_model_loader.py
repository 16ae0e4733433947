import itertools
import json
import shutil
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import pytest

import netgraph_deploy as r
from netgraph_deploy.api import check as check_module
from netgraph_deploy.api import model_loader
from netgraph_deploy.api.bundle_resolver import find_bundle
from netgraph_deploy.bundle.writer import install_bundle
from netgraph_deploy.export.model import build_model
from netgraph_deploy.files import cache_directory
from netgraph_deploy.files.checksums import write_checksums
from netgraph_deploy.files.directories import lock_directory
from netgraph_deploy.runtime.backends.cpu import backend as cpu
from netgraph_deploy.schema.metadata import SELF_TEST_KEY
from netgraph_deploy.schema.vocabulary import Vocabulary
from tests.support import DATA, edit_json, run_python, write_records


@pytest.fixture
def check_parity(monkeypatch, tmp_path):
    """Counts the runs of a bundle's goldens, starting with no markers."""
    monkeypatch.setenv("NETGRAPH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(check_module, "check_parity", mock.Mock(wraps=check_module.check_parity))
    return check_module.check_parity


def set_package_fingerprint(monkeypatch, fingerprint):
    for module in (check_module, cache_directory):
        monkeypatch.setattr(module, "get_package_fingerprint", lambda: fingerprint)


def test_the_model_cards_example_runs_in_a_release_directory(source, monkeypatch):
    monkeypatch.chdir(source)
    model, leaves, edges, config = r.load(".")
    goldens = r.read_goldens("goldens.jsonl.gz")
    golden, expected = goldens[0], goldens[0]["expected"]
    out = r.evaluate(model, [golden["state"]], leaves, edges)[0]
    logits = r.option_logits(out, golden["graph_type"], golden["options"])
    assert [*logits, out["value"]] == pytest.approx([*expected["option_logits"], expected["value"]], abs=1e-4)
    assert (len(leaves), len(edges), type(model)) == (config["num_leaves"], config["num_edge_labels"], r.Evaluator)
    assert json.loads(json.dumps(r.check(".")))["modes"]["single"]["top_option_agrees"] == len(goldens)
    with pytest.raises(r.InputError, match="leaves is not the vocabulary"):
        r.evaluate(model, [golden["state"]], Vocabulary([1]), edges)


def test_a_source_is_exported_again_only_when_it_or_the_package_changes(source, monkeypatch):
    path = find_bundle(source).model.path
    written = path.stat().st_mtime_ns
    assert (find_bundle(source).model.path, path.stat().st_mtime_ns) == (path, written)
    set_package_fingerprint(monkeypatch, "upgraded")
    assert find_bundle(source).model.path != path
    edit_json(source / "config.json", lambda config: config.update(name="next"))
    assert r.Evaluator(source).info.name == "next"


def test_a_corrupt_cached_export_is_replaced(small_source):
    model = find_bundle(small_source).model
    model.path.write_bytes(model.path.read_bytes()[:1000])
    assert r.Evaluator(small_source).bundle.model.sha256 == model.sha256


def test_precision_selects_a_sources_export_and_must_match_a_bundle(small_source, small_bundle):
    assert r.Evaluator(small_source, precision="fp16").info.precision == "fp16"
    with pytest.raises(r.InputError, match=r"precision is fp16, but .* was exported at fp32"):
        r.Evaluator(small_bundle, precision="fp16")


def test_loading_and_evaluating_import_only_numpy_and_onnx_runtime(small_bundle):
    script = """
import sys, netgraph_deploy as r, numpy, onnxruntime
before = {name.partition(".")[0] for name in sys.modules}
r.Evaluator(sys.argv[1]).value(r.read_goldens(sys.argv[1] + "/goldens.jsonl.gz")[0]["state"])
print(*{name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names)
print(*{"onnx", "torch", "rich", "huggingface_hub"} & before)
"""
    assert run_python(script, small_bundle).split() == []


def test_untrained_weights_log_a_warning(small_bundle, caplog):
    r.Evaluator(small_bundle)
    assert "untrained" in caplog.text


def test_goldens_run_once_for_each_device_and_package_version(bundle, check_parity, monkeypatch):
    def count_checks():
        r.Evaluator(bundle), r.Evaluator(bundle)
        return check_parity.call_count

    assert count_checks() == 0  # the export checked it here
    set_package_fingerprint(monkeypatch, "upgraded")
    assert count_checks() == 1
    set_package_fingerprint(monkeypatch, "upgraded again")
    assert count_checks() == 2
    monkeypatch.setattr(cpu, "get_processor_name", lambda: "another processor")
    assert count_checks() == 3


def test_failed_goldens_reject_every_later_load(bundle, check_parity):
    goldens = r.read_goldens(bundle / "goldens.jsonl.gz")
    goldens[0]["expected"]["value_x"] += 0.01
    write_records(bundle / "goldens.jsonl.gz", goldens)
    write_checksums(bundle, ["model.onnx", "goldens.jsonl.gz", "check.json"])
    assert not r.check(bundle)["passed"]
    for _ in range(2):
        with pytest.raises(r.ParityError, match="was not loaded"):
            r.Evaluator(bundle)


def test_a_model_that_fails_its_self_test_is_not_loaded(small_bundle, small_release, tmp_path):
    weights = small_release.weights | {"value_head.2.bias": small_release.weights["value_head.2.bias"] + 3e-4}
    self_test = find_bundle(small_bundle).model.metadata[SELF_TEST_KEY]
    (tmp_path / "net.onnx").write_bytes(build_model(replace(small_release, weights=weights), "fp32", self_test))
    with pytest.raises(r.ParityError, match=r"(?s)self test.*value_x.*OVER.*was not loaded"):
        r.Evaluator(tmp_path / "net.onnx")


def test_the_self_test_runs_even_if_the_goldens_have_passed(small_bundle, check_parity, monkeypatch):
    def run_incorrectly(*arguments, run=cpu.CpuBackend.run):
        result = run(*arguments)
        result.scores.use += 0.01
        return result

    monkeypatch.setattr(cpu.CpuBackend, "run", run_incorrectly)
    with pytest.raises(r.ParityError, match="was not loaded"):
        r.Evaluator(small_bundle)
    assert check_parity.call_count == 0


def test_a_bare_model_at_a_low_precision_requires_its_bundle(get_bundle, tmp_path):
    with pytest.raises(r.InputError, match="specify its whole bundle"):
        r.Evaluator(shutil.copy(get_bundle("down-players-scaled", "fp16") / "model.onnx", tmp_path / "net.onnx"))


@pytest.mark.parametrize("module", [model_loader, check_module])
def test_a_load_uses_only_the_bytes_that_it_verified(bundle, check_parity, monkeypatch, module):
    def delete_and_open(*arguments, open_backend=module.open_backend):
        shutil.rmtree(bundle, ignore_errors=True)
        return open_backend(*arguments)

    set_package_fingerprint(monkeypatch, "upgraded")
    monkeypatch.setattr(module, "open_backend", delete_and_open)
    assert r.Evaluator(bundle).info.name == "deep" if module is model_loader else r.check(bundle)["passed"]
    assert (check_parity.call_count, bundle.exists()) == (1, False)


def test_loads_during_exports_get_one_whole_bundle(tmp_path, scale):
    sources = [shutil.copytree(DATA / name, tmp_path / name) for name in ("bundle-v1", "bundle-v2")]
    output, stop, names = shutil.copytree(sources[0], tmp_path / "output"), threading.Event(), []
    for source in sources:
        (source / "SHA256SUMS").unlink()

    def export_repeatedly():
        for source in itertools.cycle(sources):
            with lock_directory(output):
                install_bundle(source, output)
            if stop.wait(0.01):
                return

    with ThreadPoolExecutor(1) as pool:
        exports = pool.submit(export_repeatedly)
        try:
            while len(list(itertools.groupby(names))) < 20 * scale and not exports.done():
                opened = find_bundle(output / "model.onnx" if len(names) % 2 else output)
                assert opened.read_report()["model_sha256"] == opened.model.sha256
                names.append(opened.model.info.name)
        finally:
            stop.set()
    exports.result()


def test_an_evaluator_does_not_retain_the_models_bytes(small_bundle):
    r.Evaluator(small_bundle)  # completes the imports
    tracemalloc.start()
    with r.Evaluator(small_bundle, cache=False) as net:
        largest_size = max(trace.size for trace in tracemalloc.take_snapshot().traces)
    tracemalloc.stop()
    assert largest_size < len(net.bundle.model.read_bytes()) / 2


@pytest.mark.parametrize("step", ["has_passed_parity", "run_self_test", "Scorer"])
@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_failed_load_closes_its_backend(small_bundle, monkeypatch, step, error):
    monkeypatch.setattr(model_loader, step, mock.Mock(side_effect=error))
    monkeypatch.setattr(cpu.CpuBackend, "close", close := mock.Mock())
    with pytest.raises(error):
        r.Evaluator(small_bundle)
    assert close.call_count == 1


@pytest.mark.parametrize(
    "setting", [{"backend": "tpu"}, {"threads": 0}, {"cache": -1}, {"device": "cuda"}, {"precision": "fp8"}], ids=str
)
def test_invalid_settings_are_named(small_bundle, setting):
    with pytest.raises(r.InputError, match=next(iter(setting))):
        r.Evaluator(small_bundle, **setting)
