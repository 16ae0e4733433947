"""Backend and precision selection, with a simulated driver, exporter and evaluator."""

import logging
from types import SimpleNamespace

import pytest

from netgraph_deploy.api import backend_candidates, backend_selector
from netgraph_deploy.api.backend_candidates import list_candidates
from netgraph_deploy.api.backend_selector import BackendSelector
from netgraph_deploy.errors import InputError, ParityError, SetupError
from netgraph_deploy.runtime.backends.registry import BACKENDS, list_ranked_backends
from netgraph_deploy.settings import LOGGER_NAME

GPU_BACKEND_ORDER = [name for name in list_ranked_backends() if BACKENDS[name].is_gpu]
FIRST, SECOND, *_ = GPU_BACKEND_ORDER
NO_GPU_BACKEND = dict.fromkeys(GPU_BACKEND_ORDER, SetupError("it is not installed"))


@pytest.fixture
def machine(monkeypatch, tmp_path, caplog):
    """`errors` maps a backend, a (backend, precision) pair or an export's precision to what it raises."""
    machine = SimpleNamespace(gpu_problem=None, errors={}, exports=[], is_default_device_gpu=True)
    caplog.set_level(logging.INFO, LOGGER_NAME)

    class FakeEvaluator:
        def __init__(self, path, backend, threads, cache, *, device, precision):
            if error := machine.errors.get(backend) or machine.errors.get((backend, path.name)):
                raise error
            self.choice, machine.cache = (backend, device, path.name), cache
            self.capabilities = SimpleNamespace(on_gpu=bool(device) or machine.is_default_device_gpu)

        def __enter__(self):
            return self

        def close(self, *_):
            pass

        __exit__ = close

    def export_source(location, precision):
        machine.exports.append(precision)
        if error := machine.errors.get(precision):
            raise error
        return tmp_path / precision

    def select_backend(backend=None, device="auto", precision=None, cache=None):
        selector = BackendSelector(list_candidates(backend, device, None), export_source, precision, cache)
        machine.open_again = lambda: selector.open_evaluators([tmp_path / "model.pt"])[0].choice
        return machine.open_again()

    for module in (backend_candidates, backend_selector):
        monkeypatch.setattr(module, "find_gpu_problem", lambda: machine.gpu_problem)
    monkeypatch.setattr(backend_selector, "Evaluator", FakeEvaluator)
    machine.select_backend = select_backend
    return machine


@pytest.mark.parametrize(
    ("flags", "errors", "expected"),
    [
        ({}, {}, (FIRST, "cuda", "fp16")),
        ({"device": "cuda:1"}, {FIRST: ImportError("absent")}, (SECOND, "cuda:1", "fp16")),
        ({}, {FIRST: ParityError("failed")}, (SECOND, "cuda", "fp16")),
        ({}, {(FIRST, "fp16"): ParityError("failed")}, (FIRST, "cuda", "fp32")),
        ({}, {"fp16": ParityError("failed"), FIRST: SetupError("absent")}, (SECOND, "cuda", "fp32")),
        ({}, NO_GPU_BACKEND, ("cpu", None, "fp32")),
        ({"precision": "bf16"}, {}, (FIRST, "cuda", "bf16")),
        ({"device": "cpu"}, {}, ("cpu", None, "fp32")),
        ({"backend": "tensorrt"}, {}, ("tensorrt", None, "fp16")),
        ({"backend": "torch", "device": "cpu"}, {}, ("torch", "cpu", "fp32")),
    ],
)
def test_first_usable_backend_is_selected_and_logged(machine, caplog, flags, errors, expected):
    machine.errors = errors
    assert machine.select_backend(**flags) == expected
    assert [message.split()[2] for message in caplog.messages if message.startswith("Using")] == [expected[0]]
    assert len(machine.exports) == len(set(machine.exports))
    for backend in errors.keys() & GPU_BACKEND_ORDER:
        assert any(message.startswith(f"Skipped the {backend} backend: ") for message in caplog.messages)


def test_requested_device_or_precision_never_falls_back(machine):
    machine.errors = NO_GPU_BACKEND
    with pytest.raises(SetupError, match="none of the backends"):
        machine.select_backend(device="cuda")
    machine.errors = {"fp16": ParityError("failed")}
    with pytest.raises(ParityError):
        machine.select_backend(precision="fp16")
    machine.gpu_problem = "there is no driver"
    with pytest.raises(SetupError, match="--device is cuda, but there is no driver"):
        machine.select_backend(device="cuda")


def test_registration_decides_rank_precision_and_cache(machine, monkeypatch):
    changes = {"auto_rank": -1, "default_precision": "bf16", "server_cache_entries": 7}
    monkeypatch.setitem(BACKENDS, "cuda", BACKENDS["cuda"]._replace(**changes))
    assert (machine.select_backend(), machine.cache) == (("cuda", "cuda", "bf16"), 7)
    machine.select_backend(cache=0)
    assert machine.cache == 0
    monkeypatch.setitem(BACKENDS, "cuda", BACKENDS["cuda"]._replace(auto_rank=None, server_cache_entries=None))
    assert "cuda" not in [config.backend for config in list_candidates(None, "auto", None).configs]
    assert (machine.select_backend("cuda")[0], machine.cache) == ("cuda", True)


def test_missing_driver_is_named(machine, caplog):
    machine.gpu_problem = "there is no driver"
    assert machine.select_backend() == ("cpu", None, "fp32")
    assert caplog.messages[0] == "Using the cpu backend, because there is no driver"


def test_backend_that_defaults_to_the_cpu_gets_fp32(machine):
    machine.is_default_device_gpu = False
    assert machine.select_backend("torch") == ("torch", None, "fp32")


def test_invalid_source_is_not_blamed_on_a_backend(machine, caplog):
    machine.errors = {"fp16": InputError("corrupt")}
    with pytest.raises(InputError, match="corrupt"):
        machine.select_backend()
    assert (machine.exports, "Skipped" in caplog.text) == (["fp16"], False)


def test_reload_exports_again_and_keeps_the_backend(machine):
    machine.errors = {FIRST: SetupError("absent")}
    machine.select_backend()
    machine.errors = {}
    assert (machine.open_again()[0], machine.exports) == (SECOND, ["fp16"] * 2)
