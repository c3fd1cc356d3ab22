"""Run-time integers as expressions in symbols. That shows which sizes are equal, and their bounds."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import Error
from tf2xla_py.jaxprs import body_of
from tf2xla_py.jaxprs.numpy_code import Code
from tf2xla_py.jaxprs.numpy_rules import MOVES
from tf2xla_py.jaxprs.padding import Bounds, Dim
from tf2xla_py.jaxprs.padding.bounds import Span, symbols_in
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, Literal
from tf2xla_py.jaxprs.x64 import replaced
from tf2xla_py.registry import Opaque, Value
from tf2xla_py.registry.binding import Binding
from tf2xla_py.registry.inputs import Mode
from tf2xla_py.translator.context import Context
from tf2xla_py.translator.origins import Step
from tf2xla_py.translator.values import SMALL, PaddedArray, dtype_of, fits, is_static, is_symbolic, is_traced

_ANY = (-(2**64), 2**64)
_SYMBOL = re.compile(r"\bn\d+\b")
_LONGEST_EXPRESSION = 400
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FORMS = {
    **{name: f"where({{}} {sign} {{}}, 1, 0)" for name, sign in _COMPARISONS.items()},
    **{"add": "({} + {})", "sub": "({} - {})", "mul": "({} * {})", "neg": "(0 - {})"},
    **{"max": "max({}, {})", "min": "min({}, {})", "select_n": "where({0}, {2}, {1})"},
    "floor_divide": "({} // {})",
    "remainder": "({} % {})",
}
_ON_BOOLEANS = {"and": "min({}, {})", "or": "max({}, {})", "not": "(1 - {})"}
_REDUCTIONS = {"sum": ("add", 0), "prod": ("mul", 1), "and": ("min", 1), "or": ("max", 0)}
_PICKS = {"ExpandDims", "Gather", "GatherNd", "GatherV2", "Max", "Min", "Reshape", "Squeeze", "StridedSlice"}
"""Each element of the result is one of the first input's."""


def is_countable(value: Value) -> bool:
    """Whether it may be, or decide, a shape."""
    is_integer = not isinstance(value, Opaque) and np.can_cast(value.dtype, np.int64)
    return is_integer and fits(value.shape, SMALL)


def renamed(dims: Any, names: dict[str, str]) -> Any:
    """In a tree of tuples. A symbol that `names` lacks gets the next name, starting with n0."""
    if isinstance(dims, tuple):
        return tuple(renamed(x, names) for x in dims)
    if not isinstance(dims, str):
        return dims
    return _SYMBOL.sub(lambda match: names.setdefault(match[0], f"n{len(names)}"), dims)


class Symbols:
    """Those of one translation. The entries of an array are a NumPy array of `Dim`s."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._spans: dict[str, Span] = {}
        self._places: dict[str, tuple[Array, int]] = {}
        self._entries: dict[int, tuple[Array, np.ndarray]] = {}
        self.assumptions: list[str] = []
        """What holds in the branch that is being translated."""

    def __contains__(self, value: Value) -> bool:
        return id(value) in self._entries

    def value(self, symbol: str) -> Array:
        array, index = self._places[symbol]
        return lax.index_in_dim(jnp.ravel(array), index, keepdims=False) if array.ndim else array

    def bounds(self, dims: Iterable[Dim], assumes: bool = True) -> Bounds:
        names = frozenset[str]().union(*map(symbols_in, dims))
        guards = [x for x in self.assumptions if assumes and symbols_in(x) <= names]
        return _bounds(tuple((name, self._spans[name]) for name in sorted(names)), tuple(guards))

    def simplified(self, dim: Dim) -> Dim:
        return self.bounds([dim]).dim(dim)

    def span(self, value: Value) -> Span:
        """Of all the elements of an array."""
        if not (is_traced(value) and is_countable(value)):
            return self._span_by_origin(value)
        lows, highs = zip((0, 0), *(self.bounds([x], False).span(x) for x in self.entries(value).flat))
        return min(lows[1:] or lows), max(highs[1:] or highs)

    def shape(self, x: PaddedArray) -> tuple[Dim, ...]:
        def dim(size: Value, bound: int) -> Dim:
            found = self.entries(size, (0, bound)).item()
            low, high = self.bounds([found]).span(found)
            return self.simplified(found if 0 <= low <= high <= bound else f"min(max({found}, 0), {bound})")

        return tuple(n if size is None else dim(size, n) for size, n in zip(x.sizes, x.array.shape))

    def entries(self, value: Value, span: Span | None = None) -> np.ndarray:
        """`span` is for a value that nothing else is known about."""
        if is_static(value := self._ctx.peek(value)):
            return value.astype(np.int64).astype(object)
        if value not in self:
            found = None if span else self._derived(value)
            self.define(value, [None] * value.size if found is None else found.flat, span)
        return self._entries[id(value)][1]

    def define(self, value: Array, dims: Iterable[Dim | None], span: Span | None = None) -> None:
        """An entry gets a symbol of its own if it is None, or if it is too much to analyse."""

        def entry(index: int, dim: Dim | None) -> Dim:
            if dim is None:
                return symbol(index, span or self._span_by_origin(value))
            bounds = self.bounds([dim], assumes=False)
            is_simple = dim in self._spans or bounds.can_try_all(bounds.symbols)
            is_exact = _unless_wrapped(bounds.span(dim), value.dtype) == bounds.span(dim)
            if is_simple and is_exact and len(str(dim)) <= _LONGEST_EXPRESSION:
                return bounds.dim(dim)
            return symbol(index, span or bounds.span(dim))

        def symbol(index: int, span: Span) -> str:
            name = f"n{len(self._spans)}"
            self._spans[name], self._places[name] = _unless_wrapped(span, value.dtype), (value, index)
            return name

        found = np.array([entry(*pair) for pair in enumerate(dims)], object)
        self._entries[id(value)] = value, found.reshape(value.shape)

    def _derived(self, value: Array) -> np.ndarray | None:
        """By the node that computed it, if that is arithmetic on a few integers."""
        step = self._ctx.origins.of(value)
        if not (isinstance(step, Step) and isinstance(step.binding, Binding)):
            return None
        if not all(map(is_countable, step.inputs)):
            return None
        inputs = list(map(self._ctx.peek, step.inputs))
        places = [
            i for i, x in enumerate(inputs) if is_traced(x) or step.binding.parameters[i].mode is Mode.ARRAY
        ]
        arrays = [inputs[i] for i in places]
        specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
        try:
            trace = self._ctx.cached_trace(step.binding, replaced(inputs, places, specs))
        except Error:  # The kernel had looked at where an input came from.
            return None
        results = _evaluate(trace.jaxpr, list(map(self.entries, arrays)))
        outputs = [x for x, static in zip(step.outputs, trace.outputs) if static is None]
        return next((result for x, result in zip(outputs, results) if x is value), None)

    def _span_by_origin(self, value: Value) -> Span:
        if is_symbolic(value):
            return _ANY
        if is_static(value):
            return (int(value.min()), int(value.max())) if value.size else (0, 0)
        if (counter := self._ctx.counters.get(id(value))) and {*map(type, counter[1])} == {int}:
            return counter[1]
        step = self._ctx.origins.of(value)
        found = self._span_of_result(step.op, step.inputs) if isinstance(step, Step) and step.op else _ANY
        return _unless_wrapped(found, value.dtype)

    def _span_of_result(self, op: str, inputs: Sequence[Value]) -> Span:
        first = PaddedArray.of(inputs[0]).array
        if not all(isinstance(size, int) for size in first.shape):
            return _ANY
        if op in ("ArgMax", "ArgMin"):
            return 0, max(first.shape)
        if first.dtype.kind not in "iub":
            return _ANY
        if op in _PICKS or op == "Cast":
            return self.span(inputs[0])
        if op == "Sum":
            low, high = self.span(inputs[0])
            return min(low * first.size, 0), max(high * first.size, 0)
        if op in ("Minimum", "Maximum"):
            low, high = map(min if op == "Minimum" else max, *map(self.span, inputs))
            return low, high
        return _ANY


def _unless_wrapped(span: Span, dtype: np.dtype) -> Span:
    """All of the type's values, if it cannot hold those of the span."""
    least, most = (0, 1) if dtype == np.bool_ else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    return span if least <= span[0] <= span[1] <= most else (least, most)


