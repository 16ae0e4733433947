"""The parity check of a bundle against a running graph server."""

from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.api.scored_states import StateLocations, list_queries, list_state_files, score_chunk
from netgraph_deploy.bundle.reader import GOLDENS_FILE
from netgraph_deploy.errors import InputError, require_choice
from netgraph_deploy.goldens.parity import ParityReport, ServerDescription, create_parity_report
from netgraph_deploy.goldens.server_parity import ScoredState, ServerComparison
from netgraph_deploy.protocol.client import GraphClient
from netgraph_deploy.release.source import Location
from netgraph_deploy.schema.parity_measures import get_lower_precision
from netgraph_deploy.settings import BackendName, Precision
from netgraph_deploy.state_files.discovery import describe_paths
from netgraph_deploy.state_files.reader import read_state_chunks
from netgraph_deploy.state_files.records import ReportProgress, StateChunk, ignore_progress


def _score_known_states(net: Evaluator, chunk: StateChunk) -> list[ScoredState]:
    scores, unknown_states = score_chunk(net, chunk, "the bundle")
    family = net.info.architecture.get_family()
    return [
        ScoredState(record.full_location, chunk.get_state(index), list_queries(chunk, index, family), scores[index])
        for index, record in enumerate(chunk.records)
        if index not in unknown_states
    ]


def check_against(
    bundle: Location,
    url: str,
    states: StateLocations | None = None,
    *,
    against_precision: Precision = "fp32",
    backend: BackendName = "cpu",
    threads: int | None = None,
    device: str | None = None,
    report_progress: ReportProgress = ignore_progress,
) -> ParityReport:
    """Compare a bundle with the graph server at `url`, on `states` or else on the states of the bundle's goldens.

    The limits are those of the bundle's precision or of `against_precision`, the server's, whichever is lower.
    The report's `passed` is the result. An unreachable server raises SetupError, and an invalid response InputError.
    """
    require_choice("against_precision", against_precision, Precision)
    files = None if states is None else list_state_files(states)
    with GraphClient(url) as client:
        client.connect()  # fails before a source's export, which is slow
        client.close()  # a server may close a connection that is idle for that long
        with Evaluator(bundle, backend, threads, device=device) as net:
            files = files or [net.bundle.get_file(GOLDENS_FILE)]
            comparison = ServerComparison(client, get_lower_precision(net.info.precision, against_precision))
            record_count = 0
            for chunk in read_state_chunks(files):
                record_count += len(chunk.records)
                comparison.add_states(_score_known_states(net, chunk))
                report_progress("Checking", chunk.progress)
    if not comparison.state_count:
        raise InputError(f"{describe_paths(files)}: no state has a leaf in the vocabulary; check the encoder version")
    report = create_parity_report(
        net.bundle.model, net.identity, comparison.state_count, comparison.limits, comparison.create_reports()
    )
    report["against"] = ServerDescription(
        url=client.url,
        protocol="binary" if client.is_binary else "lists",
        precision=against_precision,
        skipped_states=record_count - comparison.state_count,
    )
    return report
