"""The interpreter is slow, so these run on few states. tests/gpu runs them at full size."""

import pytest

from tests import key_tests
from tests.runtime.backends.triton.helpers import open_interpreted_backend


class TestInterpretedKeys(key_tests.KeyTests):
    subtree_count, example_count, chain_lengths = 300, 4, (2, 14)

    @pytest.fixture
    def compute_keys(self, tmp_path, monkeypatch):
        return key_tests.create_triton_key_function(open_interpreted_backend, tmp_path, monkeypatch)
