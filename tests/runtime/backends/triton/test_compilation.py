"""The kernels compile for each kind of GPU, within its shared memory."""

import json
import os
import subprocess
import sys
from itertools import product

import pytest

from tests.support import ROOT

SHARED_MEMORY_BYTES = {75: 64 << 10, 80: 163 << 10, 86: 99 << 10, 89: 99 << 10, 90: 227 << 10, 120: 99 << 10}
# Each with the profile that needs the most shared memory.
QUICK = [
    (75, "fp16", "sample", 512),
    (86, "fp16", "sample", 512),
    (90, "bf16", "sample", 4),
    (120, "fp16", "sample-entity", 64),
]
FULL = [
    pytest.param(*case, None, marks=pytest.mark.thorough)
    for case in product(
        (75, 86, 90, 120),
        ("fp32", "fp16", "bf16"),
        ("sample", "sample-entity", "wide", "shallow", "hidden-registers", "both"),
    )
    if case[:2] != (75, "bf16")
]


@pytest.mark.parametrize(("capability", "precision", "case", "max_states"), QUICK + FULL)
def test_kernels_compile_within_shared_memory(capability, precision, case, max_states):
    arguments = [capability, SHARED_MEMORY_BYTES[capability], precision, case, *filter(None, [max_states])]
    command = [sys.executable, "-m", "tests.runtime.backends.triton.compile_kernels", *map(str, arguments)]
    kernels = json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "0"}))
    assert len(kernels) >= 9
    assert [kernel for kernel in kernels if kernel["shared_bytes"] > SHARED_MEMORY_BYTES[capability]] == []
    # The fused local kernel reads what other programs have just written, which such a load could miss.
    assert not any(kernel["has_non_coherent_loads"] for kernel in kernels)
    assert capability < 80 or any(kernel["uses_tensor_cores"] for kernel in kernels)
