"""Evaluates a jaxpr in NumPy. That takes no compile, and works on symbolic dimensions."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, InconclusiveDimensionOperation, JaxprEqn, Literal

from tf2xla_py.jaxprs import body_of
from tf2xla_py.translator.values import is_symbolic, static_ints


def can_evaluate(closed: ClosedJaxpr) -> bool:
    return all(map(can_evaluate_equation, closed.jaxpr.eqns))


def can_evaluate_equation(eqn: JaxprEqn) -> bool:
    if (body := body_of(eqn)) is not None:
        return can_evaluate(body)
    if eqn.primitive.name == "reduce_precision" and eqn.params != {"exponent_bits": 11, "mantissa_bits": 52}:
        return False  # Its rule is only for the precision that rounds nothing.
    # NumPy sums half precision in half precision, and lacks much of it on complex and narrow types.
    moves = eqn.primitive.name in _MOVES
    kinds = "biufcV" if moves else "biuf"
    types = [getattr(v.aval, "dtype", None) for v in (*eqn.invars, *eqn.outvars)]
    plain = all(isinstance(t, np.dtype) and t.kind in kinds and (moves or t != np.float16) for t in types)
    return plain and eqn.primitive.name in _RULES


def evaluate(closed: ClosedJaxpr, args: Sequence[Any]) -> list[np.ndarray]:
    """May raise InconclusiveDimensionOperation."""
    jaxpr = closed.jaxpr
    env = dict(zip([*jaxpr.constvars, *jaxpr.invars], map(np.asarray, [*closed.consts, *args])))

    def read(atom: Any) -> np.ndarray:
        return (
            np.asarray(atom.val, getattr(atom.aval, "dtype", None))
            if isinstance(atom, Literal)
            else env[atom]
        )

    with np.errstate(all="ignore"):
        for eqn in jaxpr.eqns:
            env.update(zip(eqn.outvars, _apply(eqn, list(map(read, eqn.invars)))))
    return list(map(read, jaxpr.outvars))


def _apply(eqn: JaxprEqn, args: list[np.ndarray]) -> list[np.ndarray]:
    name = eqn.primitive.name
    aval: Any = eqn.outvars[0].aval
    if name == "dim_as_value":
        return [static_ints(eqn.params["dim"], aval.dtype)]
    symbolic = any(map(is_symbolic, args))
    if symbolic and eqn.params.get("name", name) in _ON_DIMENSIONS:
        rule = _ON_DIMENSIONS[eqn.params.get("name", name)]
        return [static_ints(np.frompyfunc(rule, len(args), 1)(*[x.astype(object) for x in args]), aval.dtype)]
    elif (body := body_of(eqn)) is not None:
        return evaluate(body, args)
    elif symbolic and not (name in _KEEP_DIMENSIONS and aval.dtype.kind == "i"):
        raise InconclusiveDimensionOperation(f"{name} of a symbolic dimension")
    elif symbolic and name == "convert_element_type":
        result = args[0]
    else:
        result = _RULES[name](*args, **eqn.params)
    results = result if eqn.primitive.multiple_results else [result]
    if symbolic:
        return [static_ints(x, aval.dtype) for x in results]
    return [np.asarray(x).astype(v.aval.dtype, copy=False) for x, v in zip(results, eqn.outvars)]  # type: ignore[attr-defined]


def _convert(x: np.ndarray, *, new_dtype: np.dtype, **_: Any) -> np.ndarray:
    if x.dtype.kind != "f" or new_dtype.kind not in "iu":
        return x.astype(new_dtype)
    info = np.iinfo(new_dtype)  # XLA saturates, and takes NaN to zero.
    inside = np.where((x > info.min) & (x < info.max), x, 0).astype(new_dtype)
    return np.where(x >= info.max, new_dtype.type(info.max), np.where(x <= info.min, info.min, inside))


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _broadcast(x: np.ndarray, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    return x[(*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)]


def _window(shape: Sequence[int], starts: Sequence[Any], sizes: Sequence[int]) -> tuple[Any, ...]:
    clamped = [min(max(int(start), 0), n - size) for start, n, size in zip(starts, shape, sizes)]
    return (*(slice(start, start + size) for start, size in zip(clamped, sizes)), ...)


def _update_slice(x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    result = x.astype(np.result_type(x, update))
    result[_window(x.shape, starts, update.shape)] = update
    return result


def _pad(x: np.ndarray, value: np.ndarray, *, padding_config: Sequence[tuple[int, int, int]]) -> np.ndarray:
    sizes, inside, crop = [], [], []
    for n, (low, high, gap) in zip(x.shape, padding_config):
        start, length = max(low, 0), n + max(n - 1, 0) * gap
        sizes.append(start + length + max(high, 0))
        inside.append(slice(start, start + length, gap + 1))
        crop.append(slice(start - low, start + length + high))
    result: Any = np.full(sizes, value, np.result_type(x, value))
    result[(*inside, ...)] = x
    return result[(*crop, ...)]


def _gather(
    x: np.ndarray, indices: np.ndarray, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, **params: Any
) -> np.ndarray:
    numbers, batch = dimension_numbers, indices.shape[:-1]
    starts: list[Any] = [np.zeros(batch, int)] * x.ndim
    valid = np.ones(batch, bool)
    for axis, start in zip(numbers.start_index_map, np.moveaxis(indices.astype(np.int64), -1, 0)):
        starts[axis] = np.clip(start, 0, x.shape[axis] - slice_sizes[axis])
        valid &= starts[axis] == start
    for axis, source in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims):
        starts[axis] = np.indices(batch)[source]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    sizes = [size for axis, size in enumerate(slice_sizes) if axis not in dropped]
    if 0 in (*batch, *slice_sizes) or not x.ndim:
        result = np.full((*batch, *sizes), 0 if x.ndim else x, x.dtype)
    else:
        windows = np.lib.stride_tricks.sliding_window_view(x, slice_sizes)
        result = windows[tuple(starts)].reshape(*batch, *sizes, 1)[..., 0]
    if mode == lax.GatherScatterMode.FILL_OR_DROP and not valid.all():
        result = np.where(valid.reshape(*batch, *[1] * len(sizes), 1)[..., 0], result, params["fill_value"])
    return np.moveaxis(result, range(len(batch), result.ndim), numbers.offset_dims)


def _top_k(x: np.ndarray, *, k: int, axis: int = -1, **_: Any) -> list[np.ndarray]:
    ascending = x.shape[axis] - 1 - np.flip(x, axis).argsort(axis, "stable")  # With ties from last to first.
    indices = np.flip(ascending, axis).take(np.arange(k), axis)
    return [np.take_along_axis(x, indices, axis), indices]


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    def reduce(x: np.ndarray, *, axes: tuple[int, ...], **_: Any) -> Any:
        if ufunc.identity is not None:
            return ufunc.reduce(x, tuple(axes))
        ends = (-np.inf, np.inf) if x.dtype.kind == "f" else (0, 1) if x.dtype == bool else _range(x.dtype)
        return ufunc.reduce(x, tuple(axes), initial=ends[ufunc is np.minimum])

    return reduce


def _range(dtype: np.dtype) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **_: function(*args)


_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "copy": _elementwise(np.asarray),
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window(x.shape, starts, slice_sizes)],
    "dynamic_update_slice": _update_slice,
    "gather": _gather,
    "optimization_barrier": lambda *xs: xs,
    "pad": _pad,
    "reduce_precision": _elementwise(np.asarray),
    "reshape": lambda x, *, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(
        new_sizes
    ),
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "select_n": lambda which, *cases: (
        np.choose(which.astype(int), cases) if cases[2:] else np.where(which, cases[-1], cases[0])
    ),
    "slice": _slice,
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes[:-1], dtype=int), axis),
    "squeeze": lambda x, *, dimensions: x.squeeze(tuple(dimensions)),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "stop_gradient": np.asarray,
    "tile": lambda x, *, reps: np.tile(x, reps),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "unstack": lambda x, *, axis: [x.take(i, axis) for i in range(x.shape[axis])],
}
_UFUNCS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in ["abs", "add", "ceil", "cos", "exp", "floor", "log", "sin", "sqrt", "square", "tanh"]
    },
    **{
        name: getattr(operator, name)
        for name in ["eq", "ge", "gt", "le", "lt", "mul", "ne", "neg", "sub", "xor"]
    },
    "and": operator.and_,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "div": _divide,
    "is_finite": np.isfinite,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "max": np.maximum,
    "min": np.minimum,
    "not": np.invert,
    "or": operator.or_,
    "pow": np.power,
    "rem": np.fmod,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
}
_REDUCERS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_RULES: dict[str, Callable[..., Any]] = {
    **_MOVES,
    **{name: _elementwise(function) for name, function in _UFUNCS.items()},
    **{f"reduce_{name}": _reduction(ufunc) for name, ufunc in _REDUCERS.items()},
    "argmax": lambda x, *, axes, **_: x.argmax(*axes),
    "argmin": lambda x, *, axes, **_: x.argmin(*axes),
    "convert_element_type": _convert,
    "cumsum": lambda x, *, axis, reverse: (
        np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    ),
    "dim_as_value": static_ints,
    "integer_pow": lambda x, *, y: x**y,
    "iota": lambda *, shape, dimension, **_: _broadcast(
        np.arange(shape[dimension]), shape=shape, broadcast_dimensions=[dimension]
    ),
    "reduce_and": _reduction(np.bitwise_and),
    "reduce_or": _reduction(np.bitwise_or),
    "top_k": _top_k,
    "round": lambda x, *, rounding_method: (
        np.rint(x)
        if rounding_method
        else np.where(abs(x - np.trunc(x)) == 0.5, x + np.sign(x) / 2, np.rint(x))
    ),
}
_KEEP_DIMENSIONS = {
    *_MOVES,
    "add",
    "convert_element_type",
    "cumsum",
    "mul",
    "neg",
    "reduce_prod",
    "reduce_sum",
    "sub",
}
# By primitive, or by the name of a jax.numpy function. A symbolic `==` says False where it cannot tell.
_ON_DIMENSIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("ge", "gt", "le", "lt")},
    "div": lambda x, y: x // y if x >= 0 and y > 0 else -(-x // y),
    "eq": lambda x, y: x >= y and x <= y,
    "ne": lambda x, y: x > y or x < y,
    "floor_divide": operator.floordiv,
    "max": jax.core.max_dim,
    "min": jax.core.min_dim,
    "remainder": operator.mod,
}
