"""The values of limits.properties, which the Java library packages too."""

import tomllib
from pathlib import Path

_LIMITS = tomllib.loads(Path(__file__).with_suffix(".properties").read_text(encoding="utf-8"))

MAX_NODES: int = _LIMITS["max_nodes"]
MAX_TYPED_NODES: int = _LIMITS["max_typed_nodes"]
MAX_EDGES: int = _LIMITS["max_edges"]
MAX_OPTIONS: int = _LIMITS["max_options"]
MAX_THREADS: int = _LIMITS["max_threads"]
MAX_CACHE_ENTRIES: int = _LIMITS["max_cache_entries"]
DEFAULT_CACHE_ENTRIES: int = _LIMITS["default_cache_entries"]
SUBTREE_ENTRIES_PER_RESULT_ENTRY: int = _LIMITS["subtree_entries_per_result_entry"]
CACHE_INDEX_SLOTS_PER_ENTRY: int = _LIMITS["cache_index_slots_per_entry"]
CPU_BATCH_MAX_STATES: int = _LIMITS["cpu_batch_max_states"]
CPU_BATCH_MAX_PADDED_SIZE: int = _LIMITS["cpu_batch_max_padded_size"]
MIN_COVERAGE: float = _LIMITS["min_coverage"]
MAX_MISSING_SHARE: float = _LIMITS["max_missing_share"]
MAX_RARE_STATES: int = _LIMITS["max_rare_states"]
MAX_RARE_OCCURRENCE_SHARE: float = _LIMITS["max_rare_occurrence_share"]
DRIFT_CHECK_INTERVAL: int = _LIMITS["drift_check_interval"]
DRIFT_MAX_MISSING_SHARE: float = _LIMITS["drift_max_missing_share"]
MAX_TRACKED_MISSING_IDS: int = _LIMITS["max_tracked_missing_ids"]
MISMATCH_CHECK_STATES: int = _LIMITS["mismatch_check_states"]
MISMATCH_MIN_LEAVES: int = _LIMITS["mismatch_min_leaves"]
PARITY_SCORE_FACTOR: float = _LIMITS["parity_score_factor"]
PARITY_LIMITS: dict[str, dict[str, float]] = _LIMITS["parity"]
