from functools import cache

import pytest

from netgraph_deploy.export.boundary import Boundary
from netgraph_deploy.export.plan.states import StatePlanner
from netgraph_deploy.onnx_builder import INT64, Builder
from netgraph_deploy.runtime.sessions import create_cpu_session
from netgraph_deploy.schema.batch_parser import pack_states
from tests import key_tests


@cache
def get_key_session(variant):
    builder = Builder()
    _, keys = StatePlanner(builder, Boundary(), key_tests.get_release(variant), cache_parts=1).plan_keys(is_batch=False)
    builder.add_output("keys", keys, INT64, None)
    return create_cpu_session(builder.build_model("keys").SerializeToString(), threads=1)


class TestExportedKeys(key_tests.KeyTests):
    @pytest.fixture
    def compute_keys(self):
        return lambda state, variant="up": (
            get_key_session(variant).run(None, pack_states([state]).to_feed())[0].tolist()
        )
