"""Finds the variables that are a batch norm's mean and variance, which a frozen graph does not mark."""

import enum
import re
from collections.abc import Sequence
from typing import NamedTuple

from tf2xla_py.graph import Function, Node, Tensor, variable_name
from tf2xla_py.passes.library import Library

_NAMED = re.compile(r"(^|[/._])(moving|running)_(mean|var)")
_PASSES_ON = re.compile(r"(Identity|ReadVariableOp|Cast|Reshape|ExpandDims|Squeeze|StopGradient|Reciprocal)$")


class _Kind(enum.Enum):
    OTHER = enum.auto()
    WEIGHT = enum.auto()
    CENTERED = enum.auto()
    """Something minus a weight."""
    DEVIATION = enum.auto()
    """The square root of a weight, perhaps times further weights."""


class _Role(NamedTuple):
    kind: _Kind = _Kind.OTHER
    names: tuple[str, ...] = ()
    """The variables that are statistics if this turns out to be part of a batch norm."""


def batch_norm_statistics(main: Function, library: Library) -> set[str]:
    found: set[str] = set()

    def visit(function: Function, args: Sequence[_Role]) -> list[_Role]:
        # A function's parameters are the last inputs of the node that runs it.
        roles = dict(zip(reversed(list(function.params)), reversed(args)))
        for node in function.nodes.values():
            inputs = [roles.get(tensor, _Role()) for tensor in node.inputs]
            if results := [visit(callee, inputs) for callee in library.callees(node)]:
                outputs = [max(choices, key=lambda role: len(role.names)) for choices in zip(*results)]
            else:
                outputs = inputs if node.op == "IdentityN" else [_role(node, inputs, found)]
            roles.update((Tensor(node.name, port), role) for port, role in enumerate(outputs))
        return [roles.get(tensor, _Role()) for tensor in function.results]

    visit(main, [])
    return found


def _role(node: Node, inputs: Sequence[_Role], found: set[str]) -> _Role:
    """Knows `(x - mean) / sqrt(variance + epsilon) * scale + offset`, also when multiplied out."""
    op, kinds = node.op, [role.kind for role in inputs]
    if op == "Const":
        return _Role(_Kind.WEIGHT)
    if op == "VarHandleOp":
        found.update(filter(_NAMED.search, [variable_name(node)]))
        return _Role(_Kind.WEIGHT, (variable_name(node),))
    if inputs and _PASSES_ON.match(op):
        return inputs[0]
    if "FusedBatchNorm" in op or op == "BatchNormWithGlobalNormalization":
        found.update(name for role in (inputs[3:5] if "Fused" in op else inputs[1:3]) for name in role.names)
    elif op in ("Add", "AddV2", "Maximum") and kinds == [_Kind.WEIGHT] * 2:
        return _Role(_Kind.WEIGHT, inputs[0].names + inputs[1].names)
    elif op in ("Sqrt", "Rsqrt") and kinds == [_Kind.WEIGHT]:
        found.update(inputs[0].names)
        return _Role(_Kind.DEVIATION)
    elif op in ("Sub", "Neg") and kinds[-1:] == [_Kind.WEIGHT]:
        return _Role(_Kind.CENTERED, inputs[-1].names)
    elif op == "Sub" and kinds[-1:] == [_Kind.DEVIATION]:
        found.update(inputs[-1].names)
    elif op in ("Mul", "RealDiv", "Div"):
        by_kind = dict(zip(kinds, inputs))
        if by_kind.keys() == {_Kind.CENTERED, _Kind.DEVIATION}:
            found.update(by_kind[_Kind.CENTERED].names)
        elif by_kind.keys() == {_Kind.CENTERED, _Kind.WEIGHT}:
            return by_kind[_Kind.CENTERED]
        elif by_kind.keys() == {_Kind.DEVIATION, _Kind.WEIGHT}:
            return _Role(_Kind.DEVIATION, by_kind[_Kind.WEIGHT].names)
    return _Role()
