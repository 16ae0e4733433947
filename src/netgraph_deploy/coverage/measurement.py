"""Counts the unknown leaves and edge labels of state files, and builds the report."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import cast

from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.coverage.causes import (
    ClassifiedId,
    CoverageLimits,
    IdType,
    classify_ids,
    find_problems,
    is_rare,
)
from netgraph_deploy.coverage.evidence import Evidence
from netgraph_deploy.coverage.mismatch import MismatchDetector
from netgraph_deploy.coverage.names import add_names, read_names
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.coverage import BatchCoverage, CoverageCounts, CoverageSummary
from netgraph_deploy.schema.features import feature_id
from netgraph_deploy.state_files.discovery import StatePaths
from netgraph_deploy.state_files.reader import read_state_chunks
from netgraph_deploy.state_files.records import ReportProgress, StateChunk, ignore_progress

# Leaf coverage on the model card of DraftZero's release, which is a tree network.
_BASELINES = {"tree": {"priority": "99.99%", "attack": "99.99%", "target": "99.99%", "block": "99.3%"}}


class DecisionCoverage(CoverageSummary):
    baseline: str | None


class CoverageReport(CoverageSummary):
    """Its `missing_leaves` and `missing_edge_labels` contain ClassifiedId records."""

    passed: bool
    problems: list[str]
    model: str
    model_sha256: str
    untrained: bool
    games: int
    """Up to MAX_TRACKED_GAMES; 0 if no file records its games."""
    by_decision: dict[str, DecisionCoverage]


def _split_runs(chunk: StateChunk, coverage: BatchCoverage) -> Iterator[tuple[str, StateBatch, BatchCoverage]]:
    """The decision type, states and coverage of each run of records that share the first."""
    start, batch = 0, chunk.batch
    for decision_type, run in groupby(record.decision_type for record in chunk.records):
        stop = start + len(list(run))
        nodes, edges = (
            unknown[slice(*unknown.searchsorted(offsets[[start, stop]]))] - offsets[start]
            for unknown, offsets in (
                (coverage.unknown_nodes, batch.offsets),
                (coverage.unknown_edges, batch.edge_offsets),
            )
        )
        yield decision_type, batch.get_range(start, stop), BatchCoverage(coverage.leaf_counts[start:stop], nodes, edges)
        start = stop


def measure_coverage(
    model: ModelFile,
    paths: StatePaths,
    names_path: Path | None,
    limits: CoverageLimits,
    report_progress: ReportProgress = ignore_progress,
) -> CoverageReport:
    info, names = model.info, read_names(names_path) if names_path else {}
    family, evidence, detector = info.architecture.get_family(), Evidence(info), MismatchDetector(info)
    by_decision = defaultdict[str, CoverageCounts](CoverageCounts)
    absent_ids = {*info.leaves.ids.tolist(), *info.edges.ids.tolist()}
    for chunk in read_state_chunks(paths):
        coverage = BatchCoverage.look_up(chunk.batch, info.leaves, info.edges, family)
        coverage = coverage.exclude_leaves(chunk.batch, info.omitted_leaf_ids)
        evidence.add(chunk, coverage)
        detector.add(chunk)
        for decision_type, batch, run_coverage in _split_runs(chunk, coverage):
            by_decision[decision_type].add(batch, run_coverage)
        if names:
            absent_ids.difference_update(chunk.batch.indices.tolist(), chunk.batch.edge_label.tolist())
        report_progress("Reading states", chunk.progress)

    summary, mismatch = evidence.counts.summarize(max_ids=None), detector.describe_mismatch()
    problems = [mismatch] if mismatch else []
    missing_by_type: dict[IdType, list[ClassifiedId]] = {
        "leaf": cast(list[ClassifiedId], summary["missing_leaves"]),
        "edge label": cast(list[ClassifiedId], summary["missing_edge_labels"]),
    }
    for id_type, missing in missing_by_type.items():
        add_names(missing, names, info.leaves if id_type == "leaf" else info.edges)
        for entry in missing:
            # The encoder has distinct strings that differ only in case, such as a subtype and a token's name.
            if "known_as" in entry and is_rare(entry, limits) and feature_id(entry["known_as"]) not in absent_ids:
                del entry["known_as"]
        classify_ids(id_type, missing, evidence, limits)
        if mismatch:
            for entry in missing:
                entry["likely_cause"] = "other encoder"
        else:
            problems += find_problems(id_type, missing, evidence, limits)
    baselines = _BASELINES.get(family.name, {})
    return CoverageReport(
        passed=not problems,
        problems=problems,
        model=info.name,
        model_sha256=model.sha256,
        untrained=info.untrained,
        games=evidence.game_count,
        **summary,
        by_decision={
            decision_type: DecisionCoverage(**counts.summarize(0), baseline=baselines.get(decision_type))
            for decision_type, counts in sorted(by_decision.items())
        },
    )
