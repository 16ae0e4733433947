"""How much of the input a vocabulary contains. The network drops an unknown leaf without an error."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple, NotRequired, Self, TypedDict

import numpy as np

from netgraph_deploy.schema.arrays import IndexArray, Int32Array
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.families import FAMILIES, TREE, Family
from netgraph_deploy.schema.features import TYPE_IDS, NodeType
from netgraph_deploy.schema.graph_constants import FIRST_KNOWN_LEAF, UNKNOWN_LEAF
from netgraph_deploy.schema.limits import MAX_TRACKED_MISSING_IDS, MIN_COVERAGE, MISMATCH_MIN_LEAVES
from netgraph_deploy.schema.vocabulary import Vocabulary


class BatchCoverage(NamedTuple):
    """One batch's leaf count per state, and the ascending indices of its unknown leaves and edge labels."""

    leaf_counts: IndexArray
    unknown_nodes: IndexArray
    unknown_edges: IndexArray

    @classmethod
    def from_rows(cls, batch: StateBatch, node_rows: IndexArray, label_rows: IndexArray) -> Self:
        """From the model's `node_rows` and `label_rows` outputs."""
        leaves = (node_rows >= UNKNOWN_LEAF).nonzero()[0]
        leaf_counts = np.array((len(leaves),)) if len(batch.offsets) == 2 else count_per_segment(leaves, batch.offsets)
        return cls(leaf_counts, (node_rows == UNKNOWN_LEAF).nonzero()[0], (label_rows == 0).nonzero()[0])

    @classmethod
    def look_up(cls, batch: StateBatch, leaves: Vocabulary, edges: Vocabulary, family: Family = TREE) -> Self:
        """Without running a model."""
        types = family.get_node_types(batch.indices)
        node_rows = np.where(types == NodeType.LEAF, leaves.lookup(batch.indices) + FIRST_KNOWN_LEAF, types)
        return cls.from_rows(batch, node_rows, edges.lookup(batch.edge_label) + 1)

    @classmethod
    def concatenate(cls, batch: StateBatch, parts: Sequence[Self]) -> Self:
        """The coverage of `batch`, from that of its consecutive ranges."""
        starts = np.cumsum([0, *(len(part.leaf_counts) for part in parts)])
        empty = np.zeros(0, np.int64)
        shifted = [
            (
                part.leaf_counts,
                part.unknown_nodes + batch.offsets[start],
                part.unknown_edges + batch.edge_offsets[start],
            )
            for part, start in zip(parts, starts, strict=False)
        ]
        return cls(*map(np.concatenate, zip((empty, empty, empty), *shifted, strict=True)))

    def exclude_leaves(self, batch: StateBatch, leaf_ids: Sequence[int]) -> "BatchCoverage":
        """As if the unknown leaves with these ids were absent."""
        if (
            not leaf_ids
            or not len(self.unknown_nodes)
            or set(leaf_ids).isdisjoint(batch.indices[self.unknown_nodes].tolist())
        ):
            return self
        is_excluded = (batch.indices[self.unknown_nodes, None] == leaf_ids).any(axis=1)
        leaf_counts = self.leaf_counts - count_per_segment(self.unknown_nodes[is_excluded], batch.offsets)
        return BatchCoverage(leaf_counts, self.unknown_nodes[~is_excluded], self.unknown_edges)

    def find_unknown_states(self, batch: StateBatch) -> list[int]:
        """The indices of the states that have leaves, none of them in the vocabulary."""
        if not len(self.unknown_nodes) or len(self.unknown_nodes) < min(self.leaf_counts.tolist()):
            return []
        unknown_counts = count_per_segment(self.unknown_nodes, batch.offsets)
        candidates: list[int] = (unknown_counts == self.leaf_counts).nonzero()[0].tolist()
        return [state_index for state_index in candidates if unknown_counts[state_index]]

    def describe_unknown_state(self, state_index: int) -> str:
        return f"0 of {self.leaf_counts[state_index]} leaf ids are in the model's vocabulary; check the encoder version"

    def find_encoder_mismatch(self, batch: StateBatch, family: Family, max_states: int) -> str | None:
        """Describes the first of the first `max_states` states that comes from the other family's encoder.

        Tree states have ZONE nodes and entity states have none. An artificial state may be either, so a state must
        also have the size of a real one, and low coverage.
        """
        for state_index in range(min(max_states, len(batch))):
            offsets, edge_offsets = (array[state_index:][:2] for array in (batch.offsets, batch.edge_offsets))
            has_zone = TYPE_IDS[NodeType.ZONE] in batch.indices[slice(*offsets)]
            leaf_count, label_count = self.leaf_counts[state_index], edge_offsets[1] - edge_offsets[0]
            if has_zone == (NodeType.ZONE in family.node_types) or leaf_count < MISMATCH_MIN_LEAVES:
                continue
            known_leaves = leaf_count - count_per_segment(self.unknown_nodes, offsets)[0]
            known_labels = label_count - count_per_segment(self.unknown_edges, edge_offsets)[0]
            if known_leaves < MIN_COVERAGE * leaf_count or known_labels < MIN_COVERAGE * label_count:
                other = next(name for name in FAMILIES if name != family.name)
                return (
                    f"this {family.name} network was likely given states of the {other} encoder: a state has "
                    f"{'ZONE nodes' if has_zone else 'no ZONE node'}, and the vocabulary contains {known_leaves} of "
                    f"its {leaf_count} leaves and {known_labels} of its {label_count} edge labels"
                )
        return None


