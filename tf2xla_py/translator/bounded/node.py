"""One kernel on padded arrays: a padded trace for each case, and a run-time choice among those."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.errors import DynamicShapeError, Error, InvalidArgumentError
from tf2xla_py.graph import Node
from tf2xla_py.jaxprs import padding
from tf2xla_py.jaxprs.padding import Bounds, Dim, Sizes
from tf2xla_py.jaxprs.padding.bounds import WIDE
from tf2xla_py.jaxprs.sizes import Size
from tf2xla_py.jaxprs.unstable import ClosedJaxpr
from tf2xla_py.registry import Opaque, Value
from tf2xla_py.registry.binding import Binding
from tf2xla_py.translator.bounded import cases
from tf2xla_py.translator.bounded.cases import Case
from tf2xla_py.translator.context import CURRENT, Context, Source
from tf2xla_py.translator.state import STATUS, Key, State
from tf2xla_py.translator.values import SMALL, PaddedArray, dtype_of, is_static, static_ints

_MAX_ELEMENTS = 1 << 30
_UNFORESEEN = "the sizes are of a kind that this program was not compiled for"


@dataclasses.dataclass(frozen=True)
class Traced:
    """An input that is an argument of the trace."""

    shape: tuple[Dim, ...]
    dtype: np.dtype


@dataclasses.dataclass(frozen=True)
class Entries:
    """An input that the kernel gets as a static array of symbolic sizes."""

    items: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: np.dtype


class ValueNeeded(Exception):
    """The kernel asks for the value of a `Traced` input."""

    def __init__(self, position: int, what: str, from_feeds: bool) -> None:
        self.position, self.what, self.from_feeds = position, what, from_feeds


class Output(NamedTuple):
    shape: tuple[Dim | None, ...]
    """None for a size that the kernel counts."""
    bound: tuple[int, ...]
    dtype: np.dtype
    entries: tuple[Dim, ...] | None = None
    """If they follow from the sizes."""


class _Trace(NamedTuple):
    jaxpr: ClosedJaxpr
    """To each output, then to the sizes that the kernel counts, then to the conditions of the checks."""
    outputs: list[Value]
    updated: list[Key]
    """The state that the last outputs are."""
    messages: list[str]


class PaddedNode:
    """`inputs` are `Traced`, `Entries`, or values as they are. `state` follows them as traced arguments."""

    def __init__(
        self,
        source: Source,
        node: Node,
        binding: Binding,
        inputs: Sequence[Any],
        state: State,
        bounds: Bounds,
    ) -> None:
        self._probe = functools.partial(_Probe, source, node, binding)
        self._inputs, self._state, self._bounds = inputs, state, bounds
        arrays = [x for x in inputs if isinstance(x, Traced)]
        reach = max([2 * SMALL, *(int(np.prod(bounds.shape(x.shape))) for x in arrays)])
        self.updated: list[Key] = []
        """The state that some case changes. Its new values are the last outputs."""
        while True:
            self._cases: list[Case[Any]] = cases.split(bounds, min(reach + 2, WIDE // 4), self._trace)
            self._valid: list[Case[_Trace]] = [x for x in self._cases if isinstance(x.trace, _Trace)]
            if all(case.trace.updated == self.updated for case in self._valid):
                break
        if not self._valid:
            raise self._cases[0].trace if self._cases else DynamicShapeError("no size reaches it")
        self.outputs = list(map(self._merged, range(len(self._valid[0].trace.outputs))))
        messages = [x for case in self._cases for x in getattr(case.trace, "messages", [str(case.trace)])]
        self.messages = list(
            dict.fromkeys(messages + [_UNFORESEEN] * (not cases.are_complete(bounds, self._cases)))
        )
        self.run = jax.jit(self._run, inline=True)

    def _trace(self, size: Callable[[Dim], Any]) -> _Trace | InvalidArgumentError:
        def operand(x: Any) -> Any:
            if isinstance(x, Entries):
                items = [size(item) != 0 if x.dtype == np.bool_ else size(item) for item in x.items]
                return static_ints(items, x.dtype).reshape(x.shape)
            return jax.ShapeDtypeStruct(tuple(map(size, x.shape)), x.dtype) if isinstance(x, Traced) else x

        try:
            return self._probe().trace(list(map(operand, self._inputs)), self._state, self.updated)
        except InvalidArgumentError as error:
            return error
        except (Error, ValueNeeded):
            raise
        except Exception as error:
            raise DynamicShapeError(f"its kernel takes no size that depends on data ({error})") from error

    def _merged(self, index: int) -> Output:
        options = [(case, case.trace.outputs[index]) for case in self._valid]
        avals = [PaddedArray.of(x).array for _, x in options]
        if len({x.ndim for x in avals}) > 1:
            raise DynamicShapeError("the rank of its result depends on data")
        bound = tuple(map(max, zip(*(case.bounds.shape(x.shape) for (case, _), x in zip(options, avals)))))
        if np.prod(bound, dtype=float) >= _MAX_ELEMENTS:
            raise DynamicShapeError("the size of its result depends on data, and has no bound")
        shapes = zip(*(x.shape for _, x in options))
        shape = tuple(
            None if any(n is None for n in sizes) else self._choice(sizes, n)
            for sizes, n in zip(shapes, bound)
        )
        values = [x for _, x in options]
        is_known = all(
            is_static(x) and x.shape == bound and x.size <= SMALL and dtype_of(x).kind in "iub"
            for x in values
        )
        entries = tuple(map(self._choice, zip(*(x.ravel().tolist() for x in values)))) if is_known else None
        return Output(shape, bound, dtype_of(values[0]), entries)

    def _choice(self, options: Sequence[Any], bound: int | None = None) -> Dim:
        """The expression that is one of the `options` in each valid case, and never outside of a `bound`."""
        dims = [case.bounds.dim(x) for case, x in zip(self._valid, options)]
        if len(set(dims)) == 1 and isinstance(dims[0], int):
            return dims[0]
        found: Dim = next(str(x) for x in (*filter(lambda x: isinstance(x, Size), options), dims[0]))
        for case, dim in zip(self._valid[::-1], dims[::-1]):
            if not case.bounds.are_equal(found, dim):
                found = f"where({case.condition}, {dim}, {found})"
        low, high = self._bounds.span(found)
        return found if bound is None or 0 <= low <= high <= bound else f"min(max({found}, 0), {bound})"

    def _run(self, values: dict[str, Array], args: list[Array]) -> tuple[list[Array], list[Array], Array]:
        """The outputs, their sizes that are no integers, and the index of the message of a failure, or -1."""
        busy = [case for case in self._valid if not self._is_idle(case)] or self._valid[:1]
        branches = [functools.partial(self._run_case, case, values, args) for case in busy]
        index, other = jnp.int32(-1), jnp.int32(self._code(_UNFORESEEN))
        wide = {name: x.astype(np.int64) for name, x in values.items()}
        for case in self._cases:
            applies = padding.evaluate(case.condition, wide, jnp)
            if id(case) in map(id, busy):
                index = lax.select(applies, np.int32([*map(id, busy)].index(id(case))), index)
            elif (code := self._code(case.trace)) != -1 or _UNFORESEEN in self.messages:
                other = lax.select(applies, np.int32(code), other)
        arrays, counts, failure = lax.switch(index, branches) if busy[1:] else branches[0]()
        if len(busy) < len(self._cases) or _UNFORESEEN in self.messages:
            failure = lax.select(index >= 0, failure, other)
            counts = [lax.select(index >= 0, n, np.int32(0)) for n in counts]
        sizes = Sizes(self._bounds, values)
        rest = iter(counts)
        dims = [dim for x in self.outputs for dim in x.shape if not isinstance(dim, int)]
        return arrays, [next(rest) if dim is None else jnp.asarray(sizes.value(dim)) for dim in dims], failure

    def _code(self, failure: object) -> int:
        is_listed = not isinstance(failure, _Trace) and str(failure) in self.messages
        return self.messages.index(str(failure)) if is_listed else -1

    def _is_idle(self, case: Case[_Trace]) -> bool:
        """Whether all that it computes and checks is empty, so that any other case's padding will do."""
        jaxpr, count = case.trace.jaxpr, len(case.trace.messages)
        avals = [*jaxpr.out_avals[: len(self.outputs)], *jaxpr.out_avals[len(jaxpr.out_avals) - count :]]
        padded = [x for x in case.trace.outputs if isinstance(x, PaddedArray)]
        counted = [n for x in padded for n, size in zip(x.array.shape, x.sizes) if size is not None]
        return all(0 in case.bounds.shape(x.shape) for x in avals) and not any(case.bounds.shape(counted))

    def _run_case(self, case: Case[_Trace], values: dict[str, Array], args: list[Array]) -> Any:
        trace, sizes = case.trace, Sizes(case.bounds, values)
        results = iter(padding.call(trace.jaxpr, sizes, args))
        arrays = [padding.fit(next(results), x.bound) for x in self.outputs]
        counts = [
            next(results) if n is None else jnp.asarray(sizes.value(n))
            for merged, x in zip(self.outputs, trace.outputs)
            for dim, n in zip(merged.shape, x.shape)
            if dim is None
        ]
        failure = jnp.int32(-1)
        for ok, aval, message in zip(list(results)[::-1], trace.jaxpr.out_avals[::-1], trace.messages[::-1]):
            ok = sizes.mask(padding.Padded(ok, tuple(map(case.bounds.dim, aval.shape))), fill=True)
            failure = lax.select(ok.all(), failure, np.int32(self._code(message)))
        return arrays, counts, failure


