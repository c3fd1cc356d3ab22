"""The fused LSTM and GRU ops, and their gradient ops."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape
from tf2xla_py.kernels.helpers.calculus import derivatives, widen
from tf2xla_py.registry import register_op
from tf2xla_py.translator import check

_dot = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


class Step(NamedTuple):
    """What an LSTM computes in one step, or in each of many."""

    i: Array
    cs: Array
    f: Array
    o: Array
    ci: Array
    co: Array
    h: Array


class LSTM:
    """An LSTM's weights, in float32. `order` is that of the gates among the columns of `w` and `b`."""

    def __init__(
        self, x: Array, cs_prev: Array, h_prev: Array, *weights: Array, order: str, use_peephole: bool
    ) -> None:
        require_rank(2, cs_prev=cs_prev)
        batch, features, cells = x.shape[-2], x.shape[-1], cs_prev.shape[1]
        shapes: dict[str, tuple[int, ...]] = {
            "cs_prev": (batch, cells),
            "h_prev": (batch, cells),
            "w": (features + cells, 4 * cells),
        }
        shapes |= {"wci": (cells,), "wcf": (cells,), "wco": (cells,), "b": (4 * cells,)}
        for (name, shape), array in zip(shapes.items(), (cs_prev, h_prev, *weights)):
            require_shape(name, array.shape, shape)
        w, *peepholes, self.b = map(widen, weights)
        self.wx, self.wh = w[:features], w[features:]
        self.peepholes = dict(zip("ifo", peepholes)) if use_peephole else {}
        self.order = order

    def peep(self, gate: str, x: Array) -> Array | int:
        return x * self.peepholes[gate] if self.peepholes else 0

    def step(self, drive: Array, cs_prev: Array, h_prev: Array, forget_bias: float, cell_clip: float) -> Step:
        """`drive` is the part of the gates that does not depend on the state."""
        gates = dict(zip(self.order, jnp.split(drive + _dot(h_prev, self.wh), 4, -1)))
        i = lax.logistic(gates["i"] + self.peep("i", cs_prev))
        f = lax.logistic(gates["f"] + forget_bias + self.peep("f", cs_prev))
        ci = lax.tanh(gates["c"])
        cs = i * ci + f * cs_prev
        if cell_clip > 0:  # TensorFlow's gradient passes through the clip.
            cs = derivatives(lambda dx, y, x: dx)(lambda x: jnp.clip(x, -cell_clip, cell_clip))(cs)
        o, co = lax.logistic(gates["o"] + self.peep("o", cs)), lax.tanh(cs)
        return Step(i, cs, f, o, ci, co, o * co)

    def step_back(
        self, step: Step, cs_prev: Array, d_cs: Array, d_h: Array
    ) -> tuple[Array, Array, list[Array]]:
        """The gradients by the last state, by the gates and by each peephole."""
        i, cs, f, o, ci, co, _ = step
        d = {"o": o * (1 - o) * d_h * co}
        d_cs += (1 - co * co) * d_h * o + self.peep("o", d["o"])
        d |= {"i": i * (1 - i) * d_cs * ci, "f": f * (1 - f) * d_cs * cs_prev, "c": (1 - ci * ci) * d_cs * i}
        d_peepholes = [
            jnp.sum(d[gate] * seen, 0) if self.peepholes else jnp.zeros(cs.shape[1], cs.dtype)
            for gate, seen in zip("ifo", (cs_prev, cs_prev, cs))
        ]
        d_cs_prev = d_cs * f + self.peep("i", d["i"]) + self.peep("f", d["f"])
        return d_cs_prev, jnp.concatenate([d[gate] for gate in self.order], 1), d_peepholes


@register_op("LSTMBlockCell", heavy=True)
def lstm_block_cell(
    x: Array, cs_prev: Array, h_prev: Array, w: Array, wci: Array, wcf: Array, wco: Array, b: Array,
    *, use_peephole: bool, **attrs: float,
) -> list[Array]:  # fmt: skip
    require_rank(2, x=x)
    lstm = LSTM(x, cs_prev, h_prev, w, wci, wcf, wco, b, order="icfo", use_peephole=use_peephole)
    step = lstm.step(_dot(widen(x), lstm.wx) + lstm.b, widen(cs_prev), widen(h_prev), **attrs)
    return [y.astype(x.dtype) for y in step]


