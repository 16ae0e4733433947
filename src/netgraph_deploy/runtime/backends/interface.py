"""What a backend provides."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.coverage import BatchCoverage
from netgraph_deploy.schema.metadata import ModelInfo
from netgraph_deploy.schema.scores import ScoreBatch


@dataclass(frozen=True)
class Capabilities:
    """What callers may assume of a loaded backend."""

    max_batch_states: int
    max_padded_size: int
    """The largest state's nodes and edges, times the state count. A larger single state is still passed."""
    default_cache_entries: int
    on_gpu: bool = False
    has_range_limits: bool = False
    """`run` may raise BatchRangeError."""
    is_fork_safe: bool = False
    retains_batch_memory: bool = False
    """Reopening the backend after the parity check's large batches reduces its resident memory."""
    is_interpreted: bool = False
    """A golden takes seconds, so only the embedded self-test runs at load."""


class BatchResult(NamedTuple):
    scores: ScoreBatch
    coverage: BatchCoverage
    computed_states: int
    """States that the result cache did not serve."""
    computed_subtrees: int


class BatchRangeError(Exception):
    """A batch exceeds a backend's range. The message names the limit for one state."""


class Cache(Protocol):
    """Opaque to everything but the backend that created it."""

    def reset(self) -> None: ...


class Backend(Protocol):
    """Runs one model. `run` may be called from several threads at once."""

    info: ModelInfo
    capabilities: Capabilities
    identity: dict[str, str]
    """The backend, device and library: everything outside this package that can change a score."""

    def create_cache(self, entry_count: int) -> Cache: ...

    def warm_up(self, cache: Any) -> None:
        """Do the compilation and captures that would otherwise delay the first calls with `cache`."""
        ...

    def run(self, batch: StateBatch, cache: Any) -> BatchResult:
        """Score a non-empty batch within `capabilities`. `cache` is from `create_cache`, or None.

        Raises NonFiniteError or BatchRangeError; no non-finite row enters the cache.
        """
        ...

    def close(self) -> None:
        """Release threads and memory. No call may be running."""
        ...


def concatenate_results(batch: StateBatch, parts: list[BatchResult]) -> BatchResult:
    """The result of `batch`, from those of its consecutive ranges."""
    if len(parts) == 1:
        return parts[0]
    return BatchResult(
        ScoreBatch.concatenate([part.scores for part in parts]),
        BatchCoverage.concatenate(batch, [part.coverage for part in parts]),
        sum(part.computed_states for part in parts),
        sum(part.computed_subtrees for part in parts),
    )
