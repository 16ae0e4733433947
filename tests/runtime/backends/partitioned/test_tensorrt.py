"""TensorRT-RTX builds engines without a GPU. Everything that requires one is mocked."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from netgraph_deploy import Evaluator, SetupError, export_bundle
from netgraph_deploy.bundle.reader import open_bundle
from netgraph_deploy.files.checksums import hash_file, read_checksums
from netgraph_deploy.runtime.backends.partitioned.device import DeviceTensor
from netgraph_deploy.runtime.backends.partitioned.tensorrt import engine_builder, engines, executor, library
from tests.support import create_release, load_case, write_release, write_unchecked_model

thorough = pytest.mark.thorough
requires_tensorrt = pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="requires tensorrt-rtx")


@pytest.fixture
def install_libraries(monkeypatch):
    def install_libraries(**versions):
        for name in ("tensorrt", "tensorrt_rtx"):
            module = SimpleNamespace(__name__=name, __version__=versions[name]) if name in versions else None
            monkeypatch.setitem(sys.modules, name, module)

    return install_libraries


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """Replaces the builder process with one that writes the build's number as the engine."""
    commands = []

    def run_builder(command, **_):
        commands.append(command)
        Path(command[-2]).write_text(str(len(commands)))
        return SimpleNamespace(returncode=0)

    monkeypatch.setenv("NETGRAPH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(engines, "subprocess", SimpleNamespace(run=run_builder, DEVNULL=None))
    return commands


def test_a_missing_tensorrt_leaves_no_bundle(small_source, tmp_path, install_libraries):
    install_libraries()
    with pytest.raises(SetupError, match=r'pip install "\.\[tensorrt\]"'):
        export_bundle(small_source, tmp_path / "bundle", target="tensorrt")
    assert not (tmp_path / "bundle").exists()


def test_tensorrt_must_be_10_1_or_newer(install_libraries):
    for version, expected in (("10.1.0", "tensorrt"), ("11.0.0", "tensorrt"), ("10.0.1", "tensorrt_rtx")):
        install_libraries(tensorrt=version, tensorrt_rtx="1.7")
        assert library.import_tensorrt().__name__ == expected
    install_libraries(tensorrt="8.6.1")
    with pytest.raises(SetupError, match=r"tensorrt 10\.1 or newer"):
        library.import_tensorrt()


def test_turing_is_rejected_only_on_tensorrt_rtx(small_bundle, install_libraries, monkeypatch):
    gpu = SimpleNamespace(name="Tesla T4", compute_capability=(7, 5))
    monkeypatch.setattr(executor, "CudaDevice", lambda *_: gpu)
    install_libraries(tensorrt_rtx="1.7")
    with pytest.raises(SetupError, match=r"Tesla T4 \(compute capability 7\.5\) is Turing"):
        Evaluator(small_bundle, "tensorrt")
    library.require_supported_gpu(library.import_tensorrt(), "RTX 3090", (8, 6))
    install_libraries(tensorrt="10.1")
    library.require_supported_gpu(library.import_tensorrt(), gpu.name, gpu.compute_capability)


@requires_tensorrt
def test_a_variants_engine_builds(tmp_path):
    arch = load_case("hidden-registers").config["arch"] | {"n_passes": 1, "directions": ["both"], "n_heads": 2}
    model = write_unchecked_model(tmp_path, create_release("variant", arch), "fp16")
    engines.write_engine(model, tmp_path)
    assert (tmp_path / "network.engine").stat().st_size > model.path.stat().st_size / 2


@thorough
@requires_tensorrt
@pytest.mark.parametrize(
    ("case", "precision"),
    [
        *[("sample", precision) for precision in ("fp32", "fp16", "bf16")],
        ("sample-entity", "fp16"),
        *[(case, "fp32") for case in ("deep", "hidden-registers", "up-down-root", "both")],
    ],
)
def test_an_export_builds_its_engine(tmp_path, case, precision):
    source, bundle = (
        case if case.startswith("sample") else write_release(tmp_path / "release", case),
        tmp_path / "bundle",
    )
    report = export_bundle(source, bundle, precision=precision, target="tensorrt")
    metadata = json.loads((bundle / "engine.json").read_text())
    assert (metadata["model_sha256"], metadata["library"][:8]) == (report["model_sha256"], "TensorRT")
    assert (bundle / "network.engine").stat().st_size > (bundle / "model.onnx").stat().st_size / 2


def test_an_rtx_engine_is_portable_between_gpus(small_source, tmp_path, install_libraries, builds, monkeypatch):
    install_libraries(tensorrt_rtx="1.7")
    export_bundle(small_source, tmp_path / "bundle", target="tensorrt")
    bundle = open_bundle(tmp_path / "bundle")
    assert read_checksums(bundle.get_file("SHA256SUMS"))["network.engine"] == hash_file(
        bundle.get_file("network.engine")
    )
    assert [engines.get_or_build_engine(bundle, name, 0) for name in ("RTX 3090", "RTX 4070")] == [b"1", b"1"]
    monkeypatch.setattr(engines, "get_package_fingerprint", lambda: "upgraded")
    assert [engines.get_or_build_engine(bundle, name, 0) for name in ("RTX 3090", "RTX 4070")] == [b"2", b"2"]


def test_an_engine_is_rebuilt_only_when_its_metadata_differs(small_bundle, get_bundle, install_libraries, builds):
    bundle = open_bundle(small_bundle)
    install_libraries(tensorrt="10.1")
    assert [engines.get_or_build_engine(bundle, name, 0) for name in ("T4", "H100", "T4")] == [b"1", b"2", b"1"]
    assert engines.get_or_build_engine(open_bundle(get_bundle("shallow")), "T4", 0) == b"3"
    install_libraries(tensorrt="10.2")
    assert engines.get_or_build_engine(bundle, "T4", 0) == b"4"


@pytest.mark.parametrize("rejected_by", [None, "create_timing_cache", "set_timing_cache"])
def test_a_rejected_timing_cache_is_replaced_by_an_empty_one(tmp_path, rejected_by):
    (tmp_path / "timings").write_bytes(b"stored")
    config = SimpleNamespace(
        create_timing_cache=lambda content: None if content and rejected_by == "create_timing_cache" else [content],
        set_timing_cache=lambda timings, _: not (timings[0] and rejected_by == "set_timing_cache"),
    )
    assert engine_builder.attach_timing_cache(config, tmp_path / "timings") == [b"" if rejected_by else b"stored"]
    config.set_timing_cache = lambda *_: False
    with pytest.raises(SetupError, match="timing cache"):
        engine_builder.attach_timing_cache(config, tmp_path / "timings")


def test_a_timing_cache_is_saved_only_if_it_serializes(tmp_path):
    path = tmp_path / "timings"
    for timings in (SimpleNamespace(serialize=lambda: b"saved"), SimpleNamespace(serialize=lambda: None), None):
        engine_builder.save_timing_cache(mock.Mock(get_timing_cache=mock.Mock(return_value=timings)), path)
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"saved"]


