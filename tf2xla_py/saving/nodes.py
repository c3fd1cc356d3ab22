"""The nodes that put saved state in its place."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.graph import TABLE_OPS, Node, Tensor


def constant(name: str, value: np.ndarray, dtype: np.dtype | None = None) -> Node:
    attrs = {"value": value, "dtype": dtypes.as_dtype(value.dtype) if dtype is None else dtype}
    return Node(name, "Const", attrs=attrs)


def types_in(handle: Node) -> tuple[np.dtype, ...]:
    """Those of a variable's value, or of a table's keys and values."""
    return tuple(
        handle.attrs[key] for key in (["key_dtype", "value_dtype"] if handle.op in TABLE_OPS else ["dtype"])
    )


def assignment(name: str, handle: Node, sources: Sequence[Tensor], after: tuple[str, ...] = ()) -> Node:
    """Sets a variable or fills a table."""
    types = types_in(handle)
    attrs: dict[str, Any]
    if handle.op in TABLE_OPS:
        op, attrs = "LookupTableImport" + _version(handle), {"Tin": types[0], "Tout": types[1]}
    elif handle.op == "VarHandleOp":
        op, attrs = "AssignVariableOp", {"dtype": types[0]}
    else:
        op, attrs = "Assign", {"T": types[0], "validate_shape": False}
    return Node(name, op, (Tensor(handle.name), *sources), attrs, after)


def reading(name: str, handle: Node) -> Node:
    """Gives what `assignment` takes."""
    types = types_in(handle)
    if handle.op in TABLE_OPS:
        op, attrs = "LookupTableExport" + _version(handle), {"Tkeys": types[0], "Tvalues": types[1]}
    elif handle.op == "VarHandleOp":
        op, attrs = "ReadVariableOp", {"dtype": types[0]}
    else:
        op, attrs = "Identity", {"T": types[0]}
    return Node(name, op, (Tensor(handle.name),), attrs)


def _version(table: Node) -> str:
    return "V2" * table.op.endswith("V2")
