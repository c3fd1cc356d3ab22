"""Each primitive as a NumPy expression.

In a rule, `{0}` is an operand, `{all}` the tuple of them, `{out}` and `{dtype}` the result's shape and type,
`{squeezed}` the last operand without its last axis, and any other field a parameter.
A rule that is a function picks its text by the equation. What `numpy_ops` holds is in scope.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from tf2xla_py.jaxprs.unstable import JaxprEqn

Rule = str | Callable[[JaxprEqn], str]


def _aval(atom: Any) -> Any:
    return atom.aval


def with_new_axes(eqn: JaxprEqn, leading: bool = True) -> str:
    """The operand of a `broadcast_in_dim`, in a shape that NumPy broadcasts alike."""
    kept, rank = eqn.params["broadcast_dimensions"], len(eqn.params["shape"])
    axes = range(0 if leading else min(kept, default=0), rank)
    index = "".join(":, " if axis in kept else "None, " for axis in axes)
    return f"{{0}}[{index}...]" if 0 < len(kept) < len(axes) else "{0}"


def _broadcast(eqn: JaxprEqn) -> str:
    sizes = dict(zip(eqn.params["broadcast_dimensions"], _aval(eqn.invars[0]).shape))
    if any(str(sizes.get(axis, 1)) != str(n) for axis, n in enumerate(eqn.params["shape"])):
        return f"broadcast({with_new_axes(eqn, leading=False)}, {{out}})"
    return with_new_axes(eqn) if sizes else "{0}.reshape({out})"


def _slice(eqn: JaxprEqn) -> str:
    starts, stops = eqn.params["start_indices"], eqn.params["limit_indices"]
    spans = zip(starts, stops, eqn.params["strides"] or [1] * len(starts))
    return f"{{0}}[{''.join(f'{start}:{stop}:{step}, ' for start, stop, step in spans)}...]"


def _split(eqn: JaxprEqn) -> str:
    ends = [sum(eqn.params["sizes"][:i]) for i in range(len(eqn.outvars) + 1)]
    return "".join(f"{{0}}[{':, ' * eqn.params['axis']}{a}:{b}], " for a, b in itertools.pairwise(ends))


def _unstack(eqn: JaxprEqn) -> str:
    return "".join(f"{{0}}[{':, ' * eqn.params['axis']}{i}, ...], " for i in range(len(eqn.outvars)))


def _stack(eqn: JaxprEqn) -> str:
    index = f"[{':, ' * eqn.params['axis']}None]"
    return f"np.concatenate([x{index} for x in {{all}}], {{axis}})"


def _gather(eqn: JaxprEqn) -> str:
    """Whole slices are a `take`, which is many times as quick."""
    (x, indices), numbers = map(_aval, eqn.invars), eqn.params["dimension_numbers"]
    axis = (*numbers.start_index_map, 0)[0]
    offsets = (*range(axis), *range(axis + indices.ndim - 1, x.ndim + indices.ndim - 2))
    is_clipped = eqn.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP and indices.dtype != np.uint64

    def is_whole(indexed: Sequence[int]) -> bool:
        return all(
            a in indexed or size == n for a, (size, n) in enumerate(zip(eqn.params["slice_sizes"], x.shape))
        )

    if is_clipped and tuple(numbers) == (offsets, (axis,), (axis,), (), ()) and is_whole([axis]):
        return f"{{0}}.take({{squeezed}}, {axis}, None, 'clip')"
    leading = tuple(range(len(numbers.start_index_map)))
    trailing = tuple(range(indices.ndim - 1, indices.ndim - 1 + x.ndim - len(leading)))
    if (
        is_clipped
        and leading
        and tuple(numbers) == (trailing, leading, leading, (), ())
        and is_whole(leading)
    ):
        return "gather_slices({0}, {1})"
    return "gather({0}, {1}, {dimension_numbers}, {slice_sizes}, {mode}, {fill_value})"


def _convert(eqn: JaxprEqn) -> str:
    old, new = _aval(eqn.invars[0]).dtype, eqn.params["new_dtype"]
    if old == new:
        return "{0}"
    if {old.kind, new.kind} == {"i", "u"} and old.itemsize == new.itemsize:
        return "{0}.view({dtype})"
    return "saturate({0}, {dtype})" if old.kind == "f" and new.kind in "iu" else "{0}.astype({dtype})"


def _select(eqn: JaxprEqn) -> str:
    return "np.where({0}, {2}, {1})" if len(eqn.invars) == 3 else "np.choose({0}.astype(int), {all}[1:])"


def _extreme(ufunc: str) -> Rule:
    def rule(eqn: JaxprEqn) -> str:
        dtype = _aval(eqn.invars[0]).dtype
        info = None if dtype.kind in "fb" else np.iinfo(dtype)
        ends = (info.min, info.max) if info else (False, True) if dtype.kind == "b" else ("-np.inf", "np.inf")
        return f"np.{ufunc}.reduce({{0}}, {{axes}}, initial={ends[ufunc == 'minimum']})"

    return rule


def _cumulative(ufunc: str) -> Rule:
    forward = f"np.{ufunc}.accumulate({{0}}, {{axis}})"
    backward = f"np.flip(np.{ufunc}.accumulate(np.flip({{0}}, {{axis}}), {{axis}}), {{axis}})"
    return lambda eqn: backward if eqn.params["reverse"] else forward


def _scatter(ufunc: str) -> Rule:
    def rule(eqn: JaxprEqn) -> str:
        (x, indices, updates), numbers = map(_aval, eqn.invars), eqn.params["dimension_numbers"]
        indexed, batch = tuple(range(len(numbers.scatter_dims_to_operand_dims))), indices.ndim - 1
        is_of_slices = (
            tuple(numbers) == (tuple(range(batch, updates.ndim)), indexed, indexed, (), ())
            and eqn.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
            and indices.dtype != np.uint64
            and updates.shape[batch:] == x.shape[len(indexed) :]
        )
        if indexed and is_of_slices:
            return f"scatter_slices({ufunc}, {{0}}, {{1}}, {{2}})"
        return f"scatter({ufunc}, {{0}}, {{1}}, {{2}}, {{dimension_numbers}}, {{mode}})"

    return rule


MOVES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": "np.concatenate({all}, {dimension})",
    "copy": "{0}",
    "dynamic_slice": "{0}[window({0}.shape, {all}[1:], {slice_sizes})]",
    "dynamic_update_slice": "update_slice(*{all})",
    "gather": _gather,
    "optimization_barrier": "{all}",
    "pad": "pad({0}, {1}, {padding_config})",
    "reduce_precision": "{0}",
    "reshape": lambda eqn: (
        ("{0}.transpose({dimensions})" if eqn.params["dimensions"] else "{0}") + ".reshape({out})"
    ),
    "rev": "np.flip({0}, {dimensions})",
    "scatter": _scatter("None"),
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "squeeze": "{0}.squeeze({dimensions})",
    "stack": _stack,
    "stop_gradient": "{0}",
    "tile": "np.tile({0}, {reps})",
    "transpose": "{0}.transpose({permutation})",
    "unstack": _unstack,
}
"""The primitives that do no arithmetic, and so take elements of any type."""

_UNARY = ["abs", "ceil", "cos", "exp", "expm1", "floor", "log", "log1p", "sin", "sqrt", "square", "tanh"]
_INFIX = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_INFIX |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ACCUMULATE = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}

RULES: dict[str, Rule] = {
    **MOVES,
    **{name: f"np.{name}({{0}})" for name in _UNARY},
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _INFIX.items()},
    **{f"cum{name}": _cumulative(ufunc) for name, ufunc in _ACCUMULATE.items()},
    "argmax": "{0}.argmax(*{axes})",
    "argmin": "{0}.argmin(*{axes})",
    "clamp": "np.minimum(np.maximum({1}, {0}), {2})",
    "convert_element_type": _convert,
    "dim_as_value": "{dim}",
    "div": lambda eqn: (
        "{0} / {1}" if _aval(eqn.invars[0]).dtype.kind == "f" else "({0} - np.fmod({0}, {1})) // {1}"
    ),
    "dot_general": "dot(np.asarray({0}, {dtype}), np.asarray({1}, {dtype}), {dimension_numbers})",
    "integer_pow": "{0} ** {y}",
    "iota": lambda eqn: (
        "np.arange({shape}[0], dtype={dtype})"
        if len(eqn.params["shape"]) == 1
        else "broadcast(np.indices({shape}, sparse=True)[{dimension}].astype({dtype}), {shape})"
    ),
    "is_finite": "np.isfinite({0})",
    "logistic": "1 / (1 + np.exp(-{0}))",
    "max": "np.maximum({0}, {1})",
    "min": "np.minimum({0}, {1})",
    "neg": "-{0}",
    "not": "~{0}",
    "pow": "np.power({0}, {1})",
    "reduce_and": "np.bitwise_and.reduce({0}, {axes})",
    "reduce_max": _extreme("maximum"),
    "reduce_min": _extreme("minimum"),
    "reduce_or": "np.bitwise_or.reduce({0}, {axes})",
    "reduce_prod": "np.multiply.reduce({0}, {axes})",
    "reduce_sum": "np.add.reduce({0}, {axes})",
    "rem": "np.fmod({0}, {1})",
    "round": lambda eqn: "np.rint({0})" if eqn.params["rounding_method"] else "round_away({0})",
    "rsqrt": "1 / np.sqrt({0})",
    "scatter-add": _scatter("np.add"),
    "scatter-max": _scatter("np.maximum"),
    "scatter-min": _scatter("np.minimum"),
    "scatter-mul": _scatter("np.multiply"),
    "sign": "np.where({0} == 0, {0}, np.sign({0}))",
    "size": "asarray({size}, {dtype})",
    "sort": "sort({all}, {dimension}, {num_keys})",
    "top_k": "top_k({0}, {k}, {axis})",
}
BROADCASTING = {*_INFIX, "clamp", "div", "max", "min", "pow", "rem", "select_n"}
TYPED = {*MOVES, *_UNARY, *BROADCASTING, "not"}
"""The primitives whose rules give the right type as they are, unless the result is a scalar."""
EXACT = {"convert_element_type", "copy", "reduce_precision", "size", "stop_gradient"}
"""Those whose rules give an array of the right type even then."""