def create_mocked_executor(library_name, cache_key, is_capturable=True):
    """An executor, its device, its context and its runtime cache. The mocks have only the library's names."""
    import tensorrt_rtx

    trt, device = mock.Mock(wraps=tensorrt_rtx, __name__=library_name, __version__="1"), mock.Mock(stream=9)
    for enum in ("ExecutionContextAllocationStrategy", "DynamicShapesKernelSpecializationStrategy"):
        setattr(trt, enum, getattr(tensorrt_rtx, enum))
    trt.Logger, trt.Runtime = tensorrt_rtx.Logger, lambda _: mock.Mock(deserialize_cuda_engine=lambda _: engine)
    engine, context, config, kernels = (
        mock.Mock(spec_set=getattr(tensorrt_rtx, name))
        for name in ("ICudaEngine", "IExecutionContext", "IRuntimeConfig", "IRuntimeCache")
    )
    engine.device_memory_size_v2, engine.create_execution_context.return_value = 64, context
    engine.create_runtime_config.return_value, config.create_runtime_cache.return_value = config, kernels
    context.is_stream_capturable.return_value, kernels.serialize.return_value = is_capturable, b"compiled"
    device.capture.side_effect = lambda enqueue: enqueue
    return executor.TensorRtExecutor(trt, b"", device, cache_key), device, context, kernels


TENSOR = DeviceTensor(SimpleNamespace(address=1024), 256, (3,), np.dtype(np.int64))


@requires_tensorrt
@pytest.mark.parametrize(
    ("library_name", "is_capturable"), [("tensorrt_rtx", True), ("tensorrt_rtx", False), ("tensorrt", True)]
)
def test_the_executor_captures_only_a_capturable_context(library_name, is_capturable):
    instance, device, context, _ = create_mocked_executor(library_name, "captures", is_capturable)
    launch = instance.bind({"x": TENSOR}, {"y": TENSOR}, replay=True)
    context.execute_async_v3.reset_mock()
    launch()
    assert context.set_tensor_address.call_args_list == [mock.call("x", 1280), mock.call("y", 1280)]
    context.execute_async_v3.assert_called_once_with(9)
    assert (device.capture.called, instance.compiles_each_shape) == (is_capturable, library_name == "tensorrt_rtx")


@requires_tensorrt
def test_the_next_load_reads_the_compiled_kernels():
    first, _, _, kernels = create_mocked_executor("tensorrt_rtx", "saved")
    first.bind({"x": TENSOR}, {"y": TENSOR}, replay=True)
    kernels.deserialize.assert_not_called()
    create_mocked_executor("tensorrt_rtx", "saved")[3].deserialize.assert_called_once_with(b"compiled")
