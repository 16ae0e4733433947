"""Which backend runs a model, and where."""

import re
from dataclasses import dataclass

from netgraph_deploy.errors import InputError, require_choice
from netgraph_deploy.runtime.backends.registry import BACKENDS, Registration
from netgraph_deploy.schema.limits import MAX_THREADS
from netgraph_deploy.settings import BackendName


@dataclass(frozen=True)
class BackendConfig:
    backend: BackendName = "cpu"
    threads: int | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        require_choice("backend", self.backend, BackendName)
        if self.threads is not None and (type(self.threads) is not int or not 1 <= self.threads <= MAX_THREADS):
            raise InputError(f"threads must be an integer in [1, {MAX_THREADS}], not {self.threads!r}")
        if not self.registration.is_gpu and self.device not in (None, "cpu"):
            *others, last = (name for name, registration in BACKENDS.items() if registration.is_gpu)
            raise InputError(f"device {self.device!r} requires one of the backends {', '.join(others)} or {last}")

    @property
    def registration(self) -> Registration:
        return BACKENDS[self.backend]

    def get_cuda_index(self) -> int:
        """N of `cuda:N`."""
        match = re.fullmatch(r"cuda(?::(\d{1,3}))?", str(self.device or "cuda"))
        if not match:
            raise InputError(f"device is {self.device!r}; the {self.backend} backend requires cuda or cuda:N")
        return int(match[1] or 0)