@register_op("LSTMBlockCellGrad", heavy=True)
def lstm_block_cell_grad(
    x: Array, cs_prev: Array, h_prev: Array, w: Array, wci: Array, wcf: Array, wco: Array, b: Array,
    i: Array, cs: Array, f: Array, o: Array, ci: Array, co: Array, cs_grad: Array, h_grad: Array,
    *, use_peephole: bool,
) -> list[Array]:  # fmt: skip
    require_rank(2, x=x)
    lstm = LSTM(x, cs_prev, h_prev, w, wci, wcf, wco, b, order="icfo", use_peephole=use_peephole)
    _require_shapes(cs_prev.shape, i=i, cs=cs, f=f, o=o, ci=ci, co=co, cs_grad=cs_grad, h_grad=h_grad)
    step = Step(*map(widen, (i, cs, f, o, ci, co, o * co)))
    d_cs_prev, d_gates, d_peepholes = lstm.step_back(step, widen(cs_prev), widen(cs_grad), widen(h_grad))
    return [y.astype(x.dtype) for y in (d_cs_prev, d_gates, *d_peepholes)]


@register_op(
    "BlockLSTM",
    limit="Past seq_len_max every output is zero; TensorFlow leaves five of them unset.",
    heavy=True,
)
def block_lstm(
    seq_len_max: Array, x: Array, cs_prev: Array, h_prev: Array, w: Array, wci: Array, wcf: Array, wco: Array,
    b: Array, *, use_peephole: bool, cell_clip: float, forget_bias: float = 0, order: str = "icfo",
) -> list[Array]:  # fmt: skip
    live = _live_steps(x, seq_len_max)
    lstm = LSTM(x, cs_prev, h_prev, w, wci, wcf, wco, b, order=order, use_peephole=use_peephole)

    def advance(state: tuple[Array, Array], drive: Array) -> tuple[tuple[Array, Array], Step]:
        step = lstm.step(drive, *state, forget_bias, cell_clip)
        return (step.cs, step.h), step

    drives = _dot(jnp.where(live, widen(x), 0), lstm.wx) + lstm.b
    _, steps = lax.scan(advance, (widen(cs_prev), widen(h_prev)), drives)
    # As in TensorFlow, only the two states have a gradient.
    steps = lax.stop_gradient(steps)._replace(cs=steps.cs, h=steps.h)
    return [jnp.where(live, y, 0).astype(x.dtype) for y in steps]


@register_op("BlockLSTMGrad", heavy=True)
def block_lstm_grad(
    seq_len_max: Array, x: Array, cs_prev: Array, h_prev: Array, w: Array, wci: Array, wcf: Array, wco: Array,
    b: Array, i: Array, cs: Array, f: Array, o: Array, ci: Array, co: Array, h: Array, cs_grad: Array,
    h_grad: Array, *, use_peephole: bool, order: str = "icfo",
) -> list[Array]:  # fmt: skip
    live = _live_steps(x, seq_len_max)
    lstm = LSTM(x, cs_prev, h_prev, w, wci, wcf, wco, b, order=order, use_peephole=use_peephole)
    shape = (x.shape[0], *cs_prev.shape)
    _require_shapes(shape, i=i, cs=cs, f=f, o=o, ci=ci, co=co, h=h, cs_grad=cs_grad, h_grad=h_grad)
    inputs, steps, d_css, d_hs = jax.tree.map(
        lambda y: jnp.where(live, widen(y), 0), (x, Step(i, cs, f, o, ci, co, h), cs_grad, h_grad)
    )
    cs_prevs = jnp.concatenate([widen(cs_prev)[None], steps.cs])[:-1]
    h_prevs = jnp.concatenate([widen(h_prev)[None], steps.h])[:-1]

    def retreat(later: tuple[Array, Array], saved: tuple[Step, Array, Array, Array]) -> tuple[Any, Any]:
        step, cs_before, d_cs, d_h = saved
        d_cs_before, d_gates, d_peepholes = lstm.step_back(step, cs_before, d_cs + later[0], d_h + later[1])
        return (d_cs_before, _dot(d_gates, lstm.wh.T)), (d_gates, d_peepholes)

    zeros = jnp.zeros_like(widen(cs_prev))
    d_state, (d_gates, d_peepholes) = lax.scan(
        retreat, (zeros, zeros), (steps, cs_prevs, d_css, d_hs), reverse=True
    )
    d_w = _dot(lax.collapse(jnp.concatenate([inputs, h_prevs], 2), 0, 2).T, lax.collapse(d_gates, 0, 2))
    results = _dot(d_gates, lstm.wx.T), *d_state, d_w, *(d.sum(0) for d in d_peepholes), d_gates.sum((0, 1))
    return [y.astype(x.dtype) for y in results]


