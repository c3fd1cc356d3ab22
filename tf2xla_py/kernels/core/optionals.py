"""Optionals, in which a conditional hands its branches' tensors to its gradient."""

import dataclasses

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import DynamicShapeError, require
from tf2xla_py.registry import Value, register_op
from tf2xla_py.translator import check, dtype_of
from tf2xla_py.translator.control.forms import Composite, join, take, take_each


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Optional(Composite):
    has_value: Value
    values: tuple[Value, ...] = ()
    """What it holds, or would hold."""

    def join(self, other: "Optional") -> "Optional":
        left, right = self.values or other.values, other.values or self.values
        if len(left) != len(right):
            raise DynamicShapeError(f"an optional holds {len(left)} or {len(right)} tensors")
        return Optional(join(self.has_value, other.has_value), tuple(map(join, left, right)))

    def take(self, form: "Optional") -> list[Value]:
        values = self.values or [None] * len(form.values)
        return take(self.has_value, form.has_value) + take_each(values, form.values)


@register_op("OptionalNone")
def optional_none() -> Optional:
    return Optional(np.array(False))


@register_op("OptionalFromValue")
def optional_from_value(components: list[Value]) -> Optional:
    return Optional(np.array(True), tuple(components))


@register_op("OptionalHasValue")
def optional_has_value(optional: Optional) -> Value:
    return optional.has_value


@register_op("OptionalGetValue", ignores=["output_shapes"])
def optional_get_value(optional: Optional, *, output_types: tuple[np.dtype, ...]) -> list[Value]:
    check(bool(optional.values) and optional.has_value, "The given optional does not have a value")
    held = [dtype_of(x) for x in optional.values]
    require(
        len(held) == len(output_types) and all(t in (x, dtypes.UNKNOWN) for t, x in zip(output_types, held)),
        f"the optional holds {list(map(dtypes.name, held))}, not {list(map(dtypes.name, output_types))}",
    )
    return list(optional.values)
