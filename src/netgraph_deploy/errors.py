"""The package's exceptions. Each also inherits the matching built-in type."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_args


class NetGraphError(Exception):
    """Base class of every error below."""


class StateError(NetGraphError, ValueError):
    """A state or its options are invalid."""


class InputError(NetGraphError, ValueError):
    """A file, source, bundle or setting is invalid."""


class NotFoundError(NetGraphError, FileNotFoundError):
    """A file, source or bundle does not exist."""


class SetupError(NetGraphError, RuntimeError):
    """A library, driver or device is missing or unusable."""


class NonFiniteError(NetGraphError, FloatingPointError):
    """The network produced NaN or infinity."""

    def __init__(self, message: str = "the network produced NaN or infinity for this input") -> None:
        super().__init__(message)


class ParityError(NetGraphError, RuntimeError):
    """A model's outputs are outside the parity limits."""

    def __init__(self, message: str, report: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report or {}


def create_missing_extra_error(purpose: str, package: str, extra: str) -> SetupError:
    """The error for an optional dependency that is not installed."""
    return SetupError(f'{purpose} requires {package}. In the netgraph-deploy clone, run: uv pip install ".[{extra}]"')


@contextmanager
def add_error_context(location: object) -> Iterator[None]:
    """Re-raise a ValueError as an InputError whose message starts with `location`."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{location}: {error}") from None


def require_choice(name: str, value: object, literal_type: object) -> None:
    """Reject a setting whose value is not a member of a Literal type."""
    if value not in get_args(literal_type):
        raise InputError(f"{name} is {value!r}; it must be one of {', '.join(get_args(literal_type))}")