register_op(
    "BlockLSTMV2",
    limit="Its derivative is BlockLSTMGradV2; tf.gradients takes the gates in the older order.",
    heavy=True,
)(functools.partial(block_lstm, order="ifco"))
register_op("BlockLSTMGradV2", heavy=True)(functools.partial(block_lstm_grad, order="ifco"))


def _live_steps(x: Array, seq_len_max: Array) -> Array:
    require_rank(3, x=x)
    require_rank(0, seq_len_max=seq_len_max)
    check((seq_len_max >= 0) & (seq_len_max <= x.shape[0]), f"seq_len_max must be from 0 to {x.shape[0]}")
    return lax.broadcasted_iota(np.int64, (x.shape[0], 1, 1), 0) < seq_len_max


@register_op("GRUBlockCell", heavy=True)
def gru_block_cell(x: Array, h_prev: Array, w_ru: Array, w_c: Array, b_ru: Array, b_c: Array) -> list[Array]:
    _require_gru(x, h_prev, w_ru, w_c, b_ru, b_c)
    r, u = jnp.split(lax.logistic(_dot(jnp.hstack([x, h_prev]), w_ru) + b_ru), 2, 1)
    c = lax.tanh(_dot(jnp.hstack([x, h_prev * r]), w_c) + b_c)
    return [r, u, c, u * (h_prev - c) + c]


@register_op("GRUBlockCellGrad", heavy=True)
def gru_block_cell_grad(
    x: Array, h_prev: Array, w_ru: Array, w_c: Array, b_ru: Array, b_c: Array,
    r: Array, u: Array, c: Array, d_h: Array,
) -> list[Array]:  # fmt: skip
    _require_gru(x, h_prev, w_ru, w_c, b_ru, b_c)
    _require_shapes(h_prev.shape, r=r, u=u, c=c, d_h=d_h)
    d_c = d_h * (1 - u) * (1 - c * c)
    d_x_by_c, d_reset = jnp.split(_dot(d_c, w_c.T), [x.shape[1]], 1)
    d_ru = jnp.hstack([d_reset * h_prev * r * (1 - r), d_h * (h_prev - c) * u * (1 - u)])
    d_x_by_ru, d_h_by_ru = jnp.split(_dot(d_ru, w_ru.T), [x.shape[1]], 1)
    return [d_x_by_ru + d_x_by_c, d_h_by_ru + d_reset * r + d_h * u, d_c, d_ru]


def _require_gru(x: Array, h_prev: Array, w_ru: Array, w_c: Array, b_ru: Array, b_c: Array) -> None:
    require_rank(2, x=x, h_prev=h_prev)
    (batch, features), cells = x.shape, h_prev.shape[1]
    require_shape("h_prev", h_prev.shape, (batch, cells))
    require_shape("w_ru", w_ru.shape, (features + cells, 2 * cells))
    require_shape("w_c", w_c.shape, (features + cells, cells))
    require_shape("b_ru", b_ru.shape, (2 * cells,))
    require_shape("b_c", b_c.shape, (cells,))


def _require_shapes(shape: tuple[int, ...], **arrays: Array) -> None:
    for name, array in arrays.items():
        require_shape(name, array.shape, shape)
