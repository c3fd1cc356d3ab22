"""The CTC loss, by the forward-backward algorithm of Graves (2012), section 7.3."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import min_dim
from tf2xla_py.kernels.array.selection import on_host
from tf2xla_py.kernels.helpers.arguments import check_indices, require_rank, require_shape
from tf2xla_py.kernels.sparse.coordinates import ascends
from tf2xla_py.registry import MaybeStatic, register_op
from tf2xla_py.translator import Context
from tf2xla_py.translator.gradients import refuse_gradient
from tf2xla_py.translator.values import is_traced


@register_op("CTCLoss")
def ctc_loss(
    ctx: Context,
    inputs: Array,
    labels_indices: MaybeStatic,
    labels_values: MaybeStatic,
    sequence_length: MaybeStatic,
    *,
    preprocess_collapse_repeated: bool,
    ctc_merge_repeated: bool,
    ignore_longer_outputs_than_inputs: bool,
) -> tuple[Array, Array]:
    """The last class is the blank. Labels that are NumPy arrays stay so, and their count costs no compile."""
    require_rank(3, inputs=inputs)
    require_rank(1, labels_values=labels_values)
    require_shape("labels_indices", labels_indices.shape, (labels_values.size, 2))
    time, batch, classes = inputs.shape
    require_shape("sequence_length", sequence_length.shape, (batch,))
    require(0 not in inputs.shape, f"inputs must not be empty, got shape {inputs.shape}")
    indices, values, lengths = map(on_host, (labels_indices, labels_values, sequence_length))
    xp: Any = jnp if any(map(is_traced, (indices, values, lengths))) else np
    rows, is_label = indices[:, 0], values < classes - 1
    check_indices(lengths, time + 1, "sequence_length")
    check_indices(rows, batch, "the rows of labels_indices")
    ctx.check(
        ascends(indices) & (indices >= 0).all(), "labels_indices must be in row-major order, with no repeats"
    )
    ctx.check(values >= 0, "labels must be non-negative")
    in_one_row = rows[1:] == rows[:-1]
    ctx.check(
        ~(in_one_row & is_label[1:] & ~is_label[:-1]), f"no label may follow one of {classes - 1} or more"
    )
    given = np.bincount(rows, minlength=batch) if xp is np else jnp.bincount(rows, length=batch)
    _check_items(ctx, given > 0, "has no label")
    fits = given <= lengths
    if not ignore_longer_outputs_than_inputs:
        _check_items(ctx, fits, "has more labels than sequence_length gives it time for")

    if preprocess_collapse_repeated:
        is_label &= xp.append(True, ~in_one_row | (values[1:] != values[:-1]))
    splits = xp.append(0, is_label.cumsum())[xp.append(0, given.cumsum())]
    counts, kept = xp.diff(splits), values[xp.argsort(~is_label, stable=True)]
    width = min_dim(time, 1 << int(counts.max()).bit_length() if xp is np else values.size)
    labels = xp.take(kept, splits[:-1, None] + xp.arange(width), mode="clip")
    return _loss_and_gradient(ctc_merge_repeated, inputs, labels, counts.astype(np.int32), lengths * fits)


def _check_items(ctx: Context, ok: MaybeStatic, problem: str) -> None:
    ctx.check(ok, f"a batch item {problem}" if is_traced(ok) else f"batch item {np.argmin(ok)} {problem}")


@register_op("CTCLossV2")
def ctc_loss_v2(
    ctx: Context,
    inputs: Array,
    labels_indices: MaybeStatic,
    labels_values: MaybeStatic,
    sequence_length: MaybeStatic,
    **attrs: bool,
) -> tuple[Array, Array]:
    """cuDNN's form, in which the first class is the blank."""
    require_rank(3, inputs=inputs)
    labels = on_host(labels_values) - 1
    loss, gradient = ctc_loss(ctx, jnp.roll(inputs, -1, 2), labels_indices, labels, sequence_length, **attrs)
    return loss, jnp.roll(gradient, 1, 2)


@functools.partial(jax.jit, static_argnums=0)
def _forward_backward(
    merges: bool, logits: Array, labels: Array, counts: Array, lengths: Array
) -> tuple[Array, Array]:
    """The states are the labels, with a blank before and after each. An item of length 0 gets zeros."""
    time, batch, classes = logits.shape
    states = jnp.full((batch, 2 * labels.shape[1] + 1), classes - 1, np.int32).at[:, 1::2].set(labels)
    state, last = jnp.arange(states.shape[1], dtype=np.int32), 2 * counts[:, None]
    is_blank, items = state % 2 == 0, jnp.arange(batch, dtype=np.int32)[:, None]
    may_stay, may_skip = is_blank | merges, ~is_blank & ((states != jnp.roll(states, 2, 1)) | (not merges))
    probabilities = jax.nn.softmax(logits)
    emitted = jnp.log(probabilities.at[:, items, states].get(mode="clip"))
    is_running = jnp.arange(time, dtype=np.int32)[:, None, None] < lengths[:, None]

    def only(condition: Any, x: Any) -> Array:
        return jnp.where(condition, x, jnp.array(-jnp.inf, logits.dtype))

    def shift(x: Array, by: int) -> Array:
        return lax.pad(x, jnp.array(-jnp.inf, x.dtype), [(0, 0, 0), (by, -by, 0)])

    def forward(before: Array, emits: Array) -> tuple[Array, Array]:
        alpha = before + emits
        ways = only(may_stay, alpha), shift(alpha, 1), only(may_skip, shift(alpha, 2))
        return functools.reduce(jnp.logaddexp, ways), alpha

    def backward(beta: Array, step: tuple[Any, Any]) -> tuple[Array, Array]:
        emits, runs = step
        after = beta + emits
        ways = only(may_stay, after), shift(after, -1), shift(only(may_skip, after), -2)
        return jnp.where(runs, functools.reduce(jnp.logaddexp, ways), beta), beta

    zeros = jnp.zeros(states.shape, logits.dtype)
    _, alphas = lax.scan(forward, only(state < 2, zeros), emitted)
    is_final = (state == last) | (state == last - 1)
    _, betas = lax.scan(backward, only(is_final, zeros), (emitted, is_running), reverse=True)
    through = alphas + betas
    likelihood = jax.nn.logsumexp(through[0], 1)
    shares = jnp.where(jnp.isneginf(likelihood)[:, None], 0, jnp.exp(through - likelihood[:, None]))
    gradient = probabilities.at[:, items, states].add(-shares, mode="drop")
    return jnp.where(lengths > 0, -likelihood, 0), jnp.where(is_running, gradient, 0)


_loss_and_gradient = jax.custom_jvp(_forward_backward, nondiff_argnums=(0,))


@_loss_and_gradient.defjvp
def _loss_jvp(merges: bool, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    """As in TensorFlow, nothing flows back through the second result."""
    loss, gradient = _loss_and_gradient(merges, *primals)
    refusal = "the CTC loss has no second derivative"
    slope = refuse_gradient(gradient, forward=refusal, reverse=refusal)
    return (loss, gradient), ((slope * tangents[0]).sum((0, 2)), jnp.zeros_like(gradient))
