"""The backends by name, with their defaults. Each is imported on first use, with the libraries that it needs."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, cast

from netgraph_deploy.errors import InputError
from netgraph_deploy.settings import BackendName, Precision

if TYPE_CHECKING:
    from netgraph_deploy.bundle.reader import Bundle
    from netgraph_deploy.runtime.backends.config import BackendConfig
    from netgraph_deploy.runtime.backends.interface import Backend


class Registration(NamedTuple):
    factory: str
    """`module:function`, relative to this package."""
    auto_rank: int | None
    """A server without `--backend` tries the lowest rank first. With None, the backend runs only on request."""
    is_gpu: bool = True
    uses_torch_memory: bool = False
    precisions: tuple[Precision, ...] = ("fp32", "fp16", "bf16")
    default_precision: Precision = "fp16"
    """At which a server exports a source. It uses fp32 if this fails its check, or if the device is the CPU."""
    server_workers: int | None = None
    """Concurrent batches. With None, the cores decide."""
    server_cache_entries: int | None = 32768
    """A server's cache holds many games. With None, it has the size that the loaded backend gives any caller."""

    def import_factory(self) -> "Callable[[Bundle, BackendConfig], Backend]":
        return cast("Callable[[Bundle, BackendConfig], Backend]", resolve_name(f"{__package__}.{self.factory}"))


BACKENDS: dict[BackendName, Registration] = {
    # Triton runs one batch at a time. A second worker prepares the next; more would only make batches smaller.
    # Its cache is in device memory, and is already sized for many games.
    "triton": Registration(
        "triton.backend:open_backend",
        auto_rank=None,
        uses_torch_memory=True,
        server_workers=2,
        server_cache_entries=None,
    ),
    "torch": Registration("partitioned.torch.executor:open_backend", auto_rank=2, uses_torch_memory=True),
    "tensorrt": Registration("partitioned.tensorrt.executor:open_backend", auto_rank=3),
    "cuda": Registration("partitioned.ort_cuda:open_backend", auto_rank=4),
    "cpu": Registration(
        "cpu.backend:open_backend",
        auto_rank=5,
        is_gpu=False,
        precisions=("fp32", "fp16", "bf16", "int8"),
        default_precision="fp32",
    ),
}


def list_ranked_backends() -> list[BackendName]:
    """The backends that have an `auto_rank`, best first."""
    ranks = {name: entry.auto_rank for name, entry in BACKENDS.items() if entry.auto_rank is not None}
    return sorted(ranks, key=ranks.__getitem__)


def open_backend(bundle: "Bundle", config: "BackendConfig") -> "Backend":
    """Load a bundle, without a parity check."""
    precision, precisions = bundle.model.info.precision, config.registration.precisions
    if precision not in precisions:
        capable = ", ".join(name for name, entry in BACKENDS.items() if precision in entry.precisions)
        raise InputError(
            f"{precision} runs on the {capable} backend only; export {', '.join(precisions)} for {config.backend}"
        )
    return config.registration.import_factory()(bundle, config)