@functools.lru_cache(1024)
def _bounds(spans: tuple[tuple[str, Span], ...], guards: tuple[str, ...]) -> Bounds:
    return Bounds(dict(spans), guards)


def _evaluate(closed: ClosedJaxpr, args: Sequence[np.ndarray]) -> list[np.ndarray | None]:
    """The entries of each result, or None where some step has no form."""
    jaxpr = closed.jaxpr
    env: dict[Any, Any] = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args]))

    def read(atom: Any) -> np.ndarray | None:
        x = atom.val if isinstance(atom, Literal) else env[atom]
        if x is None or dtype_of(atom.aval).kind not in "iub":
            return None
        return x if getattr(x, "dtype", None) == np.object_ else np.asarray(x).astype(np.int64).astype(object)

    for eqn in jaxpr.eqns:
        operands = list(map(read, eqn.invars))
        results = None if any(x is None for x in operands) else _apply(eqn, operands)
        env.update(zip(eqn.outvars, results or [None] * len(eqn.outvars)))
    return list(map(read, jaxpr.outvars))


def _apply(eqn: JaxprEqn, args: list[Any]) -> list[Any] | None:
    name = eqn.params.get("name", eqn.primitive.name)  # That of a primitive, or of a jax.numpy function.
    is_boolean = dtype_of(eqn.outvars[0].aval) == np.bool_
    if name == "convert_element_type":
        return [_elementwise(_FORMS["ne"], args[0], 0) if is_boolean else args[0]]
    if form := (_FORMS | _ON_BOOLEANS if is_boolean else _FORMS).get(name):
        return [_elementwise(form, *args)]
    if name.startswith("reduce_") and (reduction := _REDUCTIONS.get(name.removeprefix("reduce_"))):
        combine = np.frompyfunc(_FORMS[reduction[0]].format, 2, 1, identity=reduction[1])
        return [np.asarray(combine.reduce(args[0], eqn.params["axes"]), object)]
    if (body := body_of(eqn)) is not None:
        return _evaluate(body, args)
    indices = args[1:] if name in ("gather", "dynamic_slice") else []
    if (
        name not in MOVES
        or name in ("scatter", "dynamic_update_slice")
        or any(str in map(type, x.flat) for x in indices)
    ):
        return None
    code, names = Code(), [f"x{index}" for index in range(len(args))]
    code.lines.append(f"return {code.expression(eqn, names)}")
    results = code.function(names)(*args[: len(args) - len(indices)], *(x.astype(np.int64) for x in indices))
    return [np.asarray(x, object) for x in (results if eqn.primitive.multiple_results else [results])]


def _elementwise(form: str, *args: Any) -> np.ndarray:
    return np.asarray(np.frompyfunc(form.format, len(args), 1)(*args), object)
