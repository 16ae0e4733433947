"""Evaluates states with the PyTorch network. It shares no graph logic with the export, which it checks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.errors import create_missing_extra_error
from netgraph_deploy.release.release import Release
from netgraph_deploy.schema.architecture import Direction
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.features import NodeType, get_value_buckets
from netgraph_deploy.schema.scores import ScoreBatch, Scores
from netgraph_deploy.schema.states import StateLike

try:
    import torch
except ImportError as error:
    raise create_missing_extra_error("The PyTorch reference", "torch", "torch") from error

from netgraph_deploy.reference.network import Batch, NetGraph, Stage

type Array = NDArray[Any]


class _SkipRandomInitialization(torch.overrides.TorchFunctionMode):
    """It would advance the caller's generator. The meta device skips it too, but imports SymPy, which is slow."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").endswith(("uniform_", "normal_")):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


class Reference:
    def __init__(
        self,
        release: Release,
        device: str = "cpu",
        autocast: torch.dtype | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._leaves, self._edges, self._arch = release.leaves, release.edges, release.architecture
        self._type_rows = np.searchsorted(self._arch.node_types, range(len(NodeType)))
        self._device, self._autocast = torch.device(device), autocast
        with _SkipRandomInitialization():
            network = NetGraph(self._arch, len(release.leaves), len(release.edges))
        network.load_state_dict({name: torch.tensor(tensor) for name, tensor in release.weights.items()}, assign=True)
        self.network: Any = network.to(device, dtype).eval()

    def _to_tensors(self, *arrays: Array) -> list[torch.Tensor]:
        return [torch.from_numpy(array).to(self._device) for array in arrays]

    def _collate_stages(
        self, direction: Direction, types: Array, is_visible: Array, child: Array, parent: Array, label: Array
    ) -> list[Stage]:
        if direction == "up":
            receiver, sender = parent, child
            stage_types = np.where(is_visible[child], types[parent], NodeType.LEAF)
        else:
            downward = types[child] != NodeType.LEAF
            upward = is_visible[child] & (~downward | (direction == "both"))
            receiver, sender = np.r_[parent[upward], child[downward]], np.r_[child[upward], parent[downward]]
            label = np.r_[label[upward], label[downward] + (len(self._edges) + 1) * (direction == "both")]
            stage_types = types[receiver]
        stages = []
        for node_type in self._arch.get_stage_order(direction):
            nodes, messages = np.flatnonzero(types == node_type), np.flatnonzero(stage_types == node_type)
            segment_id = np.concatenate([np.arange(len(nodes)), np.searchsorted(nodes, receiver[messages])])
            stages.append(Stage(*self._to_tensors(nodes, sender[messages], label[messages], segment_id)))
        return stages

    def collate(self, batch: StateBatch) -> Batch:
        """Look up the vocabulary and group the messages by stage."""
        arch, shift = self._arch, np.repeat(batch.offsets[:-1], np.diff(batch.edge_offsets))
        child, parent = batch.edge_child + shift, batch.edge_parent + shift
        types, rows = arch.get_family().get_node_types(batch.indices), self._leaves.lookup(batch.indices)
        label, is_leaf = self._edges.lookup(batch.edge_label) + 1, types == NodeType.LEAF
        is_visible = ~is_leaf | (rows >= 0)
        if arch.hide_decider:
            is_visible &= ~(is_leaf & (rows == arch.decision_row))
        stages: dict[str, list[Stage]] = {
            direction: self._collate_stages(direction, types, is_visible, child, parent, label)
            for direction in dict.fromkeys(arch.directions)
        }

        leaves, typed = np.flatnonzero(is_leaf & is_visible), np.flatnonzero(~is_leaf)
        state = np.repeat(np.arange(len(batch)), np.diff(batch.offsets))[typed]
        counts = np.bincount(state, minlength=len(batch))
        position = 1 + arch.registers + np.arange(len(typed)) - (np.cumsum(counts) - counts)[state]
        padding = np.arange(-arch.registers, counts.max() + 1) > counts[:, None]
        value_signs = []
        if arch.value_token != "cls":
            read = np.flatnonzero(types[typed] == (NodeType.ROOT if arch.value_token == "root" else NodeType.PLAYER))
            deciders = parent[is_leaf[child] & (rows[child] == arch.decision_row)]
            is_positive = np.isin(typed[read], deciders) | (arch.value_token == "root")
            value_signs = self._to_tensors(read, np.where(is_positive, 1, -1))
        values = batch.values[leaves] if arch.value_encoding == "scaled" else get_value_buckets(batch.values[leaves])
        embedded = self._to_tensors(self._type_rows[types], leaves, rows[leaves], values)
        return Batch._make([*embedded, stages, *self._to_tensors(typed, state, position, padding), value_signs])

    def evaluate(self, states: Sequence[StateLike]) -> list[Scores]:
        """Every node's scores, with all the states in one batch."""
        batch = pack_states(states)
        autocast = torch.autocast(self._device.type, self._autocast, enabled=self._autocast is not None)
        with torch.inference_mode(), autocast:
            priority, target, use, value_x = (out.cpu().numpy() for out in self.network(self.collate(batch)))
        return ScoreBatch(priority, target, use, np.tanh(value_x), value_x, batch.offsets).split()
