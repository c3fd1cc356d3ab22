"""The handles of TF1's tensor arrays and stacks, whose contents are state."""

import itertools
from typing import TypeVar

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.registry import Value
from tf2xla_py.translator import Context, Variable

T = TypeVar("T")


def create(ctx: Context, contents: Value) -> Variable:
    """Each run of a node makes another. No name is the start of another's, which marks what belongs to it."""
    names = (f":{ctx.node.name}#{run}/" for run in itertools.count())
    handle = Variable(next(name for name in names if name not in ctx.state), ctx.node.output_types()[0])
    ctx.write(handle, contents)
    return handle


def look_up(ctx: Context, handle: Variable, kind: type[T], what: str) -> T:
    if not isinstance(contents := ctx.state.get(handle.name), kind):
        raise InvalidArgumentError(f"{handle.name!r} is not the handle of an open {what}")
    return contents
