"""Finds the files whose states come from the other family's encoder."""

from netgraph_deploy.reporting.control_characters import escape_control_characters
from netgraph_deploy.schema.coverage import BatchCoverage
from netgraph_deploy.schema.limits import MISMATCH_CHECK_STATES
from netgraph_deploy.schema.metadata import ModelInfo
from netgraph_deploy.state_files.records import STANDARD_INPUT, StateChunk


class MismatchDetector:
    """Checks the first states of each file, as an evaluator checks its own first states."""

    def __init__(self, info: ModelInfo) -> None:
        self._info = info
        self._mismatch_by_file: dict[str, str] = {}

    def add(self, chunk: StateChunk) -> None:
        first_records = chunk.records[: max(0, MISMATCH_CHECK_STATES - chunk.records[0].index)]
        if state_count := sum(not record.error for record in first_records):
            batch, family = chunk.batch.get_range(0, state_count), self._info.architecture.get_family()
            coverage = BatchCoverage.look_up(batch, self._info.leaves, self._info.edges, family)
            coverage = coverage.exclude_leaves(batch, self._info.omitted_leaf_ids)
            if mismatch := coverage.find_encoder_mismatch(batch, family, state_count):
                self._mismatch_by_file.setdefault(str(first_records[0].path or STANDARD_INPUT), mismatch)

    def describe_mismatch(self) -> str | None:
        """Names the first such file, if there is one."""
        for name, mismatch in self._mismatch_by_file.items():
            other_count = len(self._mismatch_by_file) - 1
            others = f" (and {other_count:,} more)" if other_count else ""
            return f"{escape_control_characters(name)}{others}: {mismatch}"
        return None
