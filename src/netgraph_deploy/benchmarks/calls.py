"""The calls that are timed, as users make them."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.benchmarks.traces import Batch
from netgraph_deploy.schema.scores import Scores
from netgraph_deploy.schema.states import StateLike

CallName = Literal["decide and value", "decide", "value", "evaluate", "evaluate_packed"]


class EvaluatesStates(Protocol):
    def evaluate(self, states: Sequence[StateLike]) -> list[Scores]: ...


def call_evaluate(net: EvaluatesStates, batch: Batch) -> object:
    return net.evaluate([position.state for position in batch])


def call_evaluate_packed(net: Evaluator, batch: Batch) -> object:
    return net.evaluate_packed(batch.packed)


def call_decide(net: Evaluator, batch: Batch) -> object:
    (position,) = batch
    return net.decide(position.state, position.graph_type, position.options)


def call_value(net: Evaluator, batch: Batch) -> object:
    (position,) = batch
    return net.value(position.state)


def call_as_search(net: Evaluator, batch: Batch) -> object:
    """A search reads options at its own decisions, and only the value elsewhere."""
    return (call_decide if batch[0].searcher_decides else call_value)(net, batch)


CALLS: dict[CallName, Callable[[Evaluator, Batch], object]] = {
    "decide and value": call_as_search,
    "decide": call_decide,
    "value": call_value,
    "evaluate": call_evaluate,
    "evaluate_packed": call_evaluate_packed,
}
