"""Reading and writing slices. Where a slice starts may be data; its size may not."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import InconclusiveDimensionOperation, max_dim, min_dim
from tf2xla_py.kernels.array.shapes import checked_stretch
from tf2xla_py.kernels.helpers.arguments import as_indices, may_ascend, require_rank, valid_shape, vector
from tf2xla_py.registry import MaybeStatic, Static, register_op
from tf2xla_py.translator import check, is_static, known_entry
from tf2xla_py.translator.control.counting import at_most
from tf2xla_py.translator.control.subscripts import Subscript


@register_op("Slice")
def slice_(input: Array, begin: MaybeStatic, size: Static) -> Array:
    sizes = vector(size, "size")
    require(
        begin.shape == size.shape == (input.ndim,),
        f"begin and size must hold {input.ndim} entries, got shapes {begin.shape} and {size.shape}",
    )
    spans = []
    for axis, (n, length) in enumerate(zip(input.shape, sizes)):
        if length == -1:
            length = n - known_entry(begin, axis, "begin")
        require(may_ascend(0, length), f"size {sizes} does not fit in axis {axis}")
        spans.append(Span(_start(begin, axis, length, n, from_end=False), length))
    return Window(spans, tuple(span.length for span in spans)).read(input)


def _ends_of_ranges(masks: Mapping[str, int]) -> dict[str, int]:
    others = masks["shrink_axis_mask"] | masks["new_axis_mask"] | masks["ellipsis_mask"]
    return {end: ~(others | masks[f"{end}_mask"]) for end in ("begin", "end")}


@register_op("StridedSlice", sized_by=_ends_of_ranges)
def strided_slice(input: Array, begin: MaybeStatic, end: MaybeStatic, strides: Static, **masks: int) -> Array:
    return strided_window(input.shape, begin, end, strides, **masks).read(input)


@register_op("StridedSliceGrad")
def strided_slice_grad(
    shape: Static, begin: MaybeStatic, end: MaybeStatic, strides: Static, dy: Array, **masks: int
) -> Array:
    sizes = valid_shape(vector(shape, "shape"), "shape")
    window = strided_window(sizes, begin, end, strides, **masks)
    require(dy.shape == window.shape, f"dy must have the slice's shape {window.shape}, got {dy.shape}")
    return window.write(lax.full(sizes, 0, dy.dtype), dy)


@register_op("TensorStridedSliceUpdate")
def strided_slice_update(
    input: Array, begin: MaybeStatic, end: MaybeStatic, strides: Static, value: Array, **masks: int
) -> Array:
    window = strided_window(input.shape, begin, end, strides, **masks)
    if 0 in window.shape:
        return input
    while value.ndim > len(window.shape) and value.shape[0] == 1:
        value = lax.squeeze(value, [0])
    return window.write(input, checked_stretch(value, window.shape))


class Span(NamedTuple):
    """Every `step`th of the `length` elements from `start`, along an axis that may be reversed first."""

    start: Any
    length: Any
    step: int = 1
    is_reversed: bool = False

    @property
    def size(self) -> Any:
        return (self.length + self.step - 1) // self.step

    def surely_fits(self, n: Any) -> bool:
        return isinstance(self.start, int) and at_most(self.start + self.length, n)


@dataclasses.dataclass
class Window:
    spans: list[Span]
    """One for each axis of the array."""
    shape: tuple[Any, ...]
    """The slice's, with axes added and dropped."""

    def read(self, x: Array) -> Array:
        if 0 in (*self.shape, *x.shape):
            return lax.full(self.shape, 0, x.dtype)
        x = self._flip(x)
        starts, lengths = [span.start for span in self.spans], [span.length for span in self.spans]
        if not all(map(Span.surely_fits, self.spans, x.shape)):
            x, starts = _dynamic_slice(x, starts, lengths), [0] * x.ndim
        limits = [start + length for start, length in zip(starts, lengths)]
        steps = [span.step for span in self.spans] if self._is_strided else None
        return lax.reshape(lax.slice(x, starts, limits, steps), self.shape)

    def write(self, x: Array, value: Array) -> Array:
        if 0 in (*self.shape, *x.shape):
            return x
        x = self._flip(x)
        starts, lengths = [span.start for span in self.spans], [span.length for span in self.spans]
        value = lax.reshape(value, [span.size for span in self.spans])
        if self._is_strided:
            gaps = [(0, s.length - 1 - (s.size - 1) * s.step, s.step - 1) for s in self.spans]
            is_new = lax.pad(lax.full(value.shape, True), False, gaps)
            spread = lax.pad(value, np.zeros((), x.dtype), gaps)
            value = lax.select(is_new, spread, _dynamic_slice(x, starts, lengths))
        return self._flip(lax.dynamic_update_slice(x, value, _one_type(starts), allow_negative_indices=False))

    @property
    def _is_strided(self) -> bool:
        return any(span.step > 1 for span in self.spans)

    def _flip(self, x: Array) -> Array:
        axes = [axis for axis, span in enumerate(self.spans) if span.is_reversed]
        return lax.rev(x, axes) if axes else x


