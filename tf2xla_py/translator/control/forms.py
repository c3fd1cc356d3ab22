"""What is known about a value where paths meet: after a conditional, between steps, or in a list.

A form is a value with holes. What all paths agree on stays as it is, and so stays known at compile time. Only
the holes pass through `lax.switch` and `lax.scan`.
"""

from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.jaxprs.padding import fit
from tf2xla_py.registry import Opaque, Value
from tf2xla_py.translator import as_array, dtype_of, is_static
from tf2xla_py.translator.context import CURRENT
from tf2xla_py.translator.values import SMALL, PaddedArray, describe, fits

Form = Any
Hole = jax.ShapeDtypeStruct

_COMPARABLE = 1 << 16


class Unused(np.ndarray):
    """A stand-in that nothing reads. Like None, it takes the form of whatever it meets."""


class Composite(Opaque):
    """A JAX pytree of values, which may hold the same contents in more than one way."""

    dtype = dtypes.VARIANT

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def join(self, other: Self) -> Self:
        """A form that both fit."""
        raise NotImplementedError

    def take(self, form: Self) -> list[Value]:
        """What goes into the holes of `form`."""
        raise NotImplementedError


class Growable(Composite):
    """A composite that a loop may make longer with each step."""

    bound: Any
    """The most elements that it may have."""

    def with_bound(self, bound: Any, spare: Any = 0) -> Self:
        """For a form: the same, for up to `bound` elements, with room for `spare` more."""
        raise NotImplementedError

    def is_longer(self, other: Form) -> bool:
        """Whether the two forms differ only in how many elements they allow."""
        raise NotImplementedError


class UnsizedError(DynamicShapeError):
    """A list grows, and nothing says by how much."""


def join(a: Form, b: Form) -> Form:
    """The form that both fit."""
    a = b if _is_absent(a) else a
    b = a if _is_absent(b) else b
    if same(a, b) and not holes(a):
        return a
    if isinstance(a, Composite) and type(a) is type(b):
        return a.join(b)
    if is_array(a) and is_array(b) and (a.shape, dtype_of(a)) == (b.shape, dtype_of(b)):
        return hole(a)
    are_arrays = all(is_array(x) or isinstance(x, PaddedArray) for x in (a, b))
    if not (are_arrays and CURRENT.get().pads and (a.ndim, a.dtype) == (b.ndim, b.dtype)):
        raise DynamicShapeError(f"it is {describe(a)} on one path, and {describe(b)} on another")
    bound = tuple(map(max, PaddedArray.of(a).array.shape, PaddedArray.of(b).array.shape))
    sizes = [None if m is not None and m == n else Hole((), np.int32) for m, n in zip(a.shape, b.shape)]
    return PaddedArray(Hole(bound, a.dtype), tuple(sizes))


def take(value: Value, form: Form) -> list[Value]:
    """The arrays with which `fill` turns `form` into `value`."""
    wanted = holes(form)
    if _is_absent(value) or not wanted:
        return [zeros(x.shape, x.dtype) for x in wanted]
    if isinstance(form, PaddedArray):
        x, axes = PaddedArray.of(value), [axis for axis, size in enumerate(form.shape) if size is None]
        return [fit(as_array(x.array), form.array.shape), *map(x.size_of, axes)]
    return value.take(form) if isinstance(value, Composite) else [value]


def take_each(values: Iterable[Value], forms: Iterable[Form]) -> list[Value]:
    return [array for value, form in zip(values, forms) for array in take(value, form)]


def fill(form: Form, arrays: Iterable[Value]) -> Value:
    rest = iter(arrays)
    return jax.tree.map(lambda x: next(rest) if isinstance(x, Hole) else x, form)


def form_of(value: Value, keep: int = SMALL) -> Form:
    """A hole for each array, except the static ones of up to `keep` elements. It holds on to no tracer."""

    def punch(x: Value) -> Form:
        return x if not is_array(x) or _is_absent(x) or (is_static(x) and fits(x.shape, keep)) else hole(x)

    form = jax.tree.map(punch, value)
    return join(form, form)


def open_form(value: Value) -> Form:
    """A form that any value of the same type fits."""
    return form_of(value, keep=-1)


def holes(form: Form) -> list[Hole]:
    return [x for x in jax.tree.leaves(form) if isinstance(x, Hole)]


def hole(array: Value) -> Hole:
    return Hole(array.shape, dtype_of(array))


def same(a: Form, b: Form) -> bool:
    """Whether the two are sure to be equal, holes aside."""
    if a is b:
        return True
    tree: object
    (left, tree), (right, other_tree) = jax.tree.flatten(a), jax.tree.flatten(b)
    return tree == other_tree and all(map(_same_leaf, left, right))


def _same_leaf(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b) or (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if is_static(a) and fits(a.shape, _COMPARABLE):
        return a.tolist() == b.tolist() if a.dtype.hasobject else a.tobytes() == b.tobytes()
    return isinstance(a, Hole)


def zeros(shape: tuple[Any, ...], dtype: np.dtype) -> Value:
    """Static, and free, unless the shape is symbolic."""
    if all(isinstance(size, int) for size in shape):
        return np.broadcast_to(
            np.array(b"", object) if dtype == dtypes.STRING else np.zeros((), dtype), shape
        )
    return jnp.zeros(shape, dtype)


def is_array(value: Value) -> bool:
    return not isinstance(value, Opaque) and dtypes.is_numeric(dtype_of(value))


def _is_absent(value: Value) -> bool:
    return value is None or isinstance(value, Unused)
