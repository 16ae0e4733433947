"""`netgraph evaluate`."""

import io
import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from netgraph_deploy.cli.options import (
    BAD_INPUT,
    CHECK_FAILED,
    DONE,
    STATES_HELP,
    BackendOption,
    BundleArgument,
    DeviceOption,
    ThreadsOption,
)
from netgraph_deploy.cli.streams import print_message
from netgraph_deploy.errors import InputError


def _write_lines(lines: list[bytes]) -> None:
    sys.stdout.buffer.write(b"".join(line + b"\n" for line in lines))
    sys.stdout.buffer.flush()


def run_evaluate(
    bundle: BundleArgument,
    paths: Annotated[list[str] | None, Argument(help=f"{STATES_HELP} Default: `-`, standard input.")] = None,
    backend: BackendOption = "cpu",
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    ready: Annotated[bool, Option("--ready", help='Write a line with "ready": true once the model is loaded.')] = False,
) -> int:
    """Score states: one JSON line out for each state in."""
    from netgraph_deploy.api.evaluator import Evaluator
    from netgraph_deploy.cli.progress import show_progress
    from netgraph_deploy.cli.responses import create_responses, encode_response, reject_wrong_format
    from netgraph_deploy.coverage.mismatch import MismatchDetector
    from netgraph_deploy.state_files.discovery import find_state_files
    from netgraph_deploy.state_files.reader import read_file_chunks, read_stream_chunks

    if paths and "-" in paths and len(paths) > 1:
        raise InputError("`-` is standard input, which cannot be combined with other paths")
    inputs = [Path(path) for path in paths or () if path != "-"]
    files = find_state_files(inputs) if inputs else []
    # The form of a response follows from the arguments, not from how many files a directory has.
    includes_file = len(inputs) > 1 or any(path.is_dir() for path in inputs)
    is_seekable = all(file.is_file() for file in files) if files else sys.stdin.seekable()
    error_count = 0
    with (
        suppress(BrokenPipeError),  # the reader has exited, and the input may be endless
        Evaluator(bundle, backend, threads, device=device) as net,
        # A bar would mix with responses on the terminal, and slow a pipe's client.
        show_progress(is_enabled=is_seekable and not sys.stdout.isatty()) as report_progress,
    ):
        detector = MismatchDetector(net.info)
        if ready:
            model = {"model": net.info.name, "model_sha256": net.bundle.model.sha256, "precision": net.info.precision}
            _write_lines([json.dumps({"ready": True, **model}).encode()])
        if files:
            chunks = read_file_chunks(files, is_interactive=True)
        else:
            chunks = read_stream_chunks(cast(io.BufferedReader, sys.stdin.buffer), None, is_interactive=True)
        for chunk in reject_wrong_format(chunks):
            detector.add(chunk)
            responses = create_responses(net, chunk, includes_file=includes_file)
            error_count += sum("error" in response for response in responses)
            _write_lines(list(map(encode_response, responses)))
            report_progress("Scoring states", chunk.progress)
    if mismatch := detector.describe_mismatch():
        print_message(f"netgraph evaluate: {mismatch}")
    if error_count:
        print(f"netgraph evaluate: {error_count:,} of the responses are errors", file=sys.stderr)
    return BAD_INPUT if error_count else CHECK_FAILED if mismatch else DONE
