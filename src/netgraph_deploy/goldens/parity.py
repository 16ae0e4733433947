"""The parity check: runs goldens unbatched, in batches and through a cache, then compares the outputs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple, NotRequired, TypedDict

from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.errors import NonFiniteError
from netgraph_deploy.goldens.metrics import ModeReport, compare_scores, summarize_errors
from netgraph_deploy.goldens.records import Golden
from netgraph_deploy.runtime.backends.interface import Backend
from netgraph_deploy.runtime.scorer import Scorer
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.parity_measures import NODE_HEADS, compute_limits, find_max_abs_score
from netgraph_deploy.schema.scores import Scores
from netgraph_deploy.settings import Precision


class ServerDescription(TypedDict):
    url: str
    protocol: Literal["binary", "lists"]
    precision: Precision
    skipped_states: int
    """States in which the bundle knows no leaf."""


class ParityReport(TypedDict):
    """A check's result. Only a check against a server has `against`, and only check.json the other optional keys."""

    netgraph_bundle_format: NotRequired[int]
    passed: bool
    model: str
    model_sha256: str
    precision: Precision
    untrained: bool
    executed_by: dict[str, str]
    goldens: int
    limits: dict[str, float]
    modes: dict[str, ModeReport]
    against: NotRequired[ServerDescription]
    goldens_origin: NotRequired[str]
    package_fingerprint: NotRequired[str]
    int8_layers: NotRequired[list[str]]
    int8_layers_kept_in_fp32: NotRequired[list[str]]


class ModeOutput(NamedTuple):
    scores: list[Scores] | NonFiniteError
    all_nodes: bool


def score_unbatched(scorer: Scorer, goldens: Sequence[Golden], *, all_nodes: bool) -> list[Scores]:
    batches = [StateBatch.from_states([golden.state]) for golden in goldens]
    if not all_nodes:
        batches = [batch.select_nodes([golden.query.nodes]) for batch, golden in zip(batches, goldens, strict=True)]
    return [scorer.score(batch).scores.split()[0] for batch in batches]


def score_batched(scorer: Scorer, goldens: Sequence[Golden]) -> list[Scores]:
    return scorer.score(StateBatch.from_states([golden.state for golden in goldens])).scores.split()


def capture_output(run: Callable[[], list[Scores]], *, all_nodes: bool) -> ModeOutput:
    try:
        return ModeOutput(run(), all_nodes)
    except NonFiniteError as error:
        return ModeOutput(error, all_nodes)


def run_modes(model: ModelFile, backend: Backend, goldens: Sequence[Golden]) -> dict[str, ModeOutput]:
    """The outputs of each way in which a model is called."""
    uncached, cached = Scorer(model, backend, cache=False), Scorer(model, backend)

    def fill_cache() -> list[Scores]:
        # Every other state first has only its options cached, which must not pass for a complete result.
        score_unbatched(cached, goldens[::2], all_nodes=False)
        return score_unbatched(cached, goldens, all_nodes=True)

    def run_uncached_modes() -> dict[str, ModeOutput]:
        return {
            "single": capture_output(lambda: score_unbatched(uncached, goldens, all_nodes=False), all_nodes=False),
            "batched": capture_output(lambda: score_batched(uncached, goldens), all_nodes=True),
        }

    with ThreadPoolExecutor(1) as pool:  # the two halves share no state, and a server waits for both
        uncached_outputs = pool.submit(run_uncached_modes)
        cached_outputs = {
            "filling_cache": capture_output(fill_cache, all_nodes=True),
            "warm_cache": capture_output(lambda: score_batched(cached, goldens[::-1])[::-1], all_nodes=True),
        }
    return uncached_outputs.result() | cached_outputs


def create_parity_report(
    model: ModelFile, identity: dict[str, str], state_count: int, limits: dict[str, float], modes: dict[str, ModeReport]
) -> ParityReport:
    return ParityReport(
        passed=all(report["passed"] for report in modes.values()),
        model=model.info.name,
        model_sha256=model.sha256,
        precision=model.info.precision,
        untrained=model.info.untrained,
        executed_by=identity,
        goldens=state_count,
        limits=limits,
        modes=modes,
    )


def compare_modes(
    model: ModelFile,
    backend: Backend,
    goldens: Sequence[Golden],
    outputs: Mapping[str, ModeOutput],
    excluded_limits: Collection[str] = (),
) -> ParityReport:
    """Per-node scores are optional in goldens, so their limit applies where the goldens and the mode have them."""
    max_abs_score = find_max_abs_score(score for golden in goldens for score in golden.expected.values())
    if not any(head in golden.expected for golden in goldens for head in NODE_HEADS):
        excluded_limits = [*excluded_limits, "node_scores"]
    limits = compute_limits(model.info.precision, max_abs_score, excluded_limits)
    modes: dict[str, ModeReport] = {}
    for mode, (scores, all_nodes) in outputs.items():
        if isinstance(scores, NonFiniteError):
            modes[mode] = ModeReport(passed=False, error=str(scores))
        else:
            differences = [compare_scores(*pair, all_nodes=all_nodes) for pair in zip(goldens, scores, strict=True)]
            mode_limits = {name: limit for name, limit in limits.items() if all_nodes or name != "node_scores"}
            modes[mode] = summarize_errors(differences, mode_limits)
    return create_parity_report(model, backend.identity, len(goldens), limits, modes)


def check_parity(model: ModelFile, backend: Backend, goldens: Sequence[Golden]) -> ParityReport:
    return compare_modes(model, backend, goldens, run_modes(model, backend, goldens))
