"""Matmuls, convolutions and pooling."""

from collections.abc import Sequence
from typing import Any

from jax import Array

from tf2xla_py.jaxprs.padding.arrays import Padded, fit, fit_axes, identity, spread_out
from tf2xla_py.jaxprs.padding.bounds import Dim
from tf2xla_py.jaxprs.padding.interpreter import Step, rule

Edges = Sequence[tuple[Dim, Dim]]


@rule("dot_general")
def _dot(step: Step, x: Padded, y: Padded, *, dimension_numbers: Any, **_: Any) -> Array:
    (summed_x, summed_y), (batch_x, batch_y) = dimension_numbers
    axes_x, axes_y = (*summed_x, *batch_x), (*summed_y, *batch_y)
    shared = [min(x.array.shape[i], y.array.shape[j]) for i, j in zip(axes_x, axes_y)]
    return step.bind(
        fit_axes(step.mask(x, summed_x), dict(zip(axes_x, shared))),
        fit_axes(step.mask(y, summed_y), dict(zip(axes_y, shared))),
    )


@rule("conv_general_dilated")
def _convolve(step: Step, x: Padded, kernel: Padded, *, padding: Edges, **params: Any) -> Array:
    (batch, features, *spatial), (outputs, inputs, *taps), _ = params["dimension_numbers"]
    groups, batch_groups = params["feature_group_count"], params["batch_group_count"]
    if (groups != 1 and kernel.padded_axes([inputs, outputs])) or (
        batch_groups != 1 and x.padded_axes([batch]) + kernel.padded_axes([outputs])
    ):
        raise step.refusal("in groups whose size varies")
    if str in map(type, (groups, batch_groups, *params["window_strides"])):
        raise step.refusal("with groups or strides that vary")
    lengths = [kernel.array.shape[axis] for axis in taps]
    if kernel.padded_axes(
        taps
    ):  # As in a filter's gradient. A zero tap must not meet an element, which may be inf.
        raise step.refusal("with a window whose size varies")
    windows = _Windows(step, spatial, lengths, params["window_strides"], params["rhs_dilation"])
    counts = [step.padded_out[axis] for axis in params["dimension_numbers"].out_spec[2:]]
    exposed = [features, *_overhung(step, spatial, padding)]
    masked = fit_axes(step.mask(x, exposed), {features: kernel.array.shape[inputs] * groups})
    array, edges, dilation = windows.cover(
        x._replace(array=masked), counts, padding, params["lhs_dilation"], 0
    )
    return step.bind(array, step.mask(kernel, [inputs]), padding=edges, lhs_dilation=dilation)


@rule("reduce_window_max", "reduce_window_min", "reduce_window_sum")
def _pool(step: Step, x: Padded, **params: Any) -> Array:
    fill = identity(step.name.removeprefix("reduce_window_"), x.array.dtype)
    array, changes = _pooled(step, x, fill, step.padded_out, **params)
    return step.bind(array, **changes)


@rule("reduce_window")
def _pool_with(step: Step, *operands: Padded, **params: Any) -> Any:
    firsts = [x.array for x in operands[len(operands) // 2 :]]
    arrays, changes = zip(
        *(_pooled(step, x, first, step.padded_out, **params) for x, first in zip(operands, firsts))
    )
    return step.bind(
        *(fit(x, arrays[0].shape, first) for x, first in zip(arrays, firsts)), *firsts, **changes[0]
    )


@rule("select_and_gather_add")
def _gather_extremes(step: Step, tangents: Padded, x: Padded, *, select_prim: Any, **params: Any) -> Array:
    fill = identity("max" if select_prim.name == "ge" else "min", x.array.dtype)
    array, changes = _pooled(step, x, fill, step.padded_out, **params)
    return step.bind(
        fit(_pooled(step, tangents, 0, step.padded_out, **params)[0], array.shape), array, **changes
    )


@rule("select_and_scatter_add")
def _scatter_to_extremes(step: Step, source: Padded, x: Padded, *, select_prim: Any, **params: Any) -> Array:
    fill = identity("max" if select_prim.name == "ge" else "min", x.array.dtype)
    array, changes = _pooled(step, x, fill, source.array.shape, **params)
    result = step.bind(step.mask(source), array, **{k: v for k, v in changes.items() if k in params})
    starts = [low if isinstance(low, str) else 0 for low, _ in params["padding"]]
    return step.window(result, starts, step.padded_out)


def _pooled(
    step: Step,
    x: Padded,
    fill: Any,
    counts: Sequence[int],
    *,
    window_dimensions: Any,
    padding: Edges,
    **params: Any,
) -> tuple[Array, dict[str, Any]]:
    """The operand and the parameters that give so many windows along each axis."""
    if any(isinstance(size, str) for size in window_dimensions):
        raise step.refusal("with a window whose size varies")
    axes, ones = range(len(x.shape)), (1,) * len(x.shape)
    strides, spread = params["window_strides"], params.get("base_dilation", ones)
    windows = _Windows(step, axes, window_dimensions, strides, params.get("window_dilation", ones))
    array, edges, spread = windows.cover(
        x._replace(array=step.mask(x, _overhung(step, axes, padding), fill)), counts, padding, spread, fill
    )
    return array, {"window_dimensions": window_dimensions, "padding": edges, "base_dilation": spread}


def _overhung(step: Step, axes: Sequence[int], edges: Edges) -> list[int]:
    """The axes past whose end a window may reach. Along the others, only windows of padding read padding."""
    return [axis for axis, (_, high) in zip(axes, edges) if step.bounds.bound(high)]


class _Windows:
    """Windows that slide along some axes."""

    def __init__(
        self,
        step: Step,
        axes: Sequence[int],
        lengths: Sequence[int],
        strides: Sequence[int],
        rates: Sequence[int],
    ) -> None:
        self._step, self._axes, self._strides = step, axes, strides
        self._extents = [(length - 1) * rate + 1 for length, rate in zip(lengths, rates)]

    def cover(
        self, x: Padded, counts: Sequence[int], edges: Edges, dilation: Sequence[int], fill: Any
    ) -> tuple[Array, Edges, Sequence[int]]:
        """An operand, with its static edges and its dilation, for `counts` windows. `x` is masked."""
        step, array = self._step, x.array
        needed = [
            (n - 1) * stride + extent for n, stride, extent in zip(counts, self._strides, self._extents)
        ]
        lows = [low for low, _ in edges]
        # With a stride, "SAME" starts at a place that depends on the size.
        if moving := {axis: i for i, axis in enumerate(self._axes) if isinstance(lows[i], str)}:
            gaps = [dilation[moving[axis]] - 1 if axis in moving else 0 for axis in range(array.ndim)]
            array = spread_out(array, gaps, fill)
            starts = [f"(0 - {lows[moving[axis]]})" if axis in moving else 0 for axis in range(array.ndim)]
            shape = [needed[moving[axis]] if axis in moving else n for axis, n in enumerate(array.shape)]
            array = step.window(array, starts, shape, fill)
            dilation = tuple(1 if isinstance(low, str) else n for low, n in zip(lows, dilation))
        static = []
        for axis, low, rate, length, stride in zip(self._axes, lows, dilation, needed, self._strides):
            before = 0 if isinstance(low, str) else low
            after = length - before - max((array.shape[axis] - 1) * rate + 1, 0)
            static.append((before, 0 if -stride < after < 0 else after))
        return array, tuple(static), dilation
