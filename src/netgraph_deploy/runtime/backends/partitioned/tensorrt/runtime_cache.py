"""The kernels that TensorRT-RTX compiles on the device, kept in the cache directory."""

from contextlib import suppress
from typing import Any

from netgraph_deploy.files.atomic_write import write_atomically
from netgraph_deploy.files.cache_directory import use_cache_entry


class RuntimeCache:
    """TensorRT-RTX rejects a file that is corrupt or from another GPU or driver, and then compiles again."""

    def __init__(self, engine: Any, key: str) -> None:
        self._config = engine.create_runtime_config()
        self.kernels = self._config.create_runtime_cache()
        self._path, self._saved_size = use_cache_entry("kernels", key, lambda entry: entry / "runtime.cache"), 0
        with suppress(OSError):
            if self.kernels.deserialize(content := self._path.read_bytes()):
                self._saved_size = len(content)

    def save(self) -> None:
        """An error is ignored: the file only shortens the next load."""
        content = bytes(self.kernels.serialize() or b"")
        if len(content) > self._saved_size:
            self._saved_size = len(content)
            with suppress(OSError):
                write_atomically(self._path, content)
