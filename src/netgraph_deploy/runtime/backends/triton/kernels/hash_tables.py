"""Key mixing, and the three kinds of table: vocabularies, the caches, and a batch's uncached subtrees."""

import triton
import triton.language as tl

from netgraph_deploy.runtime.backends.triton.kernels.layout import WRITER_BITS
from netgraph_deploy.runtime.backends.triton.records import CacheTable


@triton.jit
def mix_key(key: tl.tensor) -> tl.tensor:
    """`mix_hash` of the exported graph, so that both compute the same keys."""
    return key * (key ^ (key // 4294967296))


@triton.jit
def look_up_row(table: tl.tensor, sizes: tl.tensor, feature_id: tl.tensor, default: tl.constexpr) -> tl.tensor:
    """Linear probing in a table whose int64 slots hold a feature id, then its row plus 1."""
    slot_mask, row = tl.load(sizes), tl.zeros_like(feature_id) + default
    for probe in range(tl.load(sizes + 1)):
        entry = tl.load(table + (((feature_id & slot_mask) + probe) & slot_mask))
        row = tl.where(((entry >> 32) == feature_id) & (entry != 0), entry.to(tl.int32) - 1, row)
    return row


@triton.jit
def get_cache_slots(key: tl.tensor, capacity: tl.tensor) -> tl.tensor:
    first, second = (key >> 1) & 0x7FFFFFFF, (key >> 32) & 0x7FFFFFFF
    return ((first * capacity) >> 31).to(tl.int32), ((second * capacity) >> 31).to(tl.int32)


@triton.jit
def find_cache_slot(cache: CacheTable, capacity: tl.tensor, key: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The key's slot, or -1. Keys are odd, and an empty slot holds 0."""
    first, second = get_cache_slots(key, capacity)
    slot = tl.where(mask & (tl.load(cache.keys + second, mask, 0) == key), second, -1)
    return tl.where(mask & (tl.load(cache.keys + first, mask, 0) == key), first, slot)


@triton.jit
def select_older_slot(cache: CacheTable, capacity: tl.tensor, key: tl.tensor) -> tl.tensor:
    """Only the last kernel writes batch ids, so the choice does not depend on the order of the programs."""
    first, second = get_cache_slots(key, capacity)
    return tl.where(tl.load(cache.batch_ids + second) < tl.load(cache.batch_ids + first), second, first)


@triton.jit
def create_writer_id(batch_id: tl.tensor, index: tl.tensor) -> tl.tensor:
    """Batch ids only grow, so writer ids never need clearing."""
    return (batch_id << WRITER_BITS) | index


@triton.jit
def insert_keys(
    table: tl.tensor, slot_mask: tl.tensor, key: tl.tensor, pending: tl.tensor, lane: tl.tensor
) -> tl.tensor:
    """Each pending key's slot, and whether this lane inserted it. The table is never more than half full."""
    slot = (key >> 20).to(tl.int32) & slot_mask
    inserted = pending & (slot < 0)
    while tl.max(pending.to(tl.int32), 0) > 0:
        # atomic_cas takes no mask. An idle lane expects 2, which no slot holds, at a slot of its own.
        target = table + tl.where(pending, slot, lane & slot_mask)
        previous = tl.atomic_cas(target, tl.where(pending, 0, 2).to(tl.int64), key, sem="relaxed")
        inserted |= pending & (previous == 0)
        pending &= (previous != 0) & (previous != key)
        slot = tl.where(pending, (slot + 1) & slot_mask, slot)
    return slot, inserted
