"""Parameters that several commands share, and the exit statuses."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from netgraph_deploy.settings import BackendName

DONE, CHECK_FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

BUNDLE_HELP = "A bundle, or a source, which is exported first."
STATES_HELP = "States: a JSON lines or HDF5 file, or a directory of them."

BundleArgument = Annotated[str, Argument(help=BUNDLE_HELP, show_default=False)]
BackendOption = Annotated[BackendName, Option(help="The backend that runs the model.")]
DeviceOption = Annotated[str | None, Option(help="cuda:N, or cpu for the torch backend.")]
ThreadsOption = Annotated[int | None, Option(metavar="N", help="Threads per call. Default: 1 on the CPU.")]
StatesOption = Annotated[list[Path] | None, Option("--states", metavar="PATH", help=f"{STATES_HELP} Repeatable.")]
JsonOption = Annotated[bool, Option("--json", help="Print the report as JSON.")]
