import gzip
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from netgraph_deploy import Evaluator, InputError, export_bundle
from netgraph_deploy.server import model_reloader
from netgraph_deploy.server.served_model import ModelSlot, ServedModel
from tests.server.client import Client, serve_in_thread, wait_until
from tests.support import GAMES, read_records, write_records

STATE = read_records(GAMES)[0]["state"]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The reloader's time, which only a test advances."""
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(model_reloader, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


def trigger_reload(reloader):
    """The first poll sees a change, and the second sees that it is complete."""
    before = reloader.reload_count, reloader.last_error
    reloader.poll_files()
    assert (reloader.reload_count, reloader.last_error) == before
    reloader.poll_files()


def test_new_weights_load_with_no_dropped_request(bundle, get_bundle, net):
    old_value, new_value = net.value(STATE), Evaluator(get_bundle("shallow")).value(STATE)
    values, stop = [], threading.Event()
    with serve_in_thread(bundle, workers=2) as (client, reloader), ThreadPoolExecutor(1) as pool:

        def send_requests():
            own_client = Client(client.port)
            while not stop.is_set():
                values.append(own_client.get_value(STATE))

        previous, sender = reloader.slot.call(lambda model: model.evaluator), pool.submit(send_requests)
        try:
            export_bundle(get_bundle("shallow").with_name("release"), bundle)
            trigger_reload(reloader)
            count = len(values)
            wait_until(lambda: len(values) > count + 1 or sender.done())
        finally:
            stop.set()
        sender.result()
        reloader.poll_files()
        assert client.get_stats()["reloads"] == 1
        with pytest.raises(InputError, match="closed"):
            previous.value(STATE)
    assert [values[0], values[-1]] == pytest.approx([old_value, new_value], abs=1e-4)
    assert all(min(abs(value - old_value), abs(value - new_value)) < 1e-4 for value in values)


def test_failed_reload_is_retried_with_a_backoff(bundle, clock, monkeypatch, caplog):
    attempt_times = []
    with serve_in_thread(bundle) as (_, reloader):
        load_model = reloader.loader.load_model

        def load_after_failures():
            attempt_times.append(clock.seconds)
            if len(attempt_times) != 12:
                raise MemoryError
            return load_model()

        def poll_for(seconds):
            for _ in range(seconds // 2):
                reloader.poll_files()
                clock.seconds += 2

        monkeypatch.setattr(reloader.loader, "load_model", load_after_failures)
        os.utime(bundle / "model.onnx", (1, 1))
        trigger_reload(reloader)
        poll_for(3000)
        assert np.diff(attempt_times).tolist() == [2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]
        assert (reloader.reload_count, reloader.last_error, caplog.text.count("MemoryError")) == (1, None, 1)
        os.utime(bundle / "model.onnx", (2, 2))
        poll_for(10)
        assert np.diff(attempt_times[12:]).tolist() == [2, 4]


def test_call_that_loses_its_model_uses_the_successor(small_bundle, net):
    slot = ModelSlot(ServedModel(Evaluator(small_bundle)))

    def get_value_after_replacement(model):
        if model.evaluator is not net:
            slot.replace(ServedModel(net))
        return model.evaluator.value(STATE)

    assert slot.call(get_value_after_replacement) == pytest.approx(net.value(STATE), abs=1e-4)
    slot.close()
    with pytest.raises(InputError, match="closed"):
        slot.call(get_value_after_replacement)


def test_moved_symlink_of_the_value_model_is_reloaded(small_bundle, get_bundle, tmp_path):
    (link := tmp_path / "latest").symlink_to(small_bundle)
    with serve_in_thread(small_bundle, link) as (client, reloader):
        link.unlink()
        link.symlink_to(get_bundle("shallow"))
        trigger_reload(reloader)
        assert client.get_value(STATE) == pytest.approx(Evaluator(link).value(STATE), abs=1e-4)


@pytest.mark.parametrize("changed_file", ["goldens.jsonl", pytest.param("weights", marks=pytest.mark.thorough)])
def test_release_that_fails_its_goldens_never_serves(source, net, changed_file):
    goldens_text = gzip.decompress((source / "goldens.jsonl.gz").read_bytes())
    (source / "goldens.jsonl.gz").rename(source / "goldens.jsonl").write_bytes(goldens_text)
    with serve_in_thread(source) as (client, reloader):
        if changed_file == "weights":
            weights = load_file(source / "model.safetensors")
            save_file(weights | {"cls": -weights["cls"]}, source / "model.safetensors")
        else:
            goldens = list(map(json.loads, goldens_text.splitlines()))
            goldens[0]["expected"]["value_x"] += 1
            write_records(source / "goldens.jsonl", goldens)
        trigger_reload(reloader)
        assert "Parity FAILED" in client.get_stats()["reload_error"]
        assert client.get_value(STATE) == pytest.approx(net.value(STATE), abs=1e-4)


def test_deleted_directory_does_not_become_a_hub_id(small_bundle, net, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # even a regression sends no request
    shutil.copytree(small_bundle, "runs/best")
    with serve_in_thread("runs/best") as (client, reloader):
        shutil.rmtree("runs")
        trigger_reload(reloader)
        assert client.get_stats()["reload_error"].startswith(f"{tmp_path / 'runs' / 'best'} does not exist")
        assert client.get_value(STATE) == pytest.approx(net.value(STATE), abs=1e-4)
        shutil.copytree(small_bundle, "runs/best")
        trigger_reload(reloader)
        assert (reloader.reload_count, reloader.last_error) == (1, None)
