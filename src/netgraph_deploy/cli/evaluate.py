"""`netgraph evaluate`."""

import io
import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from netgraph_deploy.cli.options import BAD_INPUT, DONE, BackendOption, BundleArgument, DeviceOption, ThreadsOption
from netgraph_deploy.files.paths import require_file


def _write_lines(lines: list[bytes]) -> None:
    sys.stdout.buffer.write(b"".join(line + b"\n" for line in lines))
    sys.stdout.buffer.flush()


def run_evaluate(
    bundle: BundleArgument,
    file: Annotated[str, Argument(help="States, as JSON lines or HDF5. `-` is standard input.")] = "-",
    backend: BackendOption = "cpu",
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    ready: Annotated[bool, Option("--ready", help='Write a line with "ready": true once the model is loaded.')] = False,
) -> int:
    """Score states: one JSON line out for each state in."""
    from netgraph_deploy.api.evaluator import Evaluator
    from netgraph_deploy.cli.progress import show_progress
    from netgraph_deploy.cli.responses import create_responses, encode_response, refuse_wrong_format
    from netgraph_deploy.goldens.state_files.reading import read_stream_chunks

    path, name = (None, "standard input") if file == "-" else (Path(file), file)
    error_count = 0
    with (
        require_file(path).open("rb") if path else nullcontext(sys.stdin.buffer) as stream,
        Evaluator(bundle, backend, threads, device=device) as net,
        # A bar would mix with responses on the terminal, and slow a pipe's client.
        show_progress(is_enabled=stream.seekable() and not sys.stdout.isatty()) as report_progress,
    ):
        if ready:
            model = {"model": net.info.name, "model_sha256": net.bundle.model.sha256, "precision": net.info.precision}
            _write_lines([json.dumps({"ready": True, **model}).encode()])
        chunks = read_stream_chunks(cast(io.BufferedReader, stream), path, is_interactive=True)
        for chunk in refuse_wrong_format(chunks, name):
            responses = create_responses(net, chunk)
            error_count += sum("error" in response for response in responses)
            _write_lines(list(map(encode_response, responses)))
            report_progress("Scoring states", chunk.progress)
    if error_count:
        print(f"netgraph evaluate: {error_count:,} of the responses are errors", file=sys.stderr)
    return BAD_INPUT if error_count else DONE