class _Probe(Context):
    """Traces one kernel with symbolic sizes, and collects its checks."""

    def __init__(self, source: Source, node: Node, binding: Binding) -> None:
        super().__init__(source, {})
        self.node, self._binding = node, binding
        self._checks: list[tuple[Any, str]] = []
        self._positions: dict[int, int] = {}

    def trace(self, operands: Sequence[Any], state: State, updated: list[Key]) -> _Trace:
        """Adds the state that the kernel changes to `updated`."""
        places = [i for i, x in enumerate(operands) if isinstance(x, jax.ShapeDtypeStruct)]
        outputs: list[Value] = []

        def kernel(arrays: list[Array], inner: State) -> list[Any]:
            self._positions = dict(zip(map(id, arrays), places))
            self.state |= inner
            given = dict(zip(places, arrays))
            results = self.invoke(self._binding, [given.get(i, x) for i, x in enumerate(operands)])
            changed = [key for key, x in self.state.items() if key != STATUS and x is not inner.get(key)]
            updated[:] = dict.fromkeys(updated + changed)
            results += [self.state[key] for key in updated]
            if any(isinstance(x, Opaque) and not isinstance(x, PaddedArray) for x in results):
                raise DynamicShapeError("it takes no size that depends on data")
            outputs.extend(jax.tree.map(lambda x: x if is_static(x) else jax.typeof(x), results))
            counts = [n for x in results if isinstance(x, PaddedArray) for n in x.sizes if n is not None]
            arrays = [self.array(getattr(x, "array", x)) for x in results]
            return [*arrays, *counts, *(ok for ok, _ in self._checks)]

        token = CURRENT.set(self)
        try:
            jaxpr = jax.make_jaxpr(kernel)([operands[i] for i in places], state)
        finally:
            CURRENT.reset(token)
        return _Trace(jaxpr, outputs, [*updated], [message for _, message in self._checks])

    def known(self, value: Value, what: str, from_feeds: bool = True) -> np.ndarray:
        if id(value) in self._positions:
            raise ValueNeeded(self._positions[id(value)], what, from_feeds)
        return super().known(value, what, from_feeds)

    def check(self, ok: Any, message: str) -> None:
        if isinstance(ok, jax.Array):
            self._checks.append((ok, message))
        else:
            super().check(ok, message)
