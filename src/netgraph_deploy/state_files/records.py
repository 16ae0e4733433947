"""What the readers of state files yield."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from netgraph_deploy.errors import add_error_context
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.decisions import HEADS, DecisionQuery, parse_query
from netgraph_deploy.schema.states import State

type ReportProgress = Callable[[str, float | None], None]
"""Receives a description of the current step, and the completed share of the work if that is known."""

DECISION_TYPES = ("priority", "attack", "target", "block", "use", "other")
STANDARD_INPUT = "standard input"


def ignore_progress(_description: str, _share: float | None) -> None:
    """The default ReportProgress."""


@dataclass(slots=True)
class StateRecord:
    """What a file stores about one state, besides its arrays."""

    index: int
    """Among the file's states, from 0."""
    line: int | None = None
    """None in HDF5."""
    fields: dict[str, Any] = field(default_factory=dict)
    """A JSON line's keys. The HDF5 reader fills the same ones, with `game` and `request` as indices in the file."""
    node_count: int = 0
    error: str | None = None
    """Why the state is invalid. It is then absent from its chunk's batch."""
    unscored_options: Sequence[int] = ()
    """The ascending indices of the HDF5 options that have no node, which `fields` omits."""
    path: Path | None = None
    """The file. None for standard input."""

    @property
    def location(self) -> str:
        return f"state {self.index}" if self.line is None else f"line {self.line}"

    @property
    def full_location(self) -> str:
        return f"{self.path or STANDARD_INPUT}, {self.location}"

    def get_group(self, key: Literal["game", "request"]) -> tuple[Path | None, str] | None:
        """Identifies the state's game or server request among those of all files. None if it is not recorded."""
        value = self.fields.get(key)
        return None if value is None else (self.path, str(value))

    @property
    def decision_type(self) -> str:
        """One of DECISION_TYPES. Without a `kind` key, attacks and blocks are among the targets."""
        if (kind := self.fields.get("kind")) in DECISION_TYPES:
            return str(kind)
        graph_type = self.fields.get("graph_type")
        return HEADS.get(graph_type, "other") if isinstance(graph_type, int) else "other"

    @property
    def is_value_only(self) -> bool:
        """Whether `graph_type` is present and null, with no options."""
        return self.fields.get("graph_type", 0) is None and self.fields.get("options") in (None, [])

    def parse_query(self) -> DecisionQuery | None:
        """The validated decision, if the record has one."""
        if self.is_value_only or self.fields.get("options") is None:
            return None
        return parse_query(self.fields.get("graph_type"), self.fields["options"], self.node_count)

    def parse_located_query(self) -> DecisionQuery | None:
        """`parse_query`, whose error names the file and this record."""
        with add_error_context(self.full_location):
            return self.parse_query()

    def get_played_options(self, option_count: int) -> list[int]:
        """From `human_choice`: an option index, or one boolean per option. Any other form counts as not recorded."""
        choice = self.fields.get("human_choice")
        if type(choice) is int:
            return [choice] if 0 <= choice < option_count else []
        if isinstance(choice, list) and len(choice) == option_count and all(type(item) is bool for item in choice):
            return [option_index for option_index, is_played in enumerate(choice) if is_played]
        return []


class StateChunk(NamedTuple):
    """Consecutive records, and the states of the valid ones."""

    records: list[StateRecord]
    batch: StateBatch
    progress: float | None
    """The share of the input that has been read. None for a pipe."""

    def get_state(self, batch_index: int) -> State:
        """Views of the batch's arrays."""
        return self.batch.get_range(batch_index, batch_index + 1).arrays
