"""The subtree cache and the result cache, in device memory."""

from collections.abc import Callable

import torch

from netgraph_deploy.runtime.backends.triton.records import CacheTable
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.schema.graph_constants import RESULT_TOKENS, RESULT_WIDTH
from netgraph_deploy.schema.limits import SUBTREE_ENTRIES_PER_RESULT_ENTRY

_MAX_DEFAULT_ENTRIES, _MAX_DEFAULT_BYTES = 1 << 16, 256 << 20


def get_default_entry_count(arch: Architecture) -> int:
    return min(_MAX_DEFAULT_ENTRIES, _MAX_DEFAULT_BYTES // (arch.passes * arch.d_model * torch.float32.itemsize))


def _allocate_table(capacity: int, entry_width: int, device: torch.device) -> CacheTable:
    slot_count = max(capacity, 1)  # with the cache off, lookups read one slot that stays empty
    keys, batch_ids, writer_ids = (torch.zeros(slot_count, dtype=torch.int64, device=device) for _ in range(3))
    return CacheTable(
        keys, batch_ids, writer_ids, torch.zeros(slot_count, entry_width, dtype=torch.float32, device=device)
    )


class DeviceCache:
    """A captured graph contains the tables' addresses, so `launchers` has their lifetime."""

    def __init__(self, arch: Architecture, entry_count: int, device: torch.device) -> None:
        self.subtree_capacity = entry_count
        self.result_capacity = entry_count and max(1, entry_count // SUBTREE_ENTRIES_PER_RESULT_ENTRY)
        self.subtrees = _allocate_table(self.subtree_capacity, arch.passes * arch.d_model, device)
        self.results = _allocate_table(self.result_capacity, RESULT_TOKENS * RESULT_WIDTH, device)
        self.launchers: dict[int, Callable[[], None]] = {}
        self._is_reset_pending = False

    def reset(self) -> None:
        """Takes effect before the next batch, which holds the device's lock."""
        self._is_reset_pending = True

    def apply_pending_reset(self) -> None:
        if self._is_reset_pending:
            self._is_reset_pending = False
            for table in (self.subtrees, self.results):
                table.keys.zero_()
                table.batch_ids.zero_()
