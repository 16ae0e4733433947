"""What a partitioned backend needs from a device, and from the executor of the network subgraph."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Launch = Callable[[], None]


class DeviceTensor(NamedTuple):
    """A tensor inside a device's buffer."""

    buffer: Any
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def view_in(self, host_copy: Bytes) -> NDArray[Any]:
        """The same tensor in a host copy of the buffer."""
        return host_copy[self.offset : self.end].view(self.dtype).reshape(self.shape)


class Device(Protocol):
    """Memory and one queue of work. Every call comes from the same thread."""

    name: str

    def allocate(self, size: int) -> Any:
        """Zeroed bytes on the device, freed when the object is dropped."""
        ...

    def allocate_pinned(self, size: int) -> Bytes:
        """Host bytes that the device can copy from and to directly."""
        ...

    def upload(self, buffer: Any, host: Bytes) -> None: ...

    def download(self, host: Bytes, buffer: Any) -> None:
        """Copy, and wait for all queued work."""
        ...

    def copy(self, target: Any, target_offset: int, source: Any, source_offset: int, size: int) -> None: ...

    def close(self) -> None:
        """Wait for queued work, and release the queue and any pooled memory."""
        ...


class Executor(Protocol):
    """Runs the network subgraph on a device."""

    library: str
    compiles_each_shape: bool
    """The first run of a replayed shape takes seconds, so all of them run at load."""

    def bind(self, inputs: Mapping[str, DeviceTensor], outputs: Mapping[str, DeviceTensor], *, replay: bool) -> Launch:
        """A function that queues one run. With `replay` it will be called often; the inputs are valid now."""
        ...
