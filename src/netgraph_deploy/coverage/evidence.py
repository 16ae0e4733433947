"""Records where each unknown id occurs, from which its likely cause follows."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from netgraph_deploy.schema.arrays import IndexArray
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.coverage import BatchCoverage, CoverageCounts, count_per_segment
from netgraph_deploy.schema.features import NodeType, feature_id
from netgraph_deploy.schema.metadata import ModelInfo
from netgraph_deploy.state_files.records import StateChunk

# XMage's PhaseStep. Both encoders put the current one under ROOT.
_STEP_IDS = [
    feature_id(name)
    for name in (
        "UNTAP",
        "UPKEEP",
        "DRAW",
        "PRECOMBAT_MAIN",
        "BEGIN_COMBAT",
        "DECLARE_ATTACKERS",
        "DECLARE_BLOCKERS",
        "FIRST_COMBAT_DAMAGE",
        "COMBAT_DAMAGE",
        "END_COMBAT",
        "POSTCOMBAT_MAIN",
        "END_TURN",
        "CLEANUP",
    )
]
_CARD_TYPES = (NodeType.CARD, NodeType.PERMANENT)
_GAME_TYPES = (NodeType.ROOT, NodeType.PLAYER, NodeType.ZONE)
MAX_TRACKED_GAMES = 1024


@dataclass(slots=True)
class IdEvidence:
    occurrence_count: int = 0
    game_mask: int = 0
    """One bit per game."""
    card_count: int = 0
    """The cards and permanents that read this leaf."""
    describes_game: bool = False
    """Whether ROOT, a player or a zone reads this leaf."""
    occurs_with_step: bool = False
    replaces_step: bool = False


class EvidenceTable(dict[int, IdEvidence]):
    def __missing__(self, feature: int) -> IdEvidence:
        return self.setdefault(feature, IdEvidence())

    def add_occurrences(self, ids: list[int], game_mask: int) -> None:
        for feature, count in Counter(ids).items():
            self[feature].occurrence_count += count
            self[feature].game_mask |= game_mask

    def prune(self, tracked_ids: Counter[int]) -> None:
        """Bounds memory, as CoverageCounts does."""
        if len(self) > 2 * len(tracked_ids):
            for feature in self.keys() - tracked_ids.keys():
                del self[feature]


class Evidence:
    """The counts of all states, and the evidence on their unknown leaves and edge labels."""

    def __init__(self, info: ModelInfo) -> None:
        self.counts, self.leaves, self.labels = CoverageCounts(), EvidenceTable(), EvidenceTable()
        self.card_count = 0
        self._family = info.architecture.get_family()
        self._knows_steps = (info.leaves.lookup(_STEP_IDS) >= 0).any()
        self._game_masks: dict[object, int] = {}

    @property
    def game_count(self) -> int:
        return len(self._game_masks)

    def add(self, chunk: StateChunk, coverage: BatchCoverage) -> None:
        batch = chunk.batch
        self.counts.add(batch, coverage)
        masks = [self._get_game_mask(record.get_group("game")) for record in chunk.records]
        for table, ids, unknown, offsets in (
            (self.leaves, batch.indices, coverage.unknown_nodes, batch.offsets),
            (self.labels, batch.edge_label, coverage.unknown_edges, batch.edge_offsets),
        ):
            unknown_ids, bounds = ids[unknown].tolist(), unknown.searchsorted(offsets).tolist()
            for mask, start, stop in zip(masks, bounds, bounds[1:], strict=False):
                table.add_occurrences(unknown_ids[start:stop], mask)
        self._add_parents(batch, coverage.unknown_nodes)
        self.leaves.prune(self.counts.missing_leaves)
        self.labels.prune(self.counts.missing_labels)

    def _get_game_mask(self, game: object) -> int:
        if game is not None and self.game_count < MAX_TRACKED_GAMES:
            self._game_masks.setdefault(game, 1 << self.game_count)
        return self._game_masks.get(game, 0)

    def _add_parents(self, batch: StateBatch, unknown_nodes: IndexArray) -> None:
        types = self._family.get_node_types(batch.indices)
        self.card_count += int(np.isin(types, _CARD_TYPES).sum())
        states = np.repeat(np.arange(len(batch)), np.diff(batch.edge_offsets))
        edges = np.flatnonzero(np.isin(batch.offsets[states] + batch.edge_child, unknown_nodes))
        states = states[edges]
        ids = batch.indices[batch.offsets[states] + batch.edge_child[edges]]
        parent_types = types[batch.offsets[states] + batch.edge_parent[edges]]
        for feature, count in Counter(ids[np.isin(parent_types, _CARD_TYPES)].tolist()).items():
            self.leaves[feature].card_count += count
        for feature in set(ids[np.isin(parent_types, _GAME_TYPES)].tolist()):
            self.leaves[feature].describes_game = True
        if self._knows_steps:
            is_under_root = parent_types == NodeType.ROOT
            self._find_renamed_steps(batch, types, ids[is_under_root], states[is_under_root])

    def _find_renamed_steps(self, batch: StateBatch, types: IndexArray, ids: IndexArray, states: IndexArray) -> None:
        """`ids` are ROOT's unknown leaves, and `states` their states. They include the texts of rare decisions."""
        has_step, has_permanent = (
            count_per_segment(np.flatnonzero(mask), batch.offsets)[states] > 0
            for mask in (np.isin(batch.indices, _STEP_IDS), types == NodeType.PERMANENT)
        )
        for feature in set(ids[has_step].tolist()):
            self.leaves[feature].occurs_with_step = True
        candidates = defaultdict[int, dict[int, int]](dict)
        lacks_step = has_permanent & ~has_step  # a mulligan precedes both the first step and the first permanent
        for state_index, feature in zip(states[lacks_step].tolist(), ids[lacks_step].tolist(), strict=True):
            if not self.leaves[feature].occurs_with_step:
                candidates[state_index][feature] = self.counts.missing_leaves[feature]
        for state_counts in candidates.values():
            max_count = max(state_counts.values())
            for feature, count in state_counts.items():
                self.leaves[feature].replaces_step |= count == max_count
