"""Any `conv_general_dilated` as loop nests: forward, transposed, and a filter's gradient."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.backends.cpu import matmul
from tf2xla_py.backends.cpu.codegen import call
from tf2xla_py.backends.cpu.codegen.nest import Axis, Bound, Nest, merged, steps
from tf2xla_py.jaxprs.unstable import JaxprEqn

_FEW_CHANNELS = 32
"""With fewer, a tap is too short a loop."""


class Slide(NamedTuple):
    """How a window moves along one spatial axis."""

    inputs: int
    taps: int
    outputs: int
    stride: int
    low: int
    """The padding before the input."""
    dilation: int
    spread: int = 1
    """The input's dilation."""

    @property
    def high(self) -> int:
        """The padding after the input that the last window reaches."""
        last = (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation
        return last - self.low - (self.inputs - 1) * self.spread

    @property
    def is_padded(self) -> bool:
        return self.low > 0 or self.high > 0 or self.spread > 1

    def swapped(self) -> "Slide":
        """In a filter's gradient, taps and outputs trade places."""
        return self._replace(taps=self.outputs, outputs=self.taps, stride=self.dilation, dilation=self.stride)


def convolve(eqn: JaxprEqn, lhs: Array, rhs: Array) -> Array:
    """Moves the channels last, and tells a filter gradient, which sums over the batch, from the rest."""
    params, shape = eqn.params, getattr(eqn.outvars[0].aval, "shape", ())
    (n, c, *space), (o, i, *taps), (out_n, out_c, *out_space) = params["dimension_numbers"]
    sizes = [lhs.shape[a] for a in space], [rhs.shape[a] for a in taps], [shape[a] for a in out_space]
    lows, dilations = [low for low, _ in params["padding"]], (params["rhs_dilation"], params["lhs_dilation"])
    slides = list(map(Slide, *sizes, params["window_strides"], lows, *dilations))
    if params["batch_group_count"] > 1 or (c == i == 0 and params["feature_group_count"] == 1):
        x, dy = lhs.transpose(c, *space, n), rhs.transpose(i, *taps, o)
        dw = _filter_gradient(x, dy, [slide.swapped() for slide in slides], params["batch_group_count"])
        return dw.reshape(*sizes[2], -1, dy.shape[-1]).transpose(np.argsort([*out_space, out_n, out_c]))
    x, w = lhs.transpose(n, *space, c), rhs.transpose(*taps, i, o)
    y = _forward(x, w, slides, params["feature_group_count"])
    return y.transpose(np.argsort([out_n, *out_space, out_c]))


def _forward(x: Array, w: Array, slides: Sequence[Slide], groups: int) -> Array:
    *_, inputs, outputs = w.shape
    shape = (len(x), *(slide.outputs for slide in slides), outputs)
    slides = _without_units(slides)
    if groups > 1 and inputs == 1 and outputs < 8 * groups:
        x = jnp.repeat(x, outputs // groups, -1) if outputs > groups else x
        return call.run(sliding(len(x), slides, outputs, outputs), x, w.reshape(1, -1, 1, outputs), shape)
    run, batch = Axis(inputs, x=1, w=1), (Axis(), Axis(groups, x=inputs, y=outputs // groups))
    nests = sliding(len(x), slides, inputs * groups, outputs, inputs)
    nests = [part for nest in nests for part in _with_long_loops(nest._replace(run=run, batch=batch))]
    return call.run(nests, x, w.reshape(1, -1, groups, outputs // groups), shape, is_dense=True)


def sliding(images: int, slides: Sequence[Slide], channels: int, outputs: int, run: int = 1) -> list[Nest]:
    """A nest for each phase of the output, which meets only some taps. So inserted zeros are never read."""
    inputs, taps, results, *_ = zip(*slides)
    x, w, y = steps([images, *inputs], channels), steps(taps, run), steps([images, *results], outputs)
    nests = []
    for phase in itertools.product(*map(_phases, slides, x[1:], w, y[1:])):
        rows, tap_axes, bounds, starts = zip(*phase)
        start = Axis(1, *map(sum, list(zip(*starts))[1:]))
        nests.append(Nest((Axis(images, x[0], y=y[0]), *rows), tap_axes, bounds=bounds, start=start))
    return nests


def _phases(slide: Slide, x: int, w: int, y: int) -> Iterator[tuple[Axis, Axis, Bound, Axis]]:
    """Each one's rows, taps, bound and start, given the axis's steps in the three arrays."""
    inputs, taps, outputs, stride, low, dilation, spread = slide
    period, tap_period = spread // math.gcd(stride, spread), spread // math.gcd(dilation, spread)
    row_step, tap_step = period * stride // spread, tap_period * dilation // spread
    for phase in range(min(period, outputs)):
        met = [tap for tap in range(taps) if (phase * stride + tap * dilation - low) % spread == 0]
        tap = met[0] if met else 0
        start = (phase * stride + tap * dilation - low) // spread
        yield (
            Axis(len(range(phase, outputs, period)), row_step * x, y=period * y),
            Axis(len(met), tap_step * x, tap_period * w),
            Bound(inputs, start, row_step, tap_step),
            Axis(1, start * x, tap * w, phase * y),
        )


def _with_long_loops(nest: Nest) -> list[Nest]:
    """Joins the axes that meet no padding. Between the left and right margins, a row of taps is one run."""
    inside = list(map(_clear_of_padding, nest.rows[1:], nest.taps, nest.bounds))
    is_clear = all(len(rows) == axis.size for rows, axis in zip(inside, nest.rows[1:]))
    whole = nest._replace(rows=merged(nest.rows), bounds=()) if is_clear else nest
    middle, width, taps, run = inside[-1], nest.rows[-1].size, nest.taps[-1], nest.run
    if taps.size < 2 or not taps.x == taps.w == run.size:
        return [whole]
    long_run = run._replace(size=taps.size * run.size)
    joined = functools.partial(Nest._replace, taps=(*nest.taps[:-1], Axis()), run=long_run)
    if len(middle) == width:
        return [joined(whole)]
    if run.size >= _FEW_CHANNELS or len(middle) < max(width // 2, 1):
        return [whole]
    margins = filter(None, [range(middle.start), range(middle.stop, width)])
    last = len(nest.rows) - 1
    return [joined(nest.cropped(last, middle)), *(nest.cropped(last, margin) for margin in margins)]


def _clear_of_padding(rows: Axis, taps: Axis, bound: Bound) -> range:
    room = bound.size - bound.start - (taps.size - 1) * bound.tap_step
    return range(max(-(bound.start // bound.row_step), 0), min(-(-room // bound.row_step), rows.size))


def _filter_gradient(x: Array, dy: Array, slides: Sequence[Slide], groups: int) -> Array:
    """The rows are the filter's taps, and the sum runs over the pixels of `dy`."""
    images, channels, outputs, slides = len(x), x.shape[-1], dy.shape[-1], _without_units(slides)
    is_depthwise = 1 < groups == channels == outputs
    if any(slide.spread > 1 if is_depthwise else slide.is_padded for slide in slides):
        x, slides = _padded(x, slides)
    (nest,) = sliding(images, slides, channels, 1, run=(inputs := channels // groups) * outputs)
    rows = tuple(Axis(axis.size, axis.x, y=axis.w) for axis in nest.taps)
    pixels = tuple(Axis(axis.size, axis.x, w=axis.y) for axis in nest.rows)
    shape = math.prod(slide.taps for slide in slides) * inputs, outputs
    if is_depthwise:
        bounds = tuple(Bound(size, start, tap, row) for size, start, row, tap in nest.bounds)
        nest = Nest(rows, pixels, bounds=bounds, start=nest.start)
        return matmul.in_pieces(nest, x, dy.reshape(1, -1, 1, outputs), shape, is_dense=False)
    *taps, run = merged(pixels) or [Axis(w=1)]
    batch = Axis(), Axis(groups, x=inputs, y=outputs // groups)
    nest = Nest(merged([*rows, Axis(inputs, 1, y=outputs)]), tuple(taps), run, (), batch, nest.start)
    return matmul.in_pieces(nest, x, dy.reshape(1, -1, groups, outputs // groups), shape, is_dense=True)


def _without_units(slides: Sequence[Slide]) -> Sequence[Slide]:
    """TensorFlow writes a 1-D convolution as a 2-D one."""
    return [slide for slide in slides if slide[:3] != (1, 1, 1) or slide.low] or slides[:1]


def _padded(x: Array, slides: Sequence[Slide]) -> tuple[Array, list[Slide]]:
    """With its padding written out."""
    config = [(0, 0, 0), *((slide.low, slide.high, slide.spread - 1) for slide in slides), (0, 0, 0)]
    x = lax.pad(x.reshape(len(x), *(slide.inputs for slide in slides), -1), np.zeros((), x.dtype), config)
    return x, [slide._replace(inputs=size, low=0, spread=1) for slide, size in zip(slides, x.shape[1:])]
