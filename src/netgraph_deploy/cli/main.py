"""Runs a command, and turns its errors into a message and an exit status.

A command's module declares its parameters, and imports NumPy and the rest only when the command runs.
"""

import io
import logging
import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Annotated

import typer

from netgraph_deploy.cli.options import BAD_INPUT, CHECK_FAILED, INTERRUPTED
from netgraph_deploy.cli.signals import TerminationInterrupt, interrupt_on_termination
from netgraph_deploy.cli.streams import guard_standard_streams, print_message
from netgraph_deploy.errors import NetGraphError, ParityError
from netgraph_deploy.reporting.control_characters import escape_lines
from netgraph_deploy.settings import LOGGER_NAME

COMMANDS = ("export", "check", "info", "evaluate", "coverage", "compare", "bench", "serve")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"netgraph {version('netgraph-deploy')}")
        raise typer.Exit


def create_app() -> typer.Typer:
    app = typer.Typer(
        help="Export DraftZero's and MageZero's graph network, prove its parity, and run it fast.",
        epilog="Exit status: 0 done, 1 a check failed, 2 bad input or set-up.",
        add_completion=False,
        rich_markup_mode=None,  # importing rich would double the time of --help
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )

    @app.callback()
    def parse_global_options(
        _version: Annotated[
            bool, typer.Option("--version", callback=_print_version, help="Print the version.")
        ] = False,
    ) -> None:
        pass

    for name in COMMANDS:
        app.command(name)(resolve_name(f"{__package__}.{name}:run_{name}"))
    return app


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_lines(super().format(record))


def _invoke_command(arguments: list[str]) -> int:
    command = typer.main.get_command(create_app())
    try:
        # Not command.main, which exits with status 1 on a broken pipe or an interrupt.
        with command.make_context("netgraph", arguments.copy()) as context:
            return int(command.invoke(context))
    except typer.Exit as error:
        return error.exit_code


def _run_command(arguments: list[str]) -> int:
    try:
        with interrupt_on_termination():
            status = _invoke_command(arguments)
            sys.stdout.flush()
    except typer.TyperException as error:
        error.show(usage := io.StringIO())  # type: ignore[attr-defined]  # usage errors have it; their class is private
        print_message(usage.getvalue().rstrip("\n"))
        return BAD_INPUT
    except ParityError as error:
        print_message(error)
        return CHECK_FAILED
    except (NetGraphError, OSError, MemoryError) as error:
        print_message(f"netgraph {arguments[0]}: {str(error) or 'out of memory'}")
        return BAD_INPUT
    except TerminationInterrupt as interrupt:
        return interrupt.exit_status
    except KeyboardInterrupt:
        return INTERRUPTED
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """The `netgraph` command."""
    with guard_standard_streams():
        logger, handler = logging.getLogger(LOGGER_NAME), logging.StreamHandler()
        handler.setFormatter(_EscapingFormatter())
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            return _run_command(list(sys.argv[1:] if argv is None else argv))
        finally:
            logger.removeHandler(handler)
