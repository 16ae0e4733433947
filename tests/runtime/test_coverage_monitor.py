import logging

import pytest

from netgraph_deploy import Evaluator, feature_id
from netgraph_deploy.runtime import coverage_monitor
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.coverage import BatchCoverage
from netgraph_deploy.schema.features import PLAYER_NAME_IDS
from tests.support import ENTITY_GOLDENS, GAMES, ODD_STATES, load_case, read_records

STATES = [record["state"] for record in read_records(GAMES)[200:245]]


@pytest.mark.parametrize(
    ("case", "renamed", "has_drifted"),
    [
        ("deep", None, False),
        ("deep", "LifeTotal", True),
        ("deep", "PlayerA", True),
        ("down-players", None, False),
        ("down-players", "LifeTotal", True),
    ],
)
def test_drift_is_counted_and_logged_once(get_bundle, caplog, monkeypatch, case, renamed, has_drifted):
    """The vocabulary of down-players omits the player names, which every state contains."""
    monkeypatch.setattr(coverage_monitor, "DRIFT_CHECK_INTERVAL", 20)
    net, renamed_id = Evaluator(get_bundle(case)), feature_id(renamed) if renamed else None
    assert net.info.omitted_leaf_ids == (PLAYER_NAME_IDS if case == "down-players" else ())
    assert all(set(PLAYER_NAME_IDS) <= set(state["indices"]) for state in STATES)
    caplog.clear()
    for state in STATES:
        net.value(state | {"indices": [7 if item == renamed_id else item for item in state["indices"]]})
    assert len([record for record in caplog.records if record.levelno == logging.WARNING]) == has_drifted
    frequent = [missing for missing in net.coverage()["missing_leaves"] if missing["share"] > 0.5]
    assert frequent == [{"id": 7, "states": len(STATES), "share": 1.0}] * has_drifted


@pytest.mark.parametrize(
    ("case", "path", "other_encoder"),
    [
        ("deep", ENTITY_GOLDENS, "entity"),
        ("entity-odd", GAMES, "tree"),
        ("deep", GAMES, None),
        ("entity-odd", ENTITY_GOLDENS, None),
    ],
)
def test_the_other_encoder_is_logged_once_at_the_first_state(
    get_bundle, caplog, monkeypatch, case, path, other_encoder
):
    monkeypatch.setattr(coverage_monitor, "DRIFT_CHECK_INTERVAL", 12 if other_encoder else 5000)
    net = Evaluator(get_bundle(case))
    caplog.clear()
    for record in read_records(path)[:15]:
        net.value(record["state"])
        assert [f"states of the {other_encoder} encoder" in text for text in caplog.messages] == [True] * bool(
            other_encoder
        )


@pytest.mark.parametrize("case", ["deep", "entity-odd"])
def test_artificial_states_are_not_attributed_to_the_other_encoder(get_bundle, case):
    """The entity case's goldens include one real tree state, which has 11 zones or more."""
    info = Evaluator(get_bundle(case)).info
    family = info.architecture.get_family()
    for record in read_records(ODD_STATES if case == "deep" else load_case(case).goldens):
        batch = pack_states([record["state"]])
        coverage = BatchCoverage.look_up(batch, info.leaves, info.edges, family)
        is_foreign = case != "deep" and record["state"]["indices"].count(feature_id("ZONE")) >= 11
        assert (coverage.find_encoder_mismatch(batch, family, 1) is not None) == is_foreign
