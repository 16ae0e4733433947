"""Turns a batch of requests into their responses. An invalid request affects no other."""

import threading
import time
from collections.abc import Sequence

from netgraph_deploy.errors import NonFiniteError, StateError
from netgraph_deploy.protocol.messages import CONTENT_TYPE, PackedRequest, ResponseEncoder, join_requests
from netgraph_deploy.runtime.scorer import run_isolating_errors
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.server.responses import Response, create_error_response
from netgraph_deploy.server.served_model import ModelSlot
from netgraph_deploy.server.state_recorder import StateRecorder
from netgraph_deploy.server.throttled_log import ThrottledLog

_HEADERS = {"Content-Type": CONTENT_TYPE}


class RequestScorer:
    """Threads may share one."""

    def __init__(self, slot: ModelSlot, recorder: StateRecorder | None, log: ThrottledLog) -> None:
        self._slot, self._recorder, self._log = slot, recorder, log
        self._lock = threading.Lock()
        self.batch_count = self.state_count = self.unknown_state_count = 0
        self.forward_seconds = self.model_cpu_seconds = 0.0

    def score_requests(self, requests: Sequence[PackedRequest]) -> list[Response]:
        try:
            return self._score_batch(join_requests(requests), requests)
        except (StateError, NonFiniteError):
            return self._score_valid_requests(requests)

    def _score_valid_requests(self, requests: Sequence[PackedRequest]) -> list[Response]:
        """The requests that pass validation still run as one batch, unless the model rejects it."""
        outcomes: dict[int, Response | Exception] = {}
        batches: dict[int, StateBatch] = {}
        for index, request in enumerate(requests):
            try:
                batches[index] = join_requests([request])
            except StateError as error:
                outcomes[index] = error

        def score_subset(indices: Sequence[int]) -> list[Response]:
            batch = StateBatch.concatenate([batches[index] for index in indices])
            return self._score_batch(batch, [requests[index] for index in indices])

        if batches:
            outcomes.update(zip(batches, run_isolating_errors(score_subset, list(batches)), strict=True))
        return [
            outcome
            if isinstance(outcome, Response)
            else create_error_response(422 if isinstance(outcome, NonFiniteError) else 400, outcome)
            for _, outcome in sorted(outcomes.items())
        ]

    def _score_batch(self, batch: StateBatch, requests: Sequence[PackedRequest]) -> list[Response]:
        start_time, start_cpu_time = time.perf_counter(), time.thread_time()
        result, unknown_states = self._slot.call(lambda model: model.score_batch(batch))
        seconds, cpu_seconds = time.perf_counter() - start_time, time.thread_time() - start_cpu_time
        with self._lock:
            self.batch_count += 1
            self.state_count += len(batch)
            self.unknown_state_count += len(unknown_states)
            self.forward_seconds += seconds
            self.model_cpu_seconds += cpu_seconds
        if self._recorder:
            self._recorder.add_batch(batch)
        if unknown_states:
            self._log.warn(
                "The encoder may have drifted: %d of %d states had no leaf id in the model's vocabulary.",
                self.unknown_state_count,
                self.state_count,
            )
        encoder, unknown, responses, start = ResponseEncoder(result.scores), set(unknown_states), [], 0
        for request in requests:
            stop = start + len(request.offsets)
            if unknown and unknown.issuperset(range(start, stop)):
                cause = f"states[0]: {result.coverage.describe_unknown_state(start)}"
                responses.append(create_error_response(400, cause))
            else:
                responses.append(
                    Response(200, encoder.encode_range(start, stop, is_binary=request.is_binary), _HEADERS)
                )
            start = stop
        return responses
