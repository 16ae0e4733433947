"""The baseline server: the same protocol on Flask and waitress, over the PyTorch reference with batching."""

import queue
import sys
import threading
from concurrent.futures import Future

import flask
import msgspec
import numpy as np
import waitress

from netgraph_deploy.protocol.messages import CONTENT_TYPE, decode_request, join_requests
from netgraph_deploy.reference.evaluator import Reference
from netgraph_deploy.release.source import find_source

MAX_BATCH = 64
LIST_KEYS = {"policy_priority": "priority", "policy_target": "target", "policy_binary": "use", "value": "value"}
app, jobs = flask.Flask(__name__), queue.SimpleQueue()


@app.post("/evaluate")
def evaluate_request():
    request = decode_request(flask.request.get_data(), MAX_BATCH)
    batch = join_requests([request])
    jobs.put(([batch.get_range(index, index + 1).arrays for index in range(len(batch))], future := Future()))
    scores = future.result()
    if request.is_binary:
        body = {key: np.hstack([state[key] for state in scores]).astype("<f4").tobytes() for key in LIST_KEYS.values()}
    else:
        body = [{key: np.asarray(state[name]).tolist() for key, name in LIST_KEYS.items()} for state in scores]
    return flask.Response(msgspec.msgpack.encode(body), content_type=CONTENT_TYPE)


def run_batches(reference):
    while True:
        batch = [jobs.get()]
        while sum(len(states) for states, _ in batch) < MAX_BATCH and not jobs.empty():
            batch.append(jobs.get())
        scores = iter(reference.evaluate([state for states, _ in batch for state in states]))
        for states, future in batch:
            future.set_result([next(scores) for _ in states])


if __name__ == "__main__":
    threading.Thread(target=run_batches, args=(Reference(find_source("sample").read()),), daemon=True).start()
    server = waitress.create_server(app, host="127.0.0.1", port=0, threads=32, connection_limit=200)
    print(f"Serving on http://127.0.0.1:{server.effective_port}", file=sys.stderr, flush=True)
    server.run()
