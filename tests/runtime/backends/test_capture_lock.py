"""Captures on emulated devices, from several threads."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest import mock

import pytest

from netgraph_deploy.runtime.backends.capture_lock import guard_capture
from netgraph_deploy.runtime.backends.partitioned.cuda_device import CudaDevice

torch = pytest.importorskip("torch")
runtime = pytest.importorskip("cuda.bindings.runtime")
from netgraph_deploy.runtime.backends.torch_devices import capture_graph, release_device_memory  # noqa: E402


def test_no_capture_overlaps_another_or_a_device_wide_call_or_garbage_collection(monkeypatch):
    events = []

    def record(event):
        def call(*_, **__):
            events.append(event + (" with gc" if event != "free" and gc.isenabled() else ""))
            time.sleep(0.001)  # lets the other threads run
            return runtime.cudaError_t.cudaSuccess, 0

        return call

    graph = mock.Mock(capture_begin=record("begin"), capture_end=record("end"))
    replacements = {"CUDAGraph": lambda: graph, "Stream": mock.Mock(), "stream": nullcontext}
    for name, replacement in {**replacements, "empty_cache": record("free")}.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    calls = {"cudaStreamBeginCapture": record("begin"), "cudaStreamEndCapture": record("end")}
    monkeypatch.setattr(runtime, "cudaFree", record("free"))
    monkeypatch.setattr(runtime, "cudaGraphExecDestroy", record("free"))
    properties = mock.MagicMock(major=9, minor=0)
    properties.name = b"emulated"
    monkeypatch.setattr(CudaDevice, "_call", lambda _, name, *__: calls[name]() if name in calls else properties)
    device = CudaDevice(0, "cuda")
    tasks = [
        lambda: capture_graph(lambda: None),
        lambda: device.capture(lambda: None) and None,
        lambda: device.allocate(1) and None,
        release_device_memory,
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda task: task(), tasks * 16))
    assert " ".join(events).replace("begin end", "capture").split().count("capture") == 32
    assert gc.isenabled()


def test_a_failed_capture_restores_garbage_collection():
    with pytest.raises(RuntimeError), guard_capture():
        raise RuntimeError
    assert gc.isenabled()
