"""Scores state files for `compare` and `check_against`."""

import os
from collections.abc import Sequence
from pathlib import Path

from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.errors import NonFiniteError, ParityError, add_error_context
from netgraph_deploy.release.source import Location
from netgraph_deploy.schema.decisions import DecisionQuery
from netgraph_deploy.schema.families import Family
from netgraph_deploy.schema.parity_measures import list_policy_queries
from netgraph_deploy.schema.scores import Scores
from netgraph_deploy.state_files.discovery import find_state_files
from netgraph_deploy.state_files.records import StateChunk

type StateLocations = Location | Sequence[Location]


def list_state_files(states: StateLocations) -> list[Path]:
    return find_state_files(list(map(Path, [states] if isinstance(states, str | os.PathLike) else states)))


def score_chunk(net: Evaluator, chunk: StateChunk, label: str) -> tuple[list[Scores], list[int]]:
    """Every node's scores, and the indices of the states that have no known leaf. Errors name the model `label`."""
    location = f"{label} on {chunk.records[0].full_location} to {chunk.records[-1].location}"
    try:
        with add_error_context(location):
            result, unknown_states = net.score_batch(chunk.batch)
    except NonFiniteError as error:
        raise ParityError(f"Comparison FAILED: {location}: {error}") from None
    return result.scores.split(), unknown_states


def list_queries(chunk: StateChunk, index: int, family: Family) -> list[DecisionQuery]:
    """A state's recorded decision, or else one decision per policy head."""
    query = chunk.records[index].parse_located_query()
    return [query] if query else list_policy_queries(family, chunk.get_state(index).indices)
