import json

import numpy as np

from netgraph_deploy import gn
from netgraph_deploy.schema.features import get_value_buckets
from netgraph_deploy.schema.vocabulary import Vocabulary
from tests.support import DATA, SAMPLE_DIRECTORY


def test_feature_ids_match_the_java_encoder():
    expected = json.loads((DATA / "feature-ids.json").read_text(encoding="utf-8"))
    assert {name: gn.feature_id(name) for name in expected} == expected


def test_node_types():
    ids = [0, gn.feature_id("CARD"), gn.feature_id("ROOT"), gn.feature_id("LEAF"), 5]
    assert gn.node_types(ids).tolist() == [gn.NodeType.ROOT, gn.NodeType.CARD, *[gn.NodeType.LEAF] * 3]


def test_bucket_counts_the_bounds_at_or_below_the_value():
    assert get_value_buckets([-99, -6, -5, 0, 21, 25, 26, 60, 61, 999]).tolist() == [0, 0, 1, 6, 27, 27, 28, 30, 31, 31]


def test_vocabulary_lookup_returns_rows_in_file_order():
    vocabulary = Vocabulary([30, 10, 20])
    assert vocabulary.lookup(np.array([10, 20, 30, 5, 15, 99])).tolist() == [1, 2, 0, -1, -1, -1]
    assert (len(vocabulary), vocabulary.ids.tolist(), vocabulary.lookup([]).size) == (3, [30, 10, 20], 0)


def test_gn_has_upstreams_constants():
    config = json.loads((SAMPLE_DIRECTORY / "config.json").read_text())
    assert (2147483647, config["value_bounds"]) == (gn.GLOBAL_MAX, gn.VALUE_BOUNDS)
    assert [node_type.name for node_type in gn.PRIORITY_TYPES] == ["ABILITY"]
    assert [node_type.name for node_type in gn.TARGET_TYPES] == ["CARD", "PERMANENT", "STACK_OBJECT", "PLAYER"]
