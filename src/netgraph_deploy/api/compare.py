"""Runs two models on the same states, and compares their results."""

import time
from pathlib import Path

from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.api.scored_states import StateLocations, list_queries, list_state_files, score_chunk
from netgraph_deploy.bundle.reader import GOLDENS_FILE
from netgraph_deploy.comparison.records import ComparedModel, ComparisonReport
from netgraph_deploy.comparison.statistics import ALL_DECISIONS, DifferenceStatistics
from netgraph_deploy.errors import InputError, add_error_context
from netgraph_deploy.release.source import Location
from netgraph_deploy.schema.metadata import ModelInfo
from netgraph_deploy.schema.parity_measures import (
    compare_outputs,
    compute_limits,
    get_lower_precision,
    is_within_limits,
)
from netgraph_deploy.schema.scores import Scores
from netgraph_deploy.settings import BackendName, Precision
from netgraph_deploy.state_files.discovery import describe_paths
from netgraph_deploy.state_files.reader import read_state_chunks
from netgraph_deploy.state_files.records import DECISION_TYPES, ReportProgress, StateChunk, ignore_progress


class _TimedModel:
    def __init__(self, label: str, net: Evaluator) -> None:
        self._label, self._net = label, net
        self._state_count, self._seconds = 0, 0.0

    def score(self, chunk: StateChunk) -> tuple[list[Scores], list[int]]:
        if not self._state_count and self._net.capabilities.on_gpu:
            score_chunk(self._net, chunk, self._label)  # prepares the kernels
            self._net.reset()
        start_time = time.perf_counter()
        result = score_chunk(self._net, chunk, self._label)
        self._seconds += time.perf_counter() - start_time
        self._state_count += len(chunk.batch)
        return result

    def describe(self) -> ComparedModel:
        return ComparedModel(
            model=self._net.info.name,
            model_sha256=self._net.bundle.model.sha256,
            precision=self._net.info.precision,
            untrained=self._net.info.untrained,
            executed_by=self._net.identity,
            states_per_second=self._state_count / self._seconds,
        )


def _select_limits(a: ModelInfo, b: ModelInfo, max_abs_score: float) -> dict[str, float]:
    """Those of the lower precision if both models have one source, whatever its goldens. Otherwise none."""
    hashes = [
        {name: digest for name, digest in info.source_hashes.items() if not name.startswith("goldens")}
        for info in (a, b)
    ]
    return (
        compute_limits(get_lower_precision(a.precision, b.precision), max_abs_score) if hashes[0] == hashes[1] else {}
    )


def _compare_evaluators(
    a: Evaluator, b: Evaluator, files: list[Path], limit: int | None, report_progress: ReportProgress
) -> ComparisonReport:
    models = _TimedModel("model A", a), _TimedModel("model B", b)
    statistics, skipped_count = DifferenceStatistics(), 0
    family = a.info.architecture.get_family()
    for chunk in read_state_chunks(files, limit):
        (scores_a, unknown_a), (scores_b, unknown_b) = (model.score(chunk) for model in models)
        skipped = {*unknown_a, *unknown_b}
        skipped_count += len(skipped)
        for index, record in enumerate(chunk.records):
            queries = list_queries(chunk, index, family)
            if index not in skipped:
                with add_error_context(record.full_location):  # an option may be a leaf
                    difference = compare_outputs(scores_a[index], scores_b[index], queries)
                statistics.add(difference, record)
        report_progress("Comparing", chunk.progress)
    overall = statistics.by_decision[ALL_DECISIONS]
    if not overall.win_points.count:
        raise InputError(
            f"{describe_paths(files)}: no state has a leaf in both models' vocabularies; check the encoder version"
        )
    measures = statistics.measures.summarize()
    limits = _select_limits(a.info, b.info, statistics.measures.max_abs_score)
    decision_types = [name for name in (*DECISION_TYPES, ALL_DECISIONS) if name in statistics.by_decision]
    return ComparisonReport(
        passed=is_within_limits(measures, limits) if limits else None,
        a=models[0].describe(),
        b=models[1].describe(),
        file=files[0].name if len(files) == 1 else f"{len(files):,} files",
        states=overall.win_points.count,
        skipped_states=skipped_count,
        limits=limits,
        measures=measures,
        by_decision={name: statistics.by_decision[name].summarize() for name in decision_types},
        worst=statistics.get_worst_states(),
        tails={"option_points": overall.option_points.compute_tail(), "win_points": overall.win_points.compute_tail()},
    )


def compare(
    a: Location,
    b: Location,
    states: StateLocations | None = None,
    *,
    precision_a: Precision | None = None,
    precision_b: Precision | None = None,
    backend_a: BackendName = "cpu",
    backend_b: BackendName = "cpu",
    device_a: str | None = None,
    device_b: str | None = None,
    threads: int | None = None,
    limit: int | None = None,
    report_progress: ReportProgress = ignore_progress,
) -> ComparisonReport:
    """Compare two bundles or sources on the first `limit` states of files or directories; by default, on A's goldens.

    For two exports of one source, the report's `passed` applies the parity limits. For two networks it is None.
    """
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InputError(f"limit must be a positive integer, not {limit!r}")
    files = None if states is None else list_state_files(states)
    with (
        Evaluator(a, backend_a, threads, device=device_a, precision=precision_a) as net_a,
        Evaluator(b, backend_b, threads, device=device_b, precision=precision_b) as net_b,
    ):
        files = files or [(net_a if net_a.bundle.directory else net_b).bundle.get_file(GOLDENS_FILE)]
        return _compare_evaluators(net_a, net_b, files, limit, report_progress)
