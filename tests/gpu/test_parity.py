"""Every GPU backend against upstream's outputs."""

import pytest

from netgraph_deploy import check
from netgraph_deploy.goldens.report import format_report
from tests.goldens.fixed_limits import assert_within_fixed_limits
from tests.support import ARCHITECTURES, ENTITY_CASES, GOLDEN_FILES, MAGEZERO_CASES


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_the_sample_passes(get_bundle, gpu_backend, precision):
    for goldens in GOLDEN_FILES.values():
        report = check(get_bundle("sample", precision), goldens, backend=gpu_backend, device="cuda")
        print(format_report(report))
        assert_within_fixed_limits(report)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_the_entity_sample_passes(get_bundle, gpu_backend, precision):
    report = check(get_bundle("sample-entity", precision), backend=gpu_backend, device="cuda")
    print(format_report(report))
    assert_within_fixed_limits(report)


@pytest.mark.parametrize(
    ("case", "precision"),
    [
        *((case, "fp32") for case in MAGEZERO_CASES + ENTITY_CASES + ARCHITECTURES),
        ("down-players-scaled", "fp16"),
        ("wide", "fp16"),
    ],
)
def test_other_networks_pass(get_bundle, gpu_backend, case, precision):
    report = check(get_bundle(case, precision), backend=gpu_backend, device="cuda")
    print(format_report(report))
    assert_within_fixed_limits(report)
