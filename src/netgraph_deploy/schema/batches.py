"""Concatenated states, the form in which a batch travels from the caller to a backend."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.schema.arrays import Feed, IndexArray, Int32Array
from netgraph_deploy.schema.states import State


def concatenate_offsets(parts: Sequence[IndexArray]) -> IndexArray:
    """The offsets of consecutive batches as one array. Each has a closing entry, and so has the result."""
    starts = list(accumulate((int(part[-1]) for part in parts), initial=0))
    return np.concatenate([*(part[:-1] + start for part, start in zip(parts, starts, strict=False)), starts[-1:]])


@dataclass(slots=True)
class StateBatch:
    """Validated states. Edge ends count from their own state's first node."""

    indices: Int32Array
    values: Int32Array
    edge_child: Int32Array
    edge_parent: Int32Array
    edge_label: Int32Array
    offsets: IndexArray
    """Each state's first node, then the node count."""
    edge_offsets: IndexArray
    read: NDArray[np.bool_] | None = None
    """Per node, whether to score it. None scores all."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def arrays(self) -> State:
        """The five concatenated arrays."""
        return State(self.indices, self.values, self.edge_child, self.edge_parent, self.edge_label)

    @classmethod
    def from_states(cls, states: Sequence[State]) -> Self:
        if len(states) == 1:
            (state,) = states
            return cls(*state, np.array((0, len(state.indices))), np.array((0, len(state.edge_child))))
        arrays = State(*map(np.concatenate, zip(*states, strict=True))) if states else _EMPTY_STATE
        offsets = np.cumsum([0, *(len(state.indices) for state in states)])
        return cls(*arrays, offsets, np.cumsum([0, *(len(state.edge_child) for state in states)]))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        joined = cls(
            *State(*map(np.concatenate, zip(*(batch.arrays for batch in batches), strict=True))),
            concatenate_offsets([batch.offsets for batch in batches]),
            concatenate_offsets([batch.edge_offsets for batch in batches]),
        )
        if any(batch.read is not None for batch in batches):
            masks = [np.ones(len(batch.indices), np.bool_) if batch.read is None else batch.read for batch in batches]
            joined.read = np.concatenate(masks)
        return joined

    def get_range(self, start: int, stop: int) -> "StateBatch":
        """States `start` to `stop`, as views."""
        if stop - start == len(self):
            return self
        offsets, edge_offsets = self.offsets[start : stop + 1], self.edge_offsets[start : stop + 1]
        nodes, edges = slice(offsets[0], offsets[-1]), slice(edge_offsets[0], edge_offsets[-1])
        return StateBatch(
            self.indices[nodes],
            self.values[nodes],
            self.edge_child[edges],
            self.edge_parent[edges],
            self.edge_label[edges],
            offsets - offsets[0],
            edge_offsets - edge_offsets[0],
            None if self.read is None else self.read[nodes],
        )

    def select_nodes(self, nodes_by_state: Sequence[Sequence[int] | None]) -> Self:
        """Score only these nodes of each state; all of a state whose entry is None."""
        self.read = read = np.zeros(len(self.indices), np.bool_)
        for state_index, nodes in enumerate(nodes_by_state):
            first, flags = self.offsets.item(state_index), read.data
            if nodes is None:
                read[first : self.offsets[state_index + 1]] = True
            else:
                for node in nodes:
                    flags[first + node] = True
        return self

    def to_feed(self) -> Feed:
        feed: Feed = {
            "indices": self.indices,
            "values": self.values,
            "edge_child": self.edge_child,
            "edge_parent": self.edge_parent,
            "edge_label": self.edge_label,
        }
        if len(self.offsets) > 2:
            feed["offsets"] = self.offsets[:-1].astype(np.int32)
            feed["edge_offsets"] = self.edge_offsets[:-1].astype(np.int32)
        if self.read is not None:
            feed["read"] = self.read
        return feed


_EMPTY_STATE = State(*np.zeros((len(State._fields), 0), np.int32))


def split_batches(batch: StateBatch, max_states: int, max_padded_size: int) -> Iterator[StateBatch]:
    """Consecutive ranges whose largest state's nodes and edges, times their state count, fit `max_padded_size`."""
    ends = batch.offsets + batch.edge_offsets
    sizes, start = ends[1:] - ends[:-1], 0
    while start < len(sizes):
        largest = np.maximum.accumulate(sizes[start : start + max_states])
        padded_sizes = largest * np.arange(1, len(largest) + 1)
        stop = start + max(1, int(padded_sizes.searchsorted(max_padded_size, "right")))
        yield batch.get_range(start, stop)
        start = stop