def _dynamic_slice(x: Array, starts: list[Any], lengths: list[Any]) -> Array:
    """JAX wants proof that the lengths fit. Where they do not, the check on the start fails at run time."""
    missing = [0 if at_most(length, n) else max_dim(length, n) - n for length, n in zip(lengths, x.shape)]
    if any(n != 0 for n in missing):
        x = lax.pad(x, np.zeros((), x.dtype), [(0, n, 0) for n in missing])
    return lax.dynamic_slice(x, _one_type(starts), lengths, allow_negative_indices=False)


def _one_type(starts: list[Any]) -> list[Any]:
    dtype = jnp.result_type(np.int32, *(start for start in starts if isinstance(start, Array)))
    return [dtype.type(start) if isinstance(start, int) else jnp.asarray(start, dtype) for start in starts]


def strided_window(
    shape: tuple[Any, ...],
    begin: MaybeStatic,
    end: MaybeStatic,
    strides: np.ndarray,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Window:
    """Decodes a Python subscript. Bit i of a mask says what its ith item is, or which end of it is open."""
    steps = vector(strides, "strides")
    require_rank(1, begin=begin, end=end)
    require(len(begin) == len(end) == len(steps), "begin, end and strides must have one length")
    require(ellipsis_mask.bit_count() <= 1, f"only one ellipsis is allowed, got the mask {ellipsis_mask:#b}")
    used = sum(not (ellipsis_mask | new_axis_mask) >> i & 1 for i in range(len(steps)))
    require(used <= len(shape), f"{used} axes are sliced, but the shape is {shape}")
    spans: list[Span] = []
    result: list[Any] = []

    def keep_whole(count: int) -> None:
        sizes = shape[len(spans) :][:count]
        spans.extend(Span(0, n) for n in sizes)
        result.extend(sizes)

    for i, step in enumerate(steps):
        if ellipsis_mask >> i & 1:
            keep_whole(len(shape) - used)
        elif new_axis_mask >> i & 1:
            result.append(1)
        elif shrink_axis_mask >> i & 1:
            require(step > 0, f"the stride of a single index must be positive, got {steps}")
            spans.append(Span(_start(begin, i, 1, shape[len(spans)], from_end=True), 1))
        else:
            require(step != 0, f"strides must not be 0, got {steps}")
            first, last = None if begin_mask >> i & 1 else begin, None if end_mask >> i & 1 else end
            n = shape[len(spans)]
            spans.append(_sliding_span(first, last, i, step, n) or _fixed_span(first, last, i, step, n))
            result.append(spans[-1].size)
    keep_whole(len(shape))
    return Window(spans, tuple(result))


def _sliding_span(
    begin: MaybeStatic | None, end: MaybeStatic | None, i: int, step: int, n: Any
) -> Span | None:
    """`begin[i]:end[i]:step`, if both ends move with a loop and never leave the axis."""
    if begin is None or end is None or step < 0:
        return None
    first, last = Subscript.of(begin, i), Subscript.of(end, i)
    if (
        first
        and last
        and first.factors == last.factors
        and first.stays_within(0, n)
        and last.stays_within(0, n)
    ):
        return Span(first.value, max_dim(last.constant - first.constant, 0), step)
    return None


def _fixed_span(begin: MaybeStatic | None, end: MaybeStatic | None, i: int, step: int, n: Any) -> Span:
    """Python's `begin[i]:end[i]:step` on an axis of size `n`."""

    def position(index: Any) -> Any:
        index = index if step > 0 else -1 - index  # The same element, once the axis is reversed.
        return min_dim(index, n) if index >= 0 else max_dim(index + n, 0)

    start = 0 if begin is None else position(known_entry(begin, i, "begin"))
    stop = n if end is None else position(known_entry(end, i, "end"))
    return Span(start, max_dim(stop - start, 0), abs(step), is_reversed=step < 0)


def _start(begin: MaybeStatic, i: int, length: Any, n: Any, from_end: bool) -> Any:
    """`begin[i]`, checked to leave room for `length` of an axis's `n` elements."""
    room = f"begin[{i}] must be in [{-n if from_end else 0}, {n - length}]"
    room += f" to take {length} of {n} elements"
    if is_static(begin):
        with contextlib.suppress(InconclusiveDimensionOperation):
            given = begin.item(i)
            start = given + n if from_end and given < 0 else given
            require(0 <= start <= n - length, f"{room}, got {given}")
            return start
    elif (subscript := Subscript.of(begin, i)) and subscript.stays_within(0, n - length):
        return subscript.value
    start = lax.index_in_dim(as_indices(begin), i, keepdims=False)
    if from_end:
        start = lax.select(start < 0, start + jnp.asarray(n, start.dtype), start)
    check((start >= 0) & (start <= n - length), room)
    return start
