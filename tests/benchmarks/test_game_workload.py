import pytest

from netgraph_deploy import InputError
from netgraph_deploy.benchmarks.game_workload import read_game_workload
from tests.support import GAMES, write_records


def create_view(pair, player, *visits):
    return {"pair": pair, "swap": False, "seat": player, "records": [{"visits": list(counts)} for counts in visits]}


@pytest.mark.parametrize("copy_count", [1, 2])
def test_calls_per_game_sum_both_players_visits(tmp_path, copy_count):
    views = [create_view(0, "A", (60, 40), (100,)), create_view(0, "B", (300,)), create_view(1, "A", (1, 99))]
    workload = read_game_workload(write_records(tmp_path / "games.jsonl.gz", views * copy_count))
    assert workload == {"games": 2 * copy_count, "decisions_per_game": 2, "calls_per_game": 300}


def test_states_are_rejected_as_games():
    with pytest.raises(InputError, match="line 1: a self-play game must have `records`"):
        read_game_workload(GAMES)
