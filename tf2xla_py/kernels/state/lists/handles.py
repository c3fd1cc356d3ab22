"""The handles of TF1's tensor arrays and stacks, whose contents are state."""

import itertools
from typing import TypeVar

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.registry import Value
from tf2xla_py.translator import Context, Variable
from tf2xla_py.translator.state import Kind

T = TypeVar("T")


def create(ctx: Context, contents: Value) -> Variable:
    """Each run of a node makes another. No name is the start of another's, which marks what belongs to it."""
    dtype = ctx.node.output_types()[0]
    handles = (Variable(f"{ctx.node.name}#{run}/", dtype, Kind.TEMPORARY) for run in itertools.count())
    handle = next(handle for handle in handles if handle.key not in ctx.state)
    ctx.write(handle, contents)
    return handle


def look_up(ctx: Context, handle: Variable, kind: type[T], what: str) -> T:
    if not isinstance(contents := ctx.state.get(handle.key), kind):
        raise InvalidArgumentError(f"{handle.name!r} is not the handle of an open {what}")
    return contents
