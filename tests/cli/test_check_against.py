import json
import socket
from contextlib import contextmanager

import numpy as np
import pytest

from netgraph_deploy import InputError, NodeType, check_against, node_types
from netgraph_deploy.schema.batch_parser import PACKED_FIELDS
from netgraph_deploy.schema.limits import PARITY_LIMITS
from tests.goldens.fixed_limits import assert_within_fixed_limits
from tests.protocol.mock_server import create_http_response, read_array, run_mock_server
from tests.server.client import serve_in_subprocess
from tests.support import NETGRAPH, load_case, read_records, write_records


@pytest.fixture
def serve_scores(net):
    """A server in DraftZero's protocol, with NaN at leaves. `change` may edit each request's ScoreBatch."""

    @contextmanager
    def serve_scores(change=lambda _: None):
        def respond(fields):
            scores = net.evaluate_packed({name: read_array(fields[name]).astype(int) for name in PACKED_FIELDS})
            for head in (scores.priority, scores.target):
                head[np.isinf(head)] = np.nan
            change(scores)
            return [
                {
                    "policy_priority": state["priority"].tolist(),
                    "policy_target": state["target"].tolist(),
                    "policy_binary": state["use"].tolist(),
                    "value": state["value"],
                }
                for state in scores.split()
            ]

        with run_mock_server(respond) as server:
            yield server

    return serve_scores


def test_our_server_passes_with_its_bundle_and_fails_with_another(run_command, get_bundle, tmp_path):
    bundle, goldens = get_bundle("entity-odd"), read_records(load_case("entity-odd").goldens)
    (tmp_path / "games").mkdir()
    for name in ("games/a.jsonl", "games/b.jsonl", "c.jsonl"):
        write_records(tmp_path / name, [{"state": golden["state"]} for golden in goldens[:3]])
    with serve_in_subprocess([*NETGRAPH, "serve", "--model", bundle, "--port", 0, "--device", "cpu"]) as process:
        url = f"http://127.0.0.1:{process.port}"
        status, output, _ = run_command("check", bundle, "--against", url, "--json")
        paths = "--states", tmp_path / "games", "--states", tmp_path / "c.jsonl"
        recorded = run_command("check", bundle, "--against", url, *paths)
        other = run_command("check", get_bundle("entity-root-first"), "--against", url, *paths)
    report = json.loads(output)
    assert_within_fixed_limits(report)
    assert (status, report["against"]["protocol"], list(report["modes"])) == (0, "binary", ["single", "batched"])
    assert report["goldens"] + report["against"]["skipped_states"] == len(goldens)
    assert report["limits"].keys() == PARITY_LIMITS["fp32"].keys() - {"value_x"}
    assert (recorded.status, f"Parity passed: fp32 limits, 9 states, against {url}" in recorded.output) == (0, True)
    assert other.status == 1
    assert all(text in other.output for text in ("OVER", "a.jsonl, line ", "--against-precision"))


def test_states_go_unbatched_and_in_batches_without_hashes(small_bundle, serve_scores, goldens):
    with serve_scores() as server:
        report = check_against(small_bundle, server.url)
    assert (report["passed"], report["against"]["protocol"]) == (True, "lists")
    sizes = [len(request["offsets"]) for request in server.requests]
    assert (sum(sizes), sizes[: len(goldens)]) == (2 * len(goldens), [1] * len(goldens))
    assert max(sizes) > 1
    assert not any("node_hash" in request for request in server.requests)


@pytest.mark.parametrize(
    ("name", "measure"), [("priority", "node_scores"), ("target", "node_scores"), ("use", "use"), ("value", "value")]
)
def test_one_wrong_score_in_batches_fails(small_bundle, serve_scores, name, measure):
    def change(scores):
        if len(scores.value) > 1:
            scores[name].flat[np.isfinite(scores[name]).argmax()] += 1e-3

    with serve_scores(change) as server:
        modes = check_against(small_bundle, server.url)["modes"]
    assert (modes["single"]["passed"], modes["batched"]["passed"]) == (True, False)
    assert modes["batched"]["measures"][measure] == pytest.approx(1e-3, rel=0.05)


def test_the_limits_are_those_of_the_lower_precision(run_command, get_bundle, serve_scores):
    def round_scores(scores):
        for name in ("priority", "target", "use", "value"):
            scores[name][:] = scores[name].astype(np.float16)

    with serve_scores(round_scores) as server:
        assert run_command("check", get_bundle("deep"), "--against", server.url).status == 1
        result = run_command("check", get_bundle("deep"), "--against", server.url, "--against-precision", "fp16")
        report = check_against(get_bundle("deep", "int8"), server.url, against_precision="fp16")
    assert (result.status, "Parity passed: fp16 limits" in result.output) == (0, True)
    assert (report["passed"], report["limits"]) == (True, PARITY_LIMITS["int8"])


@pytest.mark.parametrize(
    ("name", "index", "score", "message"),
    [
        ("value", 0, np.nan, "the server's value is nan"),
        ("use", 0, np.inf, "the server's use[0] is inf"),
        ("priority", slice(None), -np.inf, "is -inf, and the bundle's is"),
        ("target", slice(None), 0, "is 0, and the bundle's is -inf"),
    ],
)
def test_a_non_finite_score_fails_at_any_precision(
    run_command, small_bundle, serve_scores, name, index, score, message
):
    def change(scores):
        scores[name][index] = score

    with serve_scores(change) as server:
        status, output, _ = run_command("check", small_bundle, "--against", server.url, "--against-precision", "bf16")
    assert (status, output.count(message), output.count("line 1:")) == (1, 2, 2)


def test_states_without_a_known_leaf_are_skipped(small_bundle, serve_scores, goldens, tmp_path):
    state = goldens[0]["state"]
    is_leaf = node_types(state["indices"]) == NodeType.LEAF
    unknown = state | {"indices": np.where(is_leaf, 12345, state["indices"]).tolist()}
    with serve_scores() as server:
        report = check_against(small_bundle, server.url, str(write_records(tmp_path / "a.jsonl", [unknown, state])))
        with pytest.raises(InputError, match="check the encoder version"):
            check_against(small_bundle, server.url, write_records(tmp_path / "b.jsonl", [unknown]))
    assert (report["passed"], report["goldens"], report["against"]["skipped_states"]) == (True, 1, 1)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (create_http_response(b"KeyError: \x1b[2J", "500 Internal Server Error"), r"status 500: 'KeyError: \x1b[2J'"),
        (create_http_response(b"<html></html>"), "response is malformed"),
        ([], "it has 0 states; the request has 1"),
        (b"", "the connection to"),
    ],
    ids=["status", "html", "count", "closed"],
)
def test_an_invalid_response_is_status_2(run_command, small_bundle, response, message):
    with run_mock_server(lambda _: response) as server:
        status, output, errors = run_command("check", small_bundle, "--against", server.url)
    assert (status, output, message in errors, server.url in errors) == (2, "", True, True)


def test_an_unreachable_server_is_status_2_before_the_model_loads(run_command, tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # bound but not listening
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        status, _, errors = run_command("check", tmp_path, "--against", url)
    assert (status, f"the connection to {url} failed" in errors) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--states", "a.jsonl"], "require --against"),
        (["--against-precision", "bf16"], "require --against"),
        (["--against", "", "--goldens", "a.jsonl"], "--goldens does not apply"),
        (["--against", ""], "is invalid"),
    ],
)
def test_invalid_options_are_status_2(run_command, small_bundle, arguments, message):
    status, _, errors = run_command("check", small_bundle, *arguments)
    assert (status, message in errors) == (2, True)
