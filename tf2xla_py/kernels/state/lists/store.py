"""How a list is held.

An element written at an index known at compile time stays a value of its own, so such a list may be ragged,
and on the host costs no compile. For an index known only at run time the elements are packed into arrays.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.jaxprs.sizes import is_symbolic_size
from tf2xla_py.jaxprs.unstable import max_dim, min_dim
from tf2xla_py.kernels.core.variants import Batch
from tf2xla_py.kernels.state.lists.growing import with_entry
from tf2xla_py.registry import Value
from tf2xla_py.registry.schema import Shape
from tf2xla_py.translator import Variable, as_array, dtype_of, is_static, static_ints
from tf2xla_py.translator.control import forms
from tf2xla_py.translator.control.counting import at_most
from tf2xla_py.translator.control.forms import Form, Growable, Hole
from tf2xla_py.translator.control.induction import Size
from tf2xla_py.translator.state import Kind
from tf2xla_py.translator.values import is_symbolic, is_traced

Index = Any
"""A `Size`, or a traced int32."""

INT32 = np.dtype(np.int32)


def is_size(index: Index) -> bool:
    return type(index) is int or is_symbolic_size(index)


def as_index(value: Value) -> Index:
    """A scalar as a `Size` if it is known."""
    if type(value) is int:
        return value
    is_known = is_static(value) or (isinstance(value, jax.Array) and not is_traced(value))
    return value.item() if is_known else value


def as_value(index: Index) -> Value:
    if type(index) is int:
        return np.array(index).astype(INT32)
    return static_ints(index, INT32) if is_size(index) else index


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """The form of the packed elements. What they all share, such as a saved shape, stays static."""

    form: Form = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and forms.same(self.form, other.form)

    def __hash__(self) -> int:
        return 0


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(eq=False)
class TensorList(Growable):
    """Never changed in place. An element that is neither loose nor packed has not been written."""

    element_dtype: np.dtype
    element_shape: Shape
    """As declared."""
    length: Index = 0
    bound: Size = 0
    """The most that `length` can be."""
    max_length: Size = -1
    """What a push may not go past, or -1."""
    loose: Mapping[int, Value] = dataclasses.field(default_factory=dict)
    """These hide the packed ones."""
    layout: Layout = Layout()
    capacity: Size = 0
    columns: tuple[Value, ...] = ()
    """For each hole in the layout, an array of `capacity` rows."""
    is_stack: bool = False
    """Whether pushes and pops may have left rows past the end that are not zeros."""
    written: Value = None
    """Whether each packed row has been written; None if all have, up to the length."""

    def __post_init__(self) -> None:
        self.length = as_index(self.length)
        if is_size(self.length):
            self.bound = self.length

    _FACTS = ("element_dtype", "element_shape", "bound", "max_length", "layout", "capacity", "is_stack")

    def tree_flatten(self) -> tuple[Any, Any]:
        size, traced = (self.length, None) if is_size(self.length) else (None, self.length)
        parts = traced, self.columns, self.written, dict(self.loose)
        return parts, (size, *(getattr(self, name) for name in self._FACTS))

    @classmethod
    def tree_unflatten(cls, facts: Any, parts: Any) -> "TensorList":
        (size, *rest), (traced, columns, written, loose) = facts, parts
        length = traced if size is None else size
        return cls(
            length=length, columns=columns, written=written, loose=loose, **dict(zip(cls._FACTS, rest))
        )

    def but(self, **changes: Any) -> "TensorList":
        changed = object.__new__(TensorList)  # A third of the time that `dataclasses.replace` takes.
        changed.__dict__ = self.__dict__ | changes
        if "length" in changes or "bound" in changes:
            changed.__post_init__()
        return changed

    def of_rows(self, tensor: Value) -> "TensorList":
        """A list like this one, of the tensor's rows."""
        if isinstance(tensor, Batch):
            rows = {index: tensor.row(index) for index in range(tensor.shape[0])}
            return TensorList(
                self.element_dtype, self.element_shape, len(rows), max_length=self.max_length, loose=rows
            )
        count, layout = tensor.shape[0], Layout(Hole(tensor.shape[1:], dtype_of(tensor)))
        return TensorList(
            self.element_dtype,
            self.element_shape,
            count,
            count,
            self.max_length,
            {},
            layout,
            count,
            (tensor,),
        )

    # Elements. The caller has checked the index.

    def get(self, index: Index) -> Value | None:
        """None if the element is sure not to have been written."""
        if type(index) is int and (index in self.loose or at_most(self.capacity, index)):
            return self.loose.get(index)
        if type(index) is int and is_static(self.written) and not self.written[index]:
            return None
        whole = self if type(index) is int and at_most(index + 1, self.capacity) else self.packed()
        rows = [row(column, index) for column in whole.columns]
        return rows[0] if type(whole.layout.form) is Hole else forms.fill(whole.layout.form, rows)

    def set(self, index: Index, element: Value) -> "TensorList":
        if type(index) is int:
            return self.but(loose=with_entry(self.loose, index, element))
        return self.packed(forms.open_form(common_form([self], element)))._write(index, element)

    def push(self, element: Value) -> "TensorList":
        longer = self.but(length=self.length + 1, bound=self.bound + 1, is_stack=True)
        if type(self.length) is int:
            return longer.set(self.length, element)
        roomy = self.packed(common_form([self], element), longer.bound)
        return roomy._write(self.length, element).but(length=longer.length, bound=longer.bound, is_stack=True)

    def pop(self) -> tuple["TensorList", Value | None]:
        last = self.length - 1
        loose = {index: x for index, x in self.loose.items() if type(last) is not int or index < last}
        whole = self if type(last) is int else self.packed()
        shorter = whole.but(
            length=last, bound=max_dim(self.bound - 1, 0), loose=loose if whole is self else {}
        )
        return shorter.but(is_stack=True), whole.get(last)

    def resized(self, length: Size) -> "TensorList":
        """For a list of a known length. New elements are unwritten."""
        if (
            type(length) is type(self.length) is type(self.capacity) is int
            and self.capacity <= self.length <= length
        ):
            return self.but(length=length, is_stack=False)
        whole = self if type(length) is int and type(self.length) is int else self.packed()
        capacity = min_dim(whole.capacity, min_dim(self.length, length))
        return whole.but(
            length=length,
            loose={index: x for index, x in whole.loose.items() if index < length},
            capacity=capacity,
            columns=tuple(first_rows(column, capacity) for column in whole.columns),
            is_stack=False,
            written=None if whole.written is None else first_rows(whole.written, capacity),
        )

    def _write(self, index: Index, element: Value) -> "TensorList":
        rows = [lax.expand_dims(as_array(x), [0]) for x in forms.take(element, self.layout.form)]
        columns = [
            lax.dynamic_update_slice(as_array(column), x, _corner(index, x), allow_negative_indices=False)
            for column, x in zip(self.columns, rows)
        ]
        if (written := self.written) is not None:
            written = lax.dynamic_update_slice(
                as_array(written), np.ones(1, bool), _corner(index, written), allow_negative_indices=False
            )
        return self.but(columns=tuple(columns), written=written)

    def with_rows(self, indices: Value, column: Value) -> "TensorList":
        """For a packed list of arrays: `column` is its own, after a write at these indices."""
        return self.but(
            columns=(column,), written=None if self.written is None else _marked(self.written, indices)
        )

    # What has been written.

    def is_full(self) -> bool:
        """Whether every element is sure to have been written."""
        is_marked = self.written is None or (is_static(self.written) and bool(self.written.all()))
        return is_marked and not self.has_gaps()

    def mask(self, size: Size = 0) -> Value:
        """Whether there is a written element at each index, for at least `size` and all that it may have."""
        size, written = max_dim(size, max_dim(self.capacity, self.bound)), self.written
        if size == len(self.loose):
            return np.ones(size, bool)
        if written is None or self.is_stack:
            is_known = type(self.capacity) is int and type(self.length) is int
            length = self.length if is_known else as_array(as_value(self.length))
            is_inside = (np if is_known else jnp).arange(self.capacity, dtype=INT32) < length
            written = is_inside if written is None else is_inside & written
        if type(size) is int and not is_traced(written):
            written = np.pad(written, (0, size - self.capacity))
        return _marked(_padded(written, size), np.array(list(self.loose), INT32))

    # Packing.

    def has_gaps(self) -> bool:
        """Whether there may be elements that are neither loose nor packed."""
        if type(self.length) is not int or type(self.capacity) is not int:
            return not at_most(self.bound, self.capacity)
        return self.capacity + sum(index >= self.capacity for index in self.loose) < self.length

    def packed(self, form: Form = None, capacity: Size = 0) -> "TensorList":
        """The list with nothing loose, and a row for each element that it may have."""
        if (form := common_form([self]) if form is None else form) is None:
            return self
        capacity = max_dim(capacity, max_dim(self.capacity, self.bound))
        if self.layout == Layout(form):
            columns = list(self.columns)
        elif self.capacity == 0:
            columns = [forms.zeros((0, *x.shape), x.dtype) for x in forms.holes(form)]
        else:
            columns = map_rows(lambda element: forms.take(element, form), self)
        if self.loose:
            indices = sorted(self.loose)
            rows = zip(*(forms.take(self.loose[index], form) for index in indices))
            stacked = [jnp.stack(list(map(as_array, column))) for column in rows]
            if len(indices) == capacity:
                columns = stacked
            else:
                columns = [
                    as_array(_padded(column, capacity)).at[np.array(indices, INT32)].set(x)
                    for column, x in zip(columns, stacked)
                ]
        columns = [_padded(column, capacity) for column in columns]
        written = self.mask(capacity) if self._needs_mask() else None
        return self.but(
            loose={}, layout=Layout(form), capacity=capacity, columns=tuple(columns), written=written
        )

    def _needs_mask(self) -> bool:
        return self.written is not None or self.has_gaps()

    # Forms.

    def join(self, other: "TensorList") -> "TensorList":
        if (self.element_dtype, self.max_length) != (other.element_dtype, other.max_length):
            raise DynamicShapeError("it is one of two lists that differ in their types or their limits")
        layout, bound = Layout(common_form([self, other])), max_dim(self.bound, other.bound)
        capacity = 0 if layout.form is None else max_dim(bound, max_dim(self.capacity, other.capacity))
        needs_mask = layout.form is not None and (self._needs_mask() or other._needs_mask())
        written = Hole((capacity,), bool) if needs_mask else None
        if all(not x.loose and (x.layout, x.capacity) == (layout, capacity) for x in (self, other)):
            columns = list(map(forms.join, self.columns, other.columns))
            if self.written is not None and other.written is not None:
                written = forms.join(self.written, other.written)
        else:
            columns = [Hole((capacity, *x.shape), x.dtype) for x in forms.holes(layout.form)]
        return self.but(
            element_shape=_either_shape(self.element_shape, other.element_shape),
            length=forms.join(as_value(self.length), as_value(other.length)),
            bound=bound,
            loose={},
            layout=layout,
            capacity=capacity,
            columns=tuple(columns),
            is_stack=self.is_stack or other.is_stack,
            written=written,
        )

    def take(self, form: "TensorList") -> list[Value]:
        columns = self.packed(form.layout.form, form.capacity).columns
        written = self.mask(form.capacity) if isinstance(form.written, Hole) else None
        return forms.take_each(
            [as_value(self.length), *columns, written], [as_value(form.length), *form.columns, form.written]
        )

    def with_bound(self, bound: Size, spare: Size = 0) -> "TensorList":
        capacity = 0 if self.layout.form is None else max_dim(self.capacity, bound + spare)
        columns = tuple(Hole((capacity, *x.shape[1:]), x.dtype) for x in self.columns)
        written = None if self.written is None else Hole((capacity,), bool)
        return self.but(bound=bound, capacity=capacity, columns=columns, written=written)

    def is_longer(self, other: Form) -> bool:
        return (
            isinstance(other, TensorList)
            and self.bound != other.bound
            and forms.same(self, other.with_bound(self.bound, self.capacity - self.bound))
        )


