"""The CPU backend: the whole model in one ONNX Runtime session."""

import math
from pathlib import Path

from netgraph_deploy.bundle.reader import Bundle
from netgraph_deploy.errors import NonFiniteError, add_error_context
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.cpu.cache import HostCache
from netgraph_deploy.runtime.backends.interface import BatchResult, Capabilities
from netgraph_deploy.runtime.machine import get_processor_name
from netgraph_deploy.runtime.sessions import (
    LIBRARY_NAME,
    create_arena_shrink_options,
    create_cpu_session,
    require_onnxruntime,
)
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.coverage import BatchCoverage
from netgraph_deploy.schema.graph_constants import NETWORK_OUTPUTS
from netgraph_deploy.schema.limits import CPU_BATCH_MAX_PADDED_SIZE, CPU_BATCH_MAX_STATES
from netgraph_deploy.schema.metadata import ModelInfo
from netgraph_deploy.schema.scores import ScoreBatch

_RING_OUTPUTS = ["new_keys", "new_rows", "new_result_keys", "new_result_rows"]


class CpuBackend:
    """fp16 and bf16 matmuls are emulated with a GPU's rounding, which suits checking and is no faster."""

    def __init__(self, info: ModelInfo, model: Path | bytes, threads: int) -> None:
        self.info = info
        self.identity = {"backend": "cpu", "device": get_processor_name(), "library": LIBRARY_NAME}
        self.capabilities = Capabilities(
            max_batch_states=CPU_BATCH_MAX_STATES,
            max_padded_size=CPU_BATCH_MAX_PADDED_SIZE,
            default_cache_entries=info.default_cache_entries,
            is_fork_safe=threads == 1,
            retains_batch_memory=True,
        )
        self._outputs = [
            *NETWORK_OUTPUTS,
            "node_rows",
            "label_rows",
            *_RING_OUTPUTS[: 4 if self.info.result_tokens else 2],
        ]
        require_onnxruntime(self.info.min_onnxruntime, f"This {self.info.precision} model")
        if info.precision in ("fp16", "bf16"):
            from netgraph_deploy.runtime.backends.cpu.emulation import emulate_half_precision

            model = emulate_half_precision(model)
            self.identity["arithmetic"] = "matmul inputs and results rounded, sums in float32"
        self._session = create_cpu_session(model, threads)

    def create_cache(self, entry_count: int) -> HostCache:
        return HostCache(self.info, entry_count)

    def warm_up(self, cache: HostCache | None) -> None:
        """Nothing is compiled after the load."""

    def run(self, batch: StateBatch, cache: HostCache | None) -> BatchResult:
        rings, open_feeds = (cache.rings, cache.open_feeds) if cache else ([], {})
        feed_id = id(feed := batch.to_feed())
        is_large = len(batch.indices) + len(batch.edge_child) > CPU_BATCH_MAX_PADDED_SIZE
        try:
            for ring in rings:
                ring.acquire_read_window(feed)
            # The public method checks every input in Python first, which is 2% of a small network's call.
            outputs = self._session._sess.run(self._outputs, feed, create_arena_shrink_options() if is_large else None)
        finally:
            open_feeds.pop(feed_id, None)  # one call to C, which an interrupt cannot skip
        priority, target, use, value, value_x, checksum, node_rows, label_rows, *new_entries = outputs
        if not math.isfinite(checksum):
            raise NonFiniteError
        for ring, keys, entries in zip(rings, new_entries[::2], new_entries[1::2], strict=False):
            ring.store_entries(keys, entries)
        return BatchResult(
            # Copied, because a retained output would keep the session's whole arena resident after `close`.
            ScoreBatch(priority.copy(), target.copy(), use.copy(), value.copy(), value_x.copy(), batch.offsets),
            BatchCoverage.from_rows(batch, node_rows, label_rows),
            computed_states=len(new_entries[2]) if self.info.result_tokens else len(batch),
            computed_subtrees=len(new_entries[0]),
        )

    def close(self) -> None:
        self._session = None


def open_backend(bundle: Bundle, config: BackendConfig) -> CpuBackend:
    with add_error_context(bundle.model.path):
        return CpuBackend(bundle.model.info, bundle.model.read_bytes(), config.threads or 1)
