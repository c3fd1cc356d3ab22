"""The errors that users can act on. Any other exception is a fault of ours or of a custom kernel."""

import difflib
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """The base of every error that tf2xla_py raises on purpose."""

    node: str | None = None
    """The name of the node at fault, if there is one."""
    outermost: Any = None
    """That node, or the outermost loop or branch around it."""


class ModelFileError(Error):
    """A model's files are missing, damaged or of another format, or its graph is malformed."""


class UnsupportedOpError(Error):
    """The graph is valid, but needs an op, a type or an attribute value that has no kernel."""


class InvalidArgumentError(Error):
    """TensorFlow would refuse these inputs, attributes or values too."""


class DynamicShapeError(UnsupportedOpError):
    """A shape depends on data, so the graph is not one static program."""


class LimitError(Error):
    """The model needs more than `tf2xla_py.limits` allows, or than the device has."""


def require(condition: object, message: str) -> None:
    """Refuses what is known to be invalid at compile time: a shape, an attribute or a static value."""
    if not condition:
        raise InvalidArgumentError(message)


def suggestion(name: str, choices: Iterable[str]) -> str:
    """The end of a message about a misspelled name."""
    nearest = difflib.get_close_matches(name, list(choices), n=1)
    return f" (did you mean {nearest[0]!r}?)" if nearest else ""