def common_form(lists: Sequence[TensorList], *more: Value) -> Form:
    """The form that all their elements fit, and `more` too; None if there are none."""
    loose = [*(element for x in lists for element in x.loose.values()), *more]
    if any(isinstance(x, Variable) and x.kind is Kind.TEMPORARY for x in loose):
        raise DynamicShapeError("a tensor array is kept for each step of a loop")
    try:
        form = functools.reduce(forms.join, [*(x.layout.form for x in lists), *map(forms.form_of, loose)])
    except DynamicShapeError as error:
        raise DynamicShapeError(f"a list's element has no one type: {error}") from None
    return forms.open_form(form) if any(x.has_gaps() for x in lists) else form


def map_rows(function: Callable[..., list[Value]], *lists: TensorList) -> list[Value]:
    """Applies a function of one packed element from each list to all of them."""

    def one(*rows: list[Value]) -> list[jax.Array]:
        return list(map(as_array, function(*(forms.fill(x.layout.form, r) for x, r in zip(lists, rows)))))

    return jax.vmap(one, axis_size=lists[0].capacity)(*(list(map(as_array, x.columns)) for x in lists))


def row(array: Value, index: Index) -> Value:
    if isinstance(array, Batch):
        return array.row(index)
    if type(index) is int:
        return (
            lax.index_in_dim(array, index, keepdims=False)
            if is_traced(array)
            else np.asarray(array)[index, ...]
        )
    sizes = (1, *array.shape[1:])
    found = lax.dynamic_slice(as_array(array), _corner(index, array), sizes, allow_negative_indices=False)
    return lax.squeeze(found, [0])


def first_rows(array: Value, count: Size) -> Value:
    if array.shape[0] == count:
        return array
    return (
        np.asarray(array)[:count] if type(count) is int and not is_traced(array) else as_array(array)[:count]
    )


def _corner(index: Index, array: Value) -> list[Any]:
    return [as_array(as_value(index)), *[np.int32(0)] * (array.ndim - 1)]


def _padded(column: Value, capacity: Size) -> Value:
    count, *shape = column.shape
    if count == capacity:
        return column
    if count == 0:
        return forms.zeros((capacity, *shape), dtype_of(column))
    config = [(0, capacity - count, 0), *[(0, 0, 0)] * len(shape)]
    return lax.pad(as_array(column), np.zeros((), dtype_of(column)), config)


def _marked(mask: Value, indices: Value) -> Value:
    if indices.shape == (0,):
        return mask
    if is_traced(mask) or not is_static(indices) or is_symbolic(indices):
        return as_array(mask).at[as_array(indices)].set(True)
    mask = np.array(mask)
    mask[indices] = True
    return mask


def _either_shape(a: Shape, b: Shape) -> Shape:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b))
