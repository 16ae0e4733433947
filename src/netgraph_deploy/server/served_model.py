"""The model that serves, and its replacement while requests run."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.errors import InputError
from netgraph_deploy.runtime.backends.interface import BatchResult
from netgraph_deploy.schema.batches import StateBatch


@dataclass(frozen=True)
class ServedModel:
    evaluator: Evaluator
    value_evaluator: Evaluator | None = None
    """Supplies `value`, if present."""

    def require_same_vocabularies(self) -> None:
        if self.value_evaluator is None:
            return
        policy, value = self.evaluator.info, self.value_evaluator.info
        for name, expected, actual in (("leaf", policy.leaves, value.leaves), ("edge", policy.edges, value.edges)):
            if differing_count := len(np.setxor1d(expected.ids, actual.ids)):
                raise InputError(
                    f"the {name} vocabularies of --model and --value-model differ in {differing_count:,} ids; "
                    "specify two models with the same vocabularies"
                )

    def score_batch(self, batch: StateBatch) -> tuple[BatchResult, list[int]]:
        """As `Evaluator.score_batch`."""
        result, unknown_states = self.evaluator.score_batch(batch)
        if self.value_evaluator:
            values = self.value_evaluator.score_batch(replace(batch).select_nodes(()))[0].scores
            result = result._replace(scores=replace(result.scores, value=values.value, value_x=values.value_x))
        return result, unknown_states

    def close(self) -> None:
        self.evaluator.close()
        if self.value_evaluator:
            self.value_evaluator.close()


class ModelSlot:
    """Holds the current model. Any thread may use it."""

    def __init__(self, model: ServedModel) -> None:
        self._model = model

    def call[Result](self, use: Callable[[ServedModel], Result]) -> Result:
        """Call `use` with the current model; again with its successor if it was closed meanwhile."""
        while True:
            model = self._model
            try:
                return use(model)
            except InputError:
                if self._model is model:
                    raise

    def replace(self, model: ServedModel) -> None:
        """Returns when the previous model's running calls have ended and its memory is released."""
        previous, self._model = self._model, model
        previous.close()

    def close(self) -> None:
        self._model.close()
