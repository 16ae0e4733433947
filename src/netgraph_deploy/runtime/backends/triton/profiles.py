"""Tile sizes by batch size, reduced to fit a GPU's shared memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from triton import next_power_of_2

from netgraph_deploy.runtime.backends.triton.buffers import MAX_BATCH_STATES
from netgraph_deploy.runtime.backends.triton.device import DeviceProperties
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.settings import Precision

MIN_BLOCK = 16
"""The smallest side of a tl.dot."""


@dataclass(frozen=True)
class Tile:
    """The launch parameters of a matmul or of attention."""

    m: int
    n: int
    k: int
    warps: int = 4
    stages: int = 1
    steps: int = 1
    """Column tiles per program. For sequence attention: programs per state and head."""


@dataclass(frozen=True)
class Profile:
    """The tiles for batches of up to `max_states`. Each profile is one CUDA graph."""

    max_states: int
    programs_per_multiprocessor: int
    fused_programs: int
    """The grid of the fused local kernel, or 0 to launch each phase separately."""
    local_up: Tile
    local_down: Tile
    local_attention: Tile
    """Heads by tokens."""
    global_up: Tile
    global_down: Tile
    global_attention: Tile
    """Queries by keys."""
    feed_forward: Tile | None
    """Rows by hidden units, or None to launch the two layers separately."""


# fmt: off
_HALF_PROFILES: tuple[Profile, ...] = (
    Profile(
        max_states=4, programs_per_multiprocessor=1, fused_programs=64,
        local_up=Tile(16, 16, 256), local_down=Tile(16, 16, 1024, 8), local_attention=Tile(1, 32, 0),
        global_up=Tile(16, 32, 256), global_down=Tile(16, 16, 1024), global_attention=Tile(16, 128, 0, steps=8),
        feed_forward=None,
    ),
    Profile(
        max_states=64, programs_per_multiprocessor=4, fused_programs=132,
        local_up=Tile(16, 32, 256), local_down=Tile(16, 16, 1024, 8), local_attention=Tile(2, 32, 0),
        global_up=Tile(64, 64, 256, 8, 2, 2), global_down=Tile(64, 64, 128, 4, 3),
        global_attention=Tile(64, 64, 0, 4, 2, 2), feed_forward=None,
    ),
    Profile(
        max_states=MAX_BATCH_STATES, programs_per_multiprocessor=4, fused_programs=0,
        local_up=Tile(32, 64, 256), local_down=Tile(32, 32, 256, 4, 3), local_attention=Tile(4, 8, 0),
        global_up=Tile(128, 64, 256, 8, 2, 4), global_down=Tile(128, 128, 64, 8, 3),
        global_attention=Tile(64, 64, 0, 4, 2), feed_forward=Tile(64, 64, 0, 8, 2),
    ),
)
_FLOAT_PROFILES: tuple[Profile, ...] = (
    Profile(
        max_states=4, programs_per_multiprocessor=1, fused_programs=128,
        local_up=Tile(16, 16, 64), local_down=Tile(16, 16, 64, 8, 3), local_attention=Tile(1, 32, 0),
        global_up=Tile(16, 32, 64, 4, 3), global_down=Tile(16, 16, 64, 4, 4), global_attention=Tile(16, 32, 0, steps=8),
        feed_forward=None,
    ),
    Profile(
        max_states=MAX_BATCH_STATES, programs_per_multiprocessor=4, fused_programs=0,
        local_up=Tile(16, 32, 64, 4, 3), local_down=Tile(32, 32, 64, 4, 3), local_attention=Tile(4, 8, 0, 2),
        global_up=Tile(64, 64, 32, 4, 3), global_down=Tile(64, 64, 32, 4, 3), global_attention=Tile(32, 32, 0),
        feed_forward=None,
    ),
)
# Without tensor cores a tile is unrolled into scalar instructions, so it must be small.
_SCALAR_PROFILES: tuple[Profile, ...] = (
    Profile(
        max_states=4, programs_per_multiprocessor=2, fused_programs=64,
        local_up=Tile(16, 16, 32), local_down=Tile(16, 16, 32), local_attention=Tile(1, 16, 0),
        global_up=Tile(16, 32, 32), global_down=Tile(16, 32, 32), global_attention=Tile(16, 16, 0, steps=8),
        feed_forward=None,
    ),
    Profile(
        max_states=MAX_BATCH_STATES, programs_per_multiprocessor=4, fused_programs=0,
        local_up=Tile(16, 64, 16), local_down=Tile(16, 32, 32), local_attention=Tile(4, 8, 0),
        global_up=Tile(32, 128, 16), global_down=Tile(64, 64, 16), global_attention=Tile(32, 16, 0),
        feed_forward=None,
    ),
)
# fmt: on
# The interpreter's cost is per operation, so it gets the largest tiles. It runs one program at a time.
_INTERPRETER_PROFILE = Profile(
    MAX_BATCH_STATES,
    1,
    1,
    Tile(64, 1024, 1024),
    Tile(64, 512, 1024),
    Tile(8, 64, 0),
    Tile(256, 1024, 1024),
    Tile(256, 512, 1024),
    Tile(128, 128, 0),
    Tile(256, 1024, 0),
)  # fmt: skip


def get_block_size(size: int, max_block: int = 2**30) -> int:
    """The smallest valid block that covers `size`, up to `max_block`."""
    return min(max_block, max(MIN_BLOCK, int(next_power_of_2(size))))


def get_dot_precision(properties: DeviceProperties, precision: Precision) -> str:
    if properties.compute_capability is None:
        return "widened"
    # Three TF32 matmuls have float32's accuracy, on tensor cores.
    return "tf32x3" if precision == "fp32" and properties.has_ampere_tensor_cores else "ieee"


def _shrink_tile(tile: Tile) -> Tile | None:
    """The next smaller tile, if there is one."""
    if tile.stages > 2:
        return replace(tile, stages=tile.stages - 1)
    if tile.k > 4 * max(tile.m, tile.n) and tile.steps == 1:
        return replace(tile, k=tile.k // 2)
    if max(tile.m, tile.n) > MIN_BLOCK:
        m, n = (tile.m // 2, tile.n) if tile.m > tile.n else (tile.m, tile.n // 2)
        return replace(tile, m=m, n=n, warps=tile.warps if m > 64 else min(tile.warps, 4))
    return replace(tile, stages=1) if tile.stages > 1 else None


def _fit_profile(profile: Profile, arch: Architecture, operand_bytes: int, limit: int) -> Profile:
    """Shrink each tile until an upper estimate of its shared memory is within `limit`."""
    width, head_width = get_block_size(arch.d_model), get_block_size(arch.d_model // arch.heads)

    def estimate_up(tile: Tile) -> int:
        if tile.k < width:
            return (
                tile.stages * tile.k * (max(4, operand_bytes) * tile.m + operand_bytes * tile.n) + 4 * tile.m * tile.n
            )
        return operand_bytes * width * (tile.m + tile.stages * tile.n) + 4 * tile.m * tile.n

    def estimate_down(tile: Tile) -> int:
        return max(operand_bytes * tile.stages * tile.k * (tile.m + tile.n), 4 * tile.m * tile.n)

    def estimate_attention(tile: Tile) -> int:
        return operand_bytes * (head_width * (tile.m + 2 * tile.stages * tile.n) + tile.m * tile.n)

    def estimate_feed_forward(tile: Tile) -> int:
        return operand_bytes * (width * (tile.m + 2 * tile.stages * tile.n) + tile.m * tile.n)

    def fit_tile(tile: Tile, estimate: Callable[[Tile], int]) -> Tile:
        while estimate(tile) > limit and (smaller := _shrink_tile(tile)):
            tile = smaller
        return tile

    feed_forward = profile.feed_forward and fit_tile(profile.feed_forward, estimate_feed_forward)
    # The fused kernel gives all its phases one stage count.
    local_up = (
        replace(profile.local_up, stages=profile.local_down.stages) if profile.fused_programs else profile.local_up
    )
    return replace(
        profile,
        local_up=fit_tile(local_up, estimate_up),
        local_down=fit_tile(profile.local_down, estimate_down),
        global_up=fit_tile(profile.global_up, estimate_up),
        global_down=fit_tile(profile.global_down, estimate_down),
        global_attention=fit_tile(profile.global_attention, estimate_attention),
        # With fewer rows, streaming both layers' weights through each program costs more than fusing saves.
        feed_forward=feed_forward if feed_forward and feed_forward.m >= 64 else None,
    )


def select_profiles(properties: DeviceProperties, arch: Architecture, precision: Precision) -> list[Profile]:
    """In ascending order of `max_states`."""
    if properties.compute_capability is None:
        return [_INTERPRETER_PROFILE]
    if not properties.has_ampere_tensor_cores:
        profiles, operand_bytes = _SCALAR_PROFILES, 4
    elif precision == "fp32":
        profiles, operand_bytes = _FLOAT_PROFILES, 8  # tf32x3 stores each operand in two parts
    else:
        profiles, operand_bytes = _HALF_PROFILES, 2
    return [_fit_profile(profile, arch, operand_bytes, properties.shared_memory_bytes) for profile in profiles]
