"""The translator's loop, for a graph in which data decides sizes."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.graph import IDENTITY_OPS, Function, FunctionRef, Node
from tf2xla_py.jaxprs.padding import Bounds, Dim, fit
from tf2xla_py.jaxprs.padding.bounds import WIDE
from tf2xla_py.registry import Opaque, Value
from tf2xla_py.registry.binding import Binding, bind
from tf2xla_py.registry.inputs import Mode
from tf2xla_py.registry.kernel import BOUNDED_KERNELS, BUILT_IN
from tf2xla_py.translator.bounded.node import Entries, Output, PaddedNode, Traced, ValueNeeded
from tf2xla_py.translator.bounded.symbols import Symbols, is_countable, renamed
from tf2xla_py.translator.context import Context
from tf2xla_py.translator.fold import Operand
from tf2xla_py.translator.origins import Step
from tf2xla_py.translator.state import RNG, Kind, Variable, reachable
from tf2xla_py.translator.values import (
    SMALL,
    HostOnly,
    PaddedArray,
    dtype_of,
    is_static,
    is_symbolic,
    is_traced,
)


class BoundedContext(Context):
    """A node that sees no such size is translated as ever. Any other goes through the padding pass."""

    pads = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._symbols = Symbols(self)
        self._nodes: dict[Hashable, PaddedNode] = {}
        """A detector repeats its nodes for each class."""

    def call(self, function: Function | FunctionRef, args: Sequence[Value]) -> list[Value]:
        return list(map(self._settled, super().call(function, args)))

    def span(self, value: Value) -> tuple[int, int] | None:
        low, high = self._symbols.span(value)
        return (low, high) if high < WIDE else None

    def promise(self, value: Value, low: Any, high: Any) -> None:
        if is_traced(value) and isinstance(high, int):
            self._symbols.entries(value, (low, high))

    @contextlib.contextmanager
    def assuming(self, choice: Value, position: int) -> Iterator[None]:
        outer = self._symbols.assumptions
        if choice in self._symbols and choice.dtype == np.bool_:
            self._symbols.assumptions = [*outer, f"{self._symbols.entries(choice).item()} == {position}"]
        try:
            yield
        finally:
            self._symbols.assumptions = outer

    def _run(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        inputs, state = list(map(self._settled, inputs)), dict(self.state)
        plain = self.bind(node, tuple(map(dtype_of, inputs)))
        kernel = BOUNDED_KERNELS.get(node.op) if plain.kernel is BUILT_IN.get(node.op) else None
        binding = bind(kernel, node.attrs, tuple(map(dtype_of, inputs))) if kernel else plain
        passes_on = _passes_on(node, plain, inputs)
        if PaddedArray not in map(type, inputs) or (passes_on and not kernel):
            try:
                outputs = super()._run(node, inputs)
            except DynamicShapeError:
                if (passes_on and not kernel) or HostOnly in map(type, inputs):
                    raise
                self.state = state
            else:
                follows_sizes = any(x in self._symbols for x in inputs) and plain.kernel.is_foldable
                return [self._folded(x) for x in outputs] if follows_sizes else outputs
        inputs = self.read_references(binding, inputs)
        with jax.named_scope(node.name):
            outputs = self.invoke(binding, inputs) if passes_on else self._run_padded(binding, inputs)
        if plain.kernel.is_foldable:
            self.origins.add_step(Step(_never_folds, inputs, outputs, node.op))
        return outputs

    def _settled(self, value: Value) -> Value:
        """A plain array, if here its sizes have only one value."""
        if not isinstance(value, PaddedArray) or str in map(type, shape := self._symbols.shape(value)):
            return value
        return fit(value.array, shape)  # type: ignore[arg-type]

    def _folded(self, value: Value) -> Value:
        """In NumPy if its entries have only one value, as does the 4 in the shape of some boxes."""
        if not (is_traced(value) and is_countable(value)):
            return value
        dims = list(map(self._symbols.simplified, self._symbols.entries(value).flat))
        return value if str in map(type, dims) else np.array(dims).astype(value.dtype).reshape(value.shape)

    def _run_padded(self, binding: Binding, values: Sequence[Value]) -> list[Value]:
        inputs = [self._described(x, p.mode) for x, p in zip(values, binding.parameters)]
        while True:
            try:
                return self._apply(binding, inputs, values)
            except ValueNeeded as need:
                inputs[need.position] = self._needed(binding, values[need.position], need)

    def _described(self, value: Value, mode: Mode) -> Any:
        if isinstance(value, PaddedArray):
            return Traced(self._symbols.shape(value), value.dtype)
        is_kept = is_static(value) and (
            value.dtype.hasobject or (value.size <= SMALL and mode is not Mode.ARRAY)
        )
        if is_kept or isinstance(value, Opaque):
            return value
        if not all(isinstance(size, int) for size in value.shape) or is_symbolic(value):
            raise DynamicShapeError("a size that depends on data needs a bound that is no symbol")
        return Traced(value.shape, value.dtype)

    def _needed(self, binding: Binding, value: Value, need: ValueNeeded) -> Any:
        """An input as a constant, or else as symbols."""
        try:
            return self.known(value, need.what, need.from_feeds)
        except DynamicShapeError:
            if not is_countable(value) or binding.kernel.dynamic or binding.kernel.host:
                raise
        return Entries(tuple(self._symbols.entries(value).flat), value.shape, value.dtype)

    def _apply(self, binding: Binding, inputs: Sequence[Any], values: Sequence[Value]) -> list[Value]:
        is_random = binding.kernel.schema.stateful and binding.kernel.takes_context
        state = reachable(self.state, values, [RNG] * is_random)
        dims = [dim for x in inputs if isinstance(x, Traced | Entries) for dim in _dims(x)]
        bounds, names = self._symbols.bounds(dims), dict[str, str]()
        inputs = [_renamed(x, names) for x in inputs]
        spans = {new: bounds.symbols[old] for old, new in names.items()}
        guards = renamed(tuple(bounds.guards), names)
        key = binding, *(Operand.of(x) if is_static(x) else x for x in inputs), *spans.values(), guards
        if state or (node := self._nodes.get(key)) is None:
            node = self._nodes[key] = PaddedNode(
                self.source, self.node, binding, inputs, state, Bounds(spans, guards)
            )

        args = [getattr(x, "array", x) for x, form in zip(values, inputs) if isinstance(form, Traced)]
        arrays, sizes, failure = node.run(
            {new: self._symbols.value(old) for old, new in names.items()},
            list(map(self.array, [*args, *jax.tree.leaves(state)])),
        )
        for code, message in enumerate(node.messages):
            self.check(failure != code, renamed(message, dict.fromkeys(spans, "?")))
        originals, rest = {new: old for old, new in names.items()}, iter(sizes)
        outputs = [self._result(x, array, rest, originals) for x, array in zip(node.outputs, arrays)]
        for key in reversed(node.updated):
            if isinstance(value := outputs.pop(), PaddedArray):
                raise DynamicShapeError(f"the shape of {key} would depend on data")
            self.state[key] = value
        return outputs

    def _result(self, output: Output, array: Any, sizes: Iterator[Any], names: dict[str, str]) -> Value:
        def size(dim: Dim | None, bound: int) -> Any:
            self._symbols.define(value := next(sizes), [renamed(dim, names)], (0, bound))
            return value

        if output.entries is not None:
            self._symbols.define(array, renamed(output.entries, names))
            return self._folded(array)
        found = [None if isinstance(dim, int) else size(dim, n) for dim, n in zip(output.shape, output.bound)]
        return self._settled(PaddedArray(array, tuple(found)))


def _passes_on(node: Node, binding: Binding, inputs: Sequence[Value]) -> bool:
    """Whether the node only hands arrays on or stores them, as control flow and lists do."""
    holders = [x for x in inputs if isinstance(x, Opaque) and not isinstance(x, PaddedArray)]
    return (
        node.op in IDENTITY_OPS
        or any(node.functions())
        or not {dtypes.VARIANT, dtypes.RESOURCE}.isdisjoint(binding.output_types)
        or any(not isinstance(x, Variable) or x.kind is Kind.TEMPORARY for x in holders)
        or "element_shape" in binding.attrs
    )


def _dims(x: Traced | Entries) -> tuple[Dim, ...]:
    return x.items if isinstance(x, Entries) else x.shape


def _renamed(x: Any, names: dict[str, str]) -> Any:
    if isinstance(x, Entries):
        return dataclasses.replace(x, items=renamed(x.items, names))
    return dataclasses.replace(x, shape=renamed(x.shape, names)) if isinstance(x, Traced) else x


def _never_folds(inputs: Sequence[np.ndarray]) -> Any:
    raise DynamicShapeError("it depends on a size that data decides")
