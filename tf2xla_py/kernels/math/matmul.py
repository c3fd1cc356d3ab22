"""Matrix products and Einstein sums. Each is one `dot_general`."""

from collections.abc import Hashable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.helpers.arguments import require_numbers
from tf2xla_py.registry import register_op

Labels = list[Hashable]
"""Names for an array's axes. Those that broadcast are negative integers, counted from the last of them."""


@register_op("MatMul", heavy=True)
def mat_mul(a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    require(a.ndim == b.ndim == 2, f"a and b must be matrices, got shapes {a.shape} and {b.shape}")
    return _matrix_product(a, b, transpose_a, transpose_b)


@register_op("SparseMatMul", ignores=["a_is_sparse", "b_is_sparse"], heavy=True)
def sparse_mat_mul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    return mat_mul(
        a.astype(np.float32), b.astype(np.float32), transpose_a=transpose_a, transpose_b=transpose_b
    )


@register_op("BatchMatMul", heavy=True)
def batch_mat_mul_v1(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Array:
    require(x.shape[:-2] == y.shape[:-2], f"batch shapes {x.shape[:-2]} and {y.shape[:-2]} must be equal")
    return batch_mat_mul(x, y, adj_x=adj_x, adj_y=adj_y)


@register_op("BatchMatMulV2", "BatchMatMulV3", heavy=True)
def batch_mat_mul(
    x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False, Tout: np.dtype | None = None
) -> Array:
    require(min(x.ndim, y.ndim) >= 2, f"x and y must have rank 2 or more, got shapes {x.shape} and {y.shape}")
    if Tout is not None:
        x, y = x.astype(Tout), y.astype(Tout)
    return _matrix_product(x.conj() if adj_x else x, y.conj() if adj_y else y, adj_x, adj_y)


@register_op("Einsum", heavy=True)
def einsum(inputs: list[Array], *, equation: str) -> Array:
    require_numbers(inputs[0])
    left, arrow, right = equation.partition("->")
    subscripts = left.split(",")
    require(arrow and "->" not in right, f"the equation {equation!r} must have exactly one '->'")
    require(
        len(subscripts) == len(inputs) <= 2,
        f"the equation {equation!r} must have one term for each of 1 or 2 inputs, got {len(inputs)} inputs",
    )
    operands = [(x, _labels(term, x.ndim)) for x, term in zip(inputs, subscripts)]
    seen = {label for _, labels in operands for label in labels}
    hidden = sum(isinstance(label, int) for label in seen)
    require("..." in right or not hidden, f"the output of {equation!r} lacks '...' for {hidden} batch axes")
    output = _labels(right, len(right.replace("...", "")) + hidden)
    require(seen.issuperset(output), f"the output of {equation!r} has a label that no input has")
    return _contract(operands, output)


@register_op("Cross", heavy=True)
def cross(a: Array, b: Array) -> Array:
    require(a.shape == b.shape, f"a and b must have the same shape, got {a.shape} and {b.shape}")
    require(a.shape[-1:] == (3,), f"the last dimension must be 3, got shape {a.shape}")
    (a0, a1, a2), (b0, b1, b2) = (lax.split(x, [1, 1, 1], x.ndim - 1) for x in (a, b))
    return lax.concatenate([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], a.ndim - 1)


def _matrix_product(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    left: Labels = [*range(2 - a.ndim, 0), *(("inner", "row") if transpose_a else ("row", "inner"))]
    right: Labels = [*range(2 - b.ndim, 0), *(("column", "inner") if transpose_b else ("inner", "column"))]
    return _contract([(a, left), (b, right)], [*range(2 - max(a.ndim, b.ndim), 0), "row", "column"])


def _labels(term: str, rank: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before + after)
    require("." not in before + after, f"the term {term!r} has a '.' outside of one '...'")
    require(hidden >= 0 if ellipsis else hidden == 0, f"the term {term!r} does not fit a rank of {rank}")
    return [*before, *range(-hidden, 0), *after]


def _contract(operands: Sequence[tuple[Array, Labels]], output: Labels) -> Array:
    """Multiplies the operands, and sums over the labels that `output` lacks."""
    sizes: dict[Hashable, int] = {}
    for x, labels in operands:
        for label, size in zip(labels, x.shape):
            known = sizes.setdefault(label, size)
            if known != size:
                broadcasts = isinstance(label, int)
                what = "batch" if broadcasts else repr(label)
                require(
                    broadcasts and 1 in (known, size), f"the {what} sizes {known} and {size} do not match"
                )
                sizes[label] = known * size
    others = [labels for _, labels in reversed(operands)] if len(operands) == 2 else [[]]
    terms = [_reduce(x, labels, sizes, {*output, *other}) for (x, labels), other in zip(operands, others)]
    distinct = list(dict.fromkeys(output))
    result, labels = terms[0] if len(terms) == 1 else _dot(terms[0], terms[1], distinct)
    result = lax.transpose(result, [labels.index(label) for label in distinct])
    if len(distinct) == len(output):
        return result
    shape = [sizes[label] for label in output]
    spread = lax.broadcast_in_dim(result, shape, [output.index(label) for label in distinct])
    return _on_diagonals(spread, output)


def _reduce(
    x: Array, labels: Labels, sizes: dict[Hashable, int], needed: set[Hashable]
) -> tuple[Array, Labels]:
    """Leaves one axis for each label that is `needed`, and none for an axis that would be broadcast."""
    while repeats := [axis for axis, label in enumerate(labels) if label in labels[:axis]]:
        first, second = labels.index(labels[repeats[0]]), repeats[0]
        x = jnp.diagonal(x, 0, first, second)
        labels = [label for axis, label in enumerate(labels) if axis not in (first, second)] + [labels[first]]
    gone = [axis for axis, label in enumerate(labels) if label not in needed or x.shape[axis] != sizes[label]]
    x = lax.squeeze(x, gone) if all(x.shape[axis] == 1 for axis in gone) else x.sum(gone).astype(x.dtype)
    return x, [label for axis, label in enumerate(labels) if axis not in gone]


def _dot(lhs: tuple[Array, Labels], rhs: tuple[Array, Labels], output: Labels) -> tuple[Array, Labels]:
    (a, left), (b, right) = lhs, rhs
    batch = [label for label in output if label in left and label in right]
    summed = [label for label in left if label not in output]
    rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]
    if batch + rows + columns != output == batch + columns + rows:  # The other order needs no transpose.
        return _dot(rhs, lhs, output)
    contracting, batching = (([*map(left.index, xs)], [*map(right.index, xs)]) for xs in (summed, batch))
    # By default a GPU or TPU would round float32 operands to fewer bits.
    return lax.dot_general(a, b, (contracting, batching), lax.Precision.HIGHEST), batch + rows + columns


def _on_diagonals(x: Array, labels: Labels) -> Array:
    """Zero wherever two axes with one label have different indices."""
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            same = lax.broadcasted_iota(np.int32, x.shape, first) == lax.broadcasted_iota(
                np.int32, x.shape, axis
            )
            x = lax.select(same, x, jnp.zeros_like(x))
    return x
