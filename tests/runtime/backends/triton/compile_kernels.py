"""Compiles every kernel for a GPU that need not exist. Arguments: CAPABILITY SHARED_BYTES PRECISION CASE [MAX_STATES].

Prints a JSON list of each kernel's name, shared memory and instruction kinds. It needs its own process, because
the other tests import the kernels for the interpreter.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget

from netgraph_deploy.release.source import find_source
from netgraph_deploy.runtime.backends.triton.backend import load_device_model
from netgraph_deploy.runtime.backends.triton.buffers import Buffers, BufferSizes
from netgraph_deploy.runtime.backends.triton.cache import DeviceCache
from netgraph_deploy.runtime.backends.triton.device import DeviceProperties
from netgraph_deploy.runtime.backends.triton.launchers import COMPILER_OPTIONS, BatchLauncher
from netgraph_deploy.runtime.backends.triton.profiles import select_profiles
from netgraph_deploy.runtime.backends.triton.weights import DTYPES
from tests.support import load_case, write_unchecked_model


class StubDriver:
    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, _device):
        return 0


def compile_kernels(capability, shared_bytes, precision, case, max_states=None):
    triton.runtime.driver.set_active(StubDriver(capability))
    device, records = torch.device("cpu"), {}
    properties = DeviceProperties(device, "stub", divmod(capability, 10), 40, shared_bytes)
    release = find_source(case).read() if case.startswith("sample") else load_case(case)
    with tempfile.TemporaryDirectory() as directory:
        model = load_device_model(write_unchecked_model(Path(directory), release, precision), properties)
    buffers, cache = Buffers(model.arch, DTYPES[precision], device, BufferSizes()), DeviceCache(model.arch, 8, device)

    class CompilingLauncher(BatchLauncher):
        def _launch(self, kernel, program_count, *arguments, **options):
            compiled = kernel.warmup(*arguments, grid=(program_count,), **options, **COMPILER_OPTIONS)
            records[compiled.hash] = {
                "name": f"{self._profile.max_states} {compiled.name} {options.get('PHASE', options.get('N', ''))}",
                "shared_bytes": compiled.metadata.shared,
                "uses_tensor_cores": "mma." in compiled.asm["ptx"] or "wgmma" in compiled.asm["ptx"],
                "has_non_coherent_loads": "ld.global.nc" in compiled.asm["ptx"],
            }

    for profile in select_profiles(properties, model.arch, precision):
        if max_states in (None, profile.max_states):
            CompilingLauncher(model, buffers, cache, profile).launch_batch(1)
    return list(records.values())


if __name__ == "__main__":
    capability, shared_bytes, precision, case, *max_states = sys.argv[1:]
    print(json.dumps(compile_kernels(int(capability), int(shared_bytes), precision, case, *map(int, max_states))))