def count_per_segment(ascending_indices: IndexArray, offsets: IndexArray) -> IndexArray:
    """How many of the indices lie in each state."""
    bounds = ascending_indices.searchsorted(offsets)
    return bounds[1:] - bounds[:-1]


class MissingId(TypedDict):
    id: int
    states: int
    share: float
    name: NotRequired[str]
    known_as: NotRequired[str]


class CoverageSummary(TypedDict):
    states: int
    leaves: int
    unknown_leaves: int
    leaf_coverage: float
    edge_labels: int
    unknown_edge_labels: int
    edge_label_coverage: float
    missing_leaves: list[MissingId]
    missing_edge_labels: list[MissingId]


def _count_states_per_id(counter: Counter[int], ids: Int32Array, unknown: IndexArray, offsets: IndexArray) -> None:
    if not len(unknown):
        return
    unknown_ids = ids[unknown].tolist()
    if len(offsets) == 2:
        for feature in set(unknown_ids):
            counter[feature] = counter.get(feature, 0) + 1
    else:
        bounds = pairwise(unknown.searchsorted(offsets).tolist())
        counter.update(chain.from_iterable(set(unknown_ids[start:stop]) for start, stop in bounds))
    if len(counter) > 2 * MAX_TRACKED_MISSING_IDS:  # bounds memory; only the frequent ids are reported
        kept = dict(counter.most_common(MAX_TRACKED_MISSING_IDS))
        counter.clear()
        counter.update(kept)


class CoverageCounts:
    """Running totals, and the number of states in which each unknown id occurred."""

    def __init__(self) -> None:
        self.state_count = self.leaf_count = self.unknown_leaf_count = self.label_count = self.unknown_label_count = 0
        self.missing_leaves: Counter[int] = Counter()
        self.missing_labels: Counter[int] = Counter()

    def add(self, batch: StateBatch, coverage: BatchCoverage) -> None:
        self.state_count += len(batch)
        self.leaf_count += sum(coverage.leaf_counts.tolist())
        self.label_count += len(batch.edge_label)
        self.unknown_leaf_count += len(coverage.unknown_nodes)
        self.unknown_label_count += len(coverage.unknown_edges)
        _count_states_per_id(self.missing_leaves, batch.indices, coverage.unknown_nodes, batch.offsets)
        _count_states_per_id(self.missing_labels, batch.edge_label, coverage.unknown_edges, batch.edge_offsets)

    @property
    def leaf_coverage(self) -> float:
        return 1 - self.unknown_leaf_count / max(self.leaf_count, 1)

    @property
    def label_coverage(self) -> float:
        return 1 - self.unknown_label_count / max(self.label_count, 1)

    def find_problems(self, min_coverage: float, max_share: float) -> list[str]:
        """Coverage below `min_coverage`, and ids that are unknown in over `max_share` of the states."""
        problems = []
        for id_type, coverage, missing in (
            ("leaf", self.leaf_coverage, self.missing_leaves),
            ("edge label", self.label_coverage, self.missing_labels),
        ):
            if coverage < min_coverage:
                problems.append(f"{id_type} coverage is {coverage:.2%}, below {min_coverage:.2%}")
            problems += [
                f"{id_type} {feature} is unknown and occurs in {count / self.state_count:.0%} of states"
                for feature, count in missing.most_common(3)
                if count > max_share * self.state_count
            ]
        return problems

    def summarize(self, max_ids: int | None = 10) -> CoverageSummary:
        """The totals and the most frequent missing ids; ties in ascending id order."""

        def rank_ids(missing: Counter[int]) -> list[MissingId]:
            ranked = sorted(missing.items(), key=lambda item: (-item[1], item[0]))[:max_ids]
            return [MissingId(id=feature, states=count, share=count / self.state_count) for feature, count in ranked]

        return CoverageSummary(
            states=self.state_count,
            leaves=self.leaf_count,
            unknown_leaves=self.unknown_leaf_count,
            leaf_coverage=self.leaf_coverage,
            edge_labels=self.label_count,
            unknown_edge_labels=self.unknown_label_count,
            edge_label_coverage=self.label_coverage,
            missing_leaves=rank_ids(self.missing_leaves),
            missing_edge_labels=rank_ids(self.missing_labels),
        )
