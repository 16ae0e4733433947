import pytest

from netgraph_deploy import InputError
from netgraph_deploy.schema.architecture import Architecture
from tests.support import ARCHITECTURES, MAGEZERO_CASES, load_case


@pytest.mark.parametrize(
    ("arch", "d_model", "ff"),
    [
        ({}, 512, 1024),
        ({"type": "graph"}, 512, 1024),
        ({"heads": 4, "dropout": 0.1}, 512, 1024),
        ({"n_heads": 4}, 256, 512),
        ({"d_model": 128, "policy_domain": "legal"}, 128, 512),
        ({"value_loss": "mse"}, 256, 512),
    ],
)
def test_missing_keys_have_their_own_upstreams_defaults(arch, d_model, ff):
    assert Architecture.parse(arch) == Architecture(d_model, 4, ff, 2, 1, 2, 256, ("up", "up"), "bucket", "cls", "mse")


def test_default_directions_follow_the_pass_count():
    assert Architecture.parse({"n_passes": 3, "directions": None}).directions == ("up", "up", "up")


@pytest.mark.parametrize("case", [*ARCHITECTURES[:2], *MAGEZERO_CASES])
def test_config_round_trip(case):
    architecture = load_case(case).architecture
    assert Architecture.parse(architecture.to_config()) == architecture


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("owner_context", True),
        *[("flat_zones", value) for value in (True, "players", "entities", "leaves", "context")],
        *[("pointers", value) for value in ("up", "both")],
        *[("local", value) for value in ("parallel", "joint", "flat")],
        ("global_tokens", "all"),
        ("net", "mlp"),
        ("type", "flat"),
        ("gated", True),
        ("value_encoding", "log"),
        ("value_token", "mean"),
        ("value_loss", "huber"),
        ("hide_decider", "false"),
        *[("directions", value) for value in ("down", [], ["up"], ["up", "left"], ["down", "both"], [["up"], "up"])],
        *[("registers", value) for value in (-1, True, 1.5)],
        ("decision_row", -2),
        ("n_passes", 10**9),
        ("d_model", 30),
    ],
    ids=repr,
)
def test_unsupported_settings_are_rejected_by_name(key, value):
    with pytest.raises(InputError, match=rf"arch\.{key} "):
        Architecture.parse({"n_heads": 4, key: value})
