"""All that nodes change: one dict, which loops and branches carry without knowing what is in it."""

import dataclasses
import enum
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.graph import TABLE_OPS, VARIABLE_OPS, Function, Node, table_name, variable_name
from tf2xla_py.registry import Opaque


class Kind(enum.IntEnum):
    VARIABLE = enum.auto()
    TABLE = enum.auto()
    TEMPORARY = enum.auto()
    """A tensor array, a stack or a temporary variable, which ends with the call."""
    RANDOM = enum.auto()
    STATUS = enum.auto()


class Key(NamedTuple):
    kind: Kind
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind.name.lower()} {self.name!r}"


State = dict[Key, Any]

STATUS = Key(Kind.STATUS)
"""The index in `Context.failures` of the first check that failed, or OK."""
RNG = Key(Kind.RANDOM)
"""The key and the counters of the stateful random ops; see `draws`."""
OK = np.asarray(np.iinfo(np.int32).max, np.int32)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Variable(Opaque):
    """The handle of `Context.state[key]`.

    A TF1 reference has the dtype of its value, and reads as that value in any op that wants an array.
    """

    name: str
    dtype: np.dtype = dtypes.RESOURCE
    kind: Kind = Kind.VARIABLE

    @functools.cached_property
    def key(self) -> Key:
        return Key(self.kind, self.name)


def key_of(node: Node) -> Key | None:
    """The variable or table that a node opens, if any."""
    if node.op in VARIABLE_OPS:
        return Key(Kind.VARIABLE, variable_name(node))
    return Key(Kind.TABLE, table_name(node)) if node.op in TABLE_OPS else None


def opened_by(functions: Iterable[Function]) -> list[Key]:
    """The variables, then the tables, that the functions' nodes name."""
    keys = (key for function in functions for node in function.nodes.values() if (key := key_of(node)))
    return sorted(dict.fromkeys(keys), key=lambda key: key.kind)


def reachable(state: State, values: Sequence[Any], keys: Iterable[Key] = ()) -> State:
    """The entries of these `keys` and of the handles in `values`, and those that their handles lead to.

    A temporary also owns those whose names start with its own, such as the gradient of a tensor array.
    """
    found: State = {}
    temporaries: list[Key] = []
    pending = [*keys, *_handles(values)]
    while pending:
        if (key := pending.pop()) in state and key not in found:
            found[key] = state[key]
            if key.kind is Kind.TEMPORARY:
                temporaries = temporaries or [x for x in state if x.kind is Kind.TEMPORARY]
                pending += [*_handles([state[key]]), *(x for x in temporaries if x.name.startswith(key.name))]
    return found


def _handles(values: Sequence[Any]) -> list[Key]:
    if others := [x for x in values if isinstance(x, Opaque) and not isinstance(x, Variable)]:
        values = [*values, *jax.tree.leaves(others, is_leaf=lambda x: isinstance(x, Variable))]
    return [x.key for x in values if isinstance(x, Variable)]
