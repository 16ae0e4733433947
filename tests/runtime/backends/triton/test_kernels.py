"""Each kernel against a NumPy or PyTorch oracle, in the interpreter."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch.nn import functional

from netgraph_deploy.runtime.backends.triton.kernels import layout
from netgraph_deploy.runtime.backends.triton.kernels.hash_tables import insert_keys, look_up_row
from netgraph_deploy.runtime.backends.triton.launchers import BatchLauncher
from netgraph_deploy.runtime.backends.triton.profiles import Tile
from netgraph_deploy.runtime.backends.triton.records import Linear
from netgraph_deploy.runtime.backends.triton.tables import build_lookup_table
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.features import NodeType, node_types
from tests.runtime.backends.triton.helpers import TINY, make_random_state, open_interpreted_backend
from tests.support import GAMES, create_release, open_cpu_backend, read_records, write_unchecked_model


@pytest.fixture(scope="module")
def release():
    return create_release("tiny", TINY)


@pytest.fixture(scope="module")
def model(release, tmp_path_factory):
    return write_unchecked_model(tmp_path_factory.mktemp("tiny"), release)


@pytest.fixture(scope="module")
def backend(model):
    return open_interpreted_backend(model)


def create_launcher(backend, **tiles):
    profile = replace(backend._profiles[0], programs_per_multiprocessor=3, **tiles)
    return BatchLauncher(backend._model, backend._buffers, backend._no_cache, profile)


def create_random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def create_layer(output_count, input_count):
    return Linear(create_random(output_count, input_count) / input_count**0.5, create_random(output_count))


@pytest.mark.parametrize("tile", [Tile(16, 16, 16), Tile(32, 16, 64, steps=2), Tile(16, 64, 64)])
@pytest.mark.parametrize("normalize", [False, True])
def test_linear_matches_torch_and_writes_only_existing_rows(backend, tile, normalize):
    source, layer, residual = create_random(40, 37) + 3, create_layer(41, 37), create_random(9, 41)
    index, output = torch.arange(40, dtype=torch.int32) % 9, torch.full((40, 41), torch.nan)
    create_launcher(backend, global_up=tile, global_down=tile).launch_linear(
        torch.tensor([35], dtype=torch.int32), source, layer, output,
        normalize=normalize, activation="gelu", residual=residual, residual_index=index,
    )  # fmt: skip
    x = functional.layer_norm(source, [37]) if normalize else source
    torch.testing.assert_close(output[:35], (residual[index] + functional.gelu(functional.linear(x, *layer)))[:35])
    assert output[35:].isnan().all()


@pytest.mark.parametrize("tile", [None, Tile(16, 16, 0)])
def test_feed_forward_matches_torch(backend, tile):
    x, first, second = create_random(35, 24), create_layer(40, 24), create_layer(24, 40)
    expected = x + functional.linear(functional.linear(functional.layer_norm(x, [24]), *first).relu(), *second)
    count = torch.tensor([35], dtype=torch.int32)
    create_launcher(backend, feed_forward=tile).launch_feed_forward(count, x, first, second, x, "relu")
    torch.testing.assert_close(x, expected)


@pytest.mark.parametrize("queries_only", [False, True])
def test_sequence_attention_matches_torch(backend, queries_only):
    plan, activations, bounds, query_tokens = (
        backend._buffers.plan,
        backend._buffers.activations,
        [0, 1, 1, 41],
        [0, 40, 7],
    )
    records = plan.states.view(-1, layout.STATE_FIELDS.value)
    for field, values in (
        (layout.TOKEN_BEGIN, bounds[:-1]), (layout.TOKEN_END, bounds[1:]),
        (layout.QUERY_BEGIN, [0, 1, 1]), (layout.QUERY_END, [1, 1, 3]),
    ):  # fmt: skip
        records[:3, field.value] = torch.tensor(values)
    qkv, biases = create_random(41, 3, 3, 8), create_random(41)
    plan.row_counts[layout.STATE_COUNT.value], plan.query_tokens[:3] = 3, torch.tensor(query_tokens)
    plan.token_biases[:41], activations.projected[: qkv.numel()] = biases, qkv.flatten()
    create_launcher(backend, global_attention=Tile(16, 16, 0, steps=2)).launch_sequence_attention(
        queries_only=queries_only
    )

    def attend(tokens):
        heads = functional.scaled_dot_product_attention(*qkv[tokens].permute(1, 2, 0, 3), biases[None, tokens], scale=1)
        return heads.transpose(0, 1).flatten(1)

    expected = torch.cat([attend(slice(0, 1)), attend(slice(1, 41))])[query_tokens if queries_only else slice(None)]
    torch.testing.assert_close(activations.attended[: expected.numel()].view_as(expected), expected)


@triton.jit
def look_up_kernel(table, sizes, ids, rows):
    lane = tl.arange(0, 8)
    tl.store(rows + lane, look_up_row(table, sizes, tl.load(ids + lane), 7))


def test_lookup_resolves_collisions_and_extreme_ids():
    rows = {0: 0, 1 << 20: 8, 2 << 20: 9, -1: 10, -(2**31): 11, 2**31 - 1: 12}
    (table, max_probes), ids = build_lookup_table(rows), [*rows, 3 << 20, 5]
    actual, sizes = torch.zeros(8, dtype=torch.int32), torch.tensor([len(table) - 1, max_probes], dtype=torch.int32)
    look_up_kernel[(1,)](torch.tensor(table), sizes, torch.tensor(ids, dtype=torch.int32), actual)
    assert (actual.tolist(), max_probes > 3) == ([*rows.values(), 7, 7], True)


@triton.jit
def insert_kernel(table, keys, slots, inserted):
    lane = tl.arange(0, 8)
    key = tl.load(keys + lane)
    slot, is_new = insert_keys(table, 15, key, key != 0, lane)
    tl.store(slots + lane, slot)
    tl.store(inserted + lane, is_new.to(tl.int32))


def test_each_key_is_inserted_once_despite_collisions():
    keys = torch.tensor([1, 3, 1, 0, 15 << 20 | 1, 15 << 20 | 3, 3, 0])
    table, (slots, inserted) = torch.zeros(16, dtype=torch.int64), torch.zeros(2, 8, dtype=torch.int32)
    insert_kernel[(1,)](table, keys, slots, inserted)
    assert table[slots][keys != 0].tolist() == keys[keys != 0].tolist()
    assert (
        sorted(keys[inserted != 0].tolist()) == sorted(table[table != 0].tolist()) == sorted(set(keys.tolist()) - {0})
    )


def test_the_plan_matches_the_exported_graph_and_lists_messages_in_edge_order(backend, model, release):
    rng = np.random.default_rng(0)
    batch = pack_states([read_records(GAMES)[300]["state"], *(make_random_state(rng) for _ in range(3))])
    actual, expected = backend.run(batch, None), open_cpu_backend(model).run(batch, None)
    assert [x.tolist() for x in actual.coverage] == [x.tolist() for x in expected.coverage]
    assert actual.computed_subtrees == expected.computed_subtrees

    plan, types = backend._buffers.plan, node_types(batch.indices)
    token_count = int(plan.counters[layout.TOKEN_COUNT.value])
    token_types = Counter()
    for node_type, bias in zip(plan.token_types[:token_count].tolist(), plan.token_biases.exp().tolist(), strict=False):
        token_types[node_type] += round(bias)
    assert token_types == Counter(types[types != NodeType.LEAF].tolist()) + Counter({NodeType.LEAF: len(batch)})

    shift = np.repeat(batch.offsets[:-1], np.diff(batch.edge_offsets))
    child, parent = batch.edge_child + shift, batch.edge_parent + shift
    is_sent = ((types != NodeType.LEAF) | (release.leaves.lookup(batch.indices) >= 0))[child]
    rows = plan.rows.view(-1, layout.ROW_FIELDS.value)[: actual.computed_subtrees].tolist()
    labels = (
        plan.messages.view(-1, layout.MESSAGE_FIELDS.value)[:, layout.LABEL_AND_ORIGIN.value]
        >> layout.ORIGIN_BITS.value
    )
    assert (np.diff([types[node] for node, *_ in rows]) >= 0).all()
    for node, _, begin, end in rows:
        assert (
            labels[begin:end].tolist()
            == (release.edges.lookup(batch.edge_label[is_sent & (parent == node)]) + 1).tolist()
        )
    assert not plan.miss_table_keys.any()
