"""The workload in DraftZero's self-play files: each visit was one call of the network."""

from collections import Counter
from pathlib import Path
from typing import TypedDict

from netgraph_deploy.errors import InputError
from netgraph_deploy.files.json_files import read_json_lines


class GameWorkload(TypedDict):
    games: int
    decisions_per_game: float
    calls_per_game: float


def read_game_workload(path: Path) -> GameWorkload:
    """A line is one player's view of a game."""
    view_counts: Counter[tuple[str, str]] = Counter()
    decision_count, call_count = 0, 0.0
    for location, line in read_json_lines(path):
        try:
            visits = [count for record in line["records"] for count in record["visits"]]
            if not all(0 <= count < 2**31 for count in visits):
                raise TypeError
        except (KeyError, TypeError):
            raise InputError(f"{location}: a self-play game must have `records`, each with `visits` counts") from None
        decision_count, call_count = decision_count + len(line["records"]), call_count + sum(visits)
        view_counts[repr((line.get("pair"), line.get("swap"))), str(line.get("seat"))] += 1
    if not view_counts:
        raise InputError(f"{path} contains no games")
    # A file of several runs repeats a `pair` number, and then repeats its `seat` values too.
    game_counts: Counter[str] = Counter()
    for (game, _), count in view_counts.items():
        game_counts[game] = max(game_counts[game], count)
    total = game_counts.total()
    return GameWorkload(games=total, decisions_per_game=decision_count / total, calls_per_game=call_count / total)
