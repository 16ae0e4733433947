import pytest

from netgraph_deploy import check, read_goldens
from tests.goldens.fixed_limits import assert_within_fixed_limits
from tests.support import DATA, MAGEZERO_CASES, ODD_STATES, write_records

torch = pytest.importorskip("torch")
thorough = pytest.mark.thorough


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_variant_passes_in_native_arithmetic(get_bundle, tmp_path, precision):
    bundle = get_bundle("down-players-scaled", precision)
    # Half-precision matmuls are slow on a CPU that has no instructions for them.
    goldens = [x for x in read_goldens(bundle / "goldens.jsonl.gz") if len(x["state"]["indices"]) < 150][::3]
    report = check(bundle, write_records(tmp_path / "goldens.jsonl", goldens), backend="torch", device="cpu")
    assert_within_fixed_limits(report)
    assert report["executed_by"]["library"].startswith("PyTorch")


@thorough
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_the_sample_passes_in_native_arithmetic(get_bundle, precision):
    report = check(get_bundle("sample", precision), ODD_STATES, backend="torch", device="cpu")
    assert_within_fixed_limits(report)


@pytest.mark.parametrize(
    "case", ["shallow", "both", "entity-root-first", *[pytest.param(x, marks=thorough) for x in MAGEZERO_CASES[:-1]]]
)
def test_other_networks_pass(get_bundle, case):
    report = check(get_bundle(case), backend="torch", device="cpu")
    assert_within_fixed_limits(report)


@pytest.mark.parametrize(("precision", "expected_dtype"), [("none", torch.float32), ("bf16", torch.float64)])
def test_a_trainers_precision_setting_is_never_used_or_changed(monkeypatch, precision, expected_dtype):
    setting, addmm, observed = torch.backends.mkldnn.matmul, torch.addmm, set()

    def record_addmm(*inputs):
        observed.add((setting.fp32_precision, inputs[0].dtype))
        return addmm(*inputs)

    monkeypatch.setattr(torch, "addmm", record_addmm)
    saved, setting.fp32_precision = setting.fp32_precision, precision
    try:
        assert check(DATA / "bundle-v2", backend="torch", device="cpu")["passed"]
        assert (observed, setting.fp32_precision) == ({(precision, expected_dtype)}, precision)
    finally:
        setting.fp32_precision = saved
