"""Gives each unknown id its likely cause, and decides which fail the check."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NotRequired

from netgraph_deploy.coverage.evidence import Evidence, IdEvidence
from netgraph_deploy.schema.coverage import MissingId
from netgraph_deploy.schema.limits import DRIFT_MAX_MISSING_SHARE, MAX_RARE_OCCURRENCE_SHARE

type Cause = Literal["encoder drift", "new card", "rare", "other encoder"]
type IdType = Literal["leaf", "edge label"]

# An id in one or two states or games of a short file shows no pattern.
_MIN_STATES = _MIN_GAMES = 3
# No deck has this share of one card, not even of a basic land.
_MIN_PROPERTY_CARD_SHARE = 0.75


class ClassifiedId(MissingId):
    games: NotRequired[int]
    likely_cause: NotRequired[Cause]
    replaces_step: NotRequired[bool]


@dataclass(frozen=True)
class CoverageLimits:
    min_coverage: float
    max_share: float
    rare_states: int


def is_rare(entry: MissingId, limits: CoverageLimits) -> bool:
    """Whether training would have left the id out. In a very short file, a count alone shows nothing."""
    return entry["states"] <= limits.rare_states and entry["share"] <= DRIFT_MAX_MISSING_SHARE


def _is_renamed(entry: ClassifiedId) -> bool:
    return "known_as" in entry or "replaces_step" in entry


def _find_cause(
    id_type: IdType, entry: ClassifiedId, facts: IdEvidence, evidence: Evidence, limits: CoverageLimits
) -> Cause | None:
    if _is_renamed(entry):
        return "encoder drift"
    if is_rare(entry, limits):
        return "rare"
    if entry["states"] < _MIN_STATES:
        return None
    if id_type == "leaf" and not facts.describes_game:
        # Its share of games is no evidence: a card is in all of them if they share a deck.
        return "encoder drift" if facts.card_count > _MIN_PROPERTY_CARD_SHARE * evidence.card_count else "new card"
    if entry["share"] > DRIFT_MAX_MISSING_SHARE:
        return "encoder drift"
    return "new card" if evidence.game_count >= _MIN_GAMES and entry["games"] <= evidence.game_count / 2 else None


def classify_ids(id_type: IdType, missing: list[ClassifiedId], evidence: Evidence, limits: CoverageLimits) -> None:
    """Set `games`, `replaces_step` and `likely_cause`, where they apply."""
    for entry in missing:
        facts = (evidence.leaves if id_type == "leaf" else evidence.labels)[entry["id"]]
        if evidence.game_count:
            entry["games"] = facts.game_mask.bit_count()
        if facts.replaces_step:
            entry["replaces_step"] = True
        if cause := _find_cause(id_type, entry, facts, evidence, limits):
            entry["likely_cause"] = cause


def _describe_id(id_type: IdType, entry: ClassifiedId, game_count: int) -> str:
    name = f" ({entry['name']!r})" if "name" in entry else ""
    games = f" and {entry['games']} of {game_count} games" if game_count else ""
    step = ", where the step's name should be" if "replaces_step" in entry else ""
    spelling = f"; the vocabulary has {entry['known_as']!r}" if "known_as" in entry else ""
    cause = f"; likely cause: {entry['likely_cause']}" if "likely_cause" in entry else ""
    occurrence = f"{entry['share']:.1%} of states{games}{step}"
    return f"{id_type} {entry['id']}{name} is unknown and occurs in {occurrence}{spelling}{cause}"


def find_problems(
    id_type: IdType, missing: list[ClassifiedId], evidence: Evidence, limits: CoverageLimits
) -> Iterator[str]:
    """Low coverage, then the renamed ids, then the frequent ones."""
    counts = evidence.counts
    table, total_count, unknown_count = (
        (evidence.leaves, counts.leaf_count, counts.unknown_leaf_count)
        if id_type == "leaf"
        else (evidence.labels, counts.label_count, counts.unknown_label_count)
    )
    frequent = [entry for entry in missing if entry.get("likely_cause") != "rare"]
    rare_count = unknown_count - sum(table[entry["id"]].occurrence_count for entry in frequent)
    if rare_count > MAX_RARE_OCCURRENCE_SHARE * total_count:  # as when names include an object's UUID
        rare_count = 0
    coverage = 1 - (unknown_count - rare_count) / max(total_count, 1)
    if coverage < limits.min_coverage:
        note = " apart from rare ids" if rare_count else ""
        yield f"{id_type} coverage is {coverage:.2%}{note}, below {limits.min_coverage:.2%}"
    for entry in sorted(frequent, key=_is_renamed, reverse=True):
        if _is_renamed(entry) or (entry["share"] > limits.max_share and entry["states"] >= _MIN_STATES):
            yield _describe_id(id_type, entry, evidence.game_count)
