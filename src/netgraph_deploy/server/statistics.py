"""The body of `GET /stats`."""

from typing import NotRequired, TypedDict

from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.runtime.scorer import CacheStatistics
from netgraph_deploy.schema.coverage import CoverageSummary
from netgraph_deploy.server.served_model import ServedModel
from netgraph_deploy.settings import Precision


class ModelDescription(TypedDict):
    """The remaining keys are the backend's identity, which a backend may extend."""

    name: str
    sha256: str
    precision: Precision
    untrained: bool
    backend: NotRequired[str]
    device: NotRequired[str]
    library: NotRequired[str]


class ModelStatistics(TypedDict):
    """The part that restarts at each reload."""

    model: ModelDescription
    value_model: ModelDescription | None
    coverage: CoverageSummary
    cache: CacheStatistics


class ServerStatistics(ModelStatistics):
    requests: int
    states: int
    batches: int
    forward_s: float
    states_per_batch: float
    refused: int
    waiting: int
    unknown_states: int
    front_end_cpu_s: float
    reloads: int
    reload_error: str | None


def _describe_model(evaluator: Evaluator) -> ModelDescription:
    info = evaluator.info
    return {
        "name": info.name,
        "sha256": evaluator.bundle.model.sha256,
        "precision": info.precision,
        "untrained": info.untrained,
        **evaluator.identity,  # type: ignore[typeddict-item]
    }


def collect_model_statistics(model: ServedModel) -> ModelStatistics:
    return ModelStatistics(
        model=_describe_model(model.evaluator),
        value_model=_describe_model(model.value_evaluator) if model.value_evaluator else None,
        coverage=model.evaluator.coverage(),
        cache=model.evaluator.get_cache_statistics(),
    )
