"""The response lines of `netgraph evaluate`. docs/states.md describes them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.errors import InputError, StateError
from netgraph_deploy.runtime.scorer import run_isolating_errors
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.coverage import count_per_segment
from netgraph_deploy.schema.decisions import DecisionQuery
from netgraph_deploy.schema.scores import Scores, get_win_probability
from netgraph_deploy.state_files.records import StateChunk, StateRecord

type Response = dict[str, Any]

_MAX_LEADING_ERRORS = 32


def reject_wrong_format(chunks: Iterable[StateChunk]) -> Iterator[StateChunk]:
    """A file that starts with many invalid records is in another format: one error, instead of one per line."""
    leading_error_count, first_error = 0, ""
    for chunk in chunks:
        if not chunk.records[0].index:
            leading_error_count, first_error = 0, ""
        for record in chunk.records[:_MAX_LEADING_ERRORS]:
            if record.error and record.index == leading_error_count:
                leading_error_count += 1
                first_error = first_error or f"{record.full_location}: {record.error}"
        if leading_error_count == _MAX_LEADING_ERRORS:
            raise InputError(f"{first_error}; the next {_MAX_LEADING_ERRORS - 1} records are invalid too")
        yield chunk


def _format_options(record: StateRecord, query: DecisionQuery, scores: Scores) -> Response:
    decision = query.create_decision(scores)
    response: Response = {"option_logits": decision.logits.tolist(), "best": decision.best}
    for option_index in record.unscored_options:  # restores the file's option indices
        response["option_logits"].insert(option_index, None)
        response["best"] += option_index <= response["best"]
    if (no_bonus := record.fields.get("no_bonus")) is not None:
        response["priors"] = decision.priors(no_bonus).tolist()
    return response


def _format_scores(record: StateRecord, query: DecisionQuery | None, scores: Scores) -> Response:
    if query:
        response = _format_options(record, query, scores)
    elif record.is_value_only:
        response = {"option_logits": []}
    else:
        response = {"priority": scores["priority"].tolist(), "target": scores["target"].tolist()}
    return response | {
        "use": scores["use"].tolist(),
        "value": scores["value"],
        "value_x": scores["value_x"],
        "win_probability": get_win_probability(scores["value_x"]),
    }


def _score_records(net: Evaluator, records: Sequence[StateRecord], batch: StateBatch) -> list[Response]:
    queries = [record.parse_query() for record in records]
    pairs = zip(records, queries, strict=True)
    batch.select_nodes([query.nodes if query else () if record.is_value_only else None for record, query in pairs])
    result, unknown_states = net.score_batch(batch)
    for state_index in unknown_states:
        raise StateError(result.coverage.describe_unknown_state(state_index))
    leaf_counts, edge_counts = result.coverage.leaf_counts, batch.edge_offsets[1:] - batch.edge_offsets[:-1]
    counts = {
        "leaf_occurrences": leaf_counts,
        "leaf_occurrences_in_vocab": leaf_counts - count_per_segment(result.coverage.unknown_nodes, batch.offsets),
        "edges": edge_counts,
        "edge_labels_in_vocab": edge_counts - count_per_segment(result.coverage.unknown_edges, batch.edge_offsets),
    }
    return [
        _format_scores(*scored) | {"coverage": {key: int(array[state_index]) for key, array in counts.items()}}
        for state_index, scored in enumerate(zip(records, queries, result.scores.split(), strict=True))
    ]


def create_responses(net: Evaluator, chunk: StateChunk, *, includes_file: bool) -> list[Response]:
    """One per record. An error affects no other record."""
    valid = [record for record in chunk.records if not record.error]

    def score_range(indices: Sequence[int]) -> list[Response]:
        start, stop = indices[0], indices[-1] + 1
        return _score_records(net, valid[start:stop], chunk.batch.get_range(start, stop))

    results = iter(run_isolating_errors(score_range, range(len(valid))) if valid else ())
    responses = []
    for record in chunk.records:
        response: Response = {"index": record.index} if record.line is None else {}
        if includes_file:
            response["file"] = msgspec.Raw(json.dumps(str(record.path)))  # a name may contain lone surrogates
        result = record.error or next(results)
        if "id" in record.fields:
            try:
                response["id"] = msgspec.Raw(json.dumps(record.fields["id"]))  # escapes a lone surrogate
            except RecursionError:
                result = "id is nested too deeply"
        if not isinstance(result, dict):
            result = {"error": str(result).removeprefix("states[0]: ")} | ({"line": record.line} if record.line else {})
        responses.append(response | result)
    return responses


def encode_response(response: Response) -> bytes:
    """-inf becomes null."""
    return msgspec.json.encode(response)
