"""The shapes of a node's outputs, from a trace of its kernel."""

import collections
import contextlib
import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.builder.facts import Facts, combined, common
from tf2xla_py.errors import Error, InvalidArgumentError, require
from tf2xla_py.graph import IDENTITY_OPS, PLACEHOLDER_OPS, VARIABLE_OPS, GraphData, Node
from tf2xla_py.jaxprs.numpy_code import BYTES
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.sizes import Guards, Size
from tf2xla_py.passes.library import Library
from tf2xla_py.registry import KERNELS, Opaque
from tf2xla_py.registry.binding import Binding, bind
from tf2xla_py.registry.inputs import STATIC_MODES, Mode
from tf2xla_py.registry.schema import Shape
from tf2xla_py.runtime.mesh import outside_meshes
from tf2xla_py.translator import Context, Variable, static_ints
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.control.forms import zeros
from tf2xla_py.translator.draws import NO_KEY, first_state
from tf2xla_py.translator.state import RNG
from tf2xla_py.translator.values import SMALL, dtype_of, fits, is_static

RECORDED = ("output_shapes", "_output_shapes")
"""The attributes in which TensorFlow notes the shapes that it has inferred."""

_PASS_ON = IDENTITY_OPS | {"Enter", "Exit", "NextIteration"}
_EXAMPLE = 5040
"""What an unknown size is first taken to be: larger than any window, and divisible by most strides."""
_MAX_TRACES = 16
_MAX_SAMPLE = 1 << 12
_SYMBOL = re.compile(r"\b(?:size|entry)\d+_\d+\b")
_UNEQUAL = re.compile(r"not (.*) == (.*)|(?!not )(.*) != (.*)")

Examples = dict[str, int]


def infer(node: Node, types: Sequence[np.dtype], inputs: Sequence[Facts], strict: bool) -> list[Facts]:
    """One for each of the outputs' `types`. If `strict`, it refuses inputs that fit for no size."""
    found = _by_rule(node, inputs, len(types))
    if found is None:
        try:
            found = _by_kernel(node, inputs)
        except InvalidArgumentError as error:
            if strict:
                raise InvalidArgumentError(f"{node.op}{_SYMBOL.sub('?', str(error))}") from None
    if found is None or len(found) != len(types):
        found = list(map(Facts, types))
    for shapes in [(_declared(node),)] * (node.op == "EnsureShape") + list(map(node.attrs.get, RECORDED)):
        if isinstance(shapes, tuple) and len(shapes) == len(found):
            found = [x._replace(shape=combined(x.shape, shape)) for x, shape in zip(found, shapes)]
    return [x if dtype == dtypes.UNKNOWN else x._replace(dtype=dtype) for x, dtype in zip(found, types)]


def _by_rule(node: Node, inputs: Sequence[Facts], count: int) -> list[Facts] | None:
    """For the ops that a trace says nothing about."""
    op, declared = (
        node.op.removeprefix("Ref"),
        Facts(node.attrs.get("dtype", dtypes.UNKNOWN), _declared(node)),
    )
    if op == "Const":
        return [Facts.of(node.attrs["value"])]
    if op == "VarHandleOp":
        return [Facts(dtypes.RESOURCE, (), variable=declared)]
    if op in (*PLACEHOLDER_OPS, *VARIABLE_OPS, "PlaceholderWithDefault"):
        return [declared]
    if op == "Where" and inputs:
        rank = None if inputs[0].shape is None else len(inputs[0].shape)
        return [Facts(np.dtype(np.int64), (None, rank))]
    if op in _PASS_ON:
        return list(inputs)
    if op in ("Switch", "_SwitchN"):
        return list(inputs[:1]) * count
    if op == "Merge" and inputs:
        shape = functools.reduce(common, [x.shape for x in inputs])
        return [Facts(inputs[0].dtype, shape), Facts(np.dtype(np.int32), ())]
    return None


def _declared(node: Node) -> Shape:
    shape = node.attrs.get("shape")
    return None if node.op == "Variable" and not shape else shape  # To that op, () is unknown.


def _by_kernel(node: Node, inputs: Sequence[Facts]) -> list[Facts] | None:
    if node.op == "Reshape" and inputs and inputs[0].shape is None:
        inputs = [Facts(inputs[0].dtype, (None,)), *inputs[1:]]
    if node.op not in KERNELS or node.functions() or not all(map(_is_traceable, inputs)):
        return None
    try:
        binding = bind(KERNELS[node.op], node.attrs, tuple(x.dtype for x in inputs))
    except Error:
        return None
    if binding.kernel.host or binding.kernel.dynamic:
        return None if binding.kernel.is_custom else _by_samples(binding, tuple(inputs))
    if not all(x.entries is not None for x in inputs):  # Nothing folds, so fewer traces will do.
        modes = [parameter.mode for parameter in binding.parameters]
        inputs = [
            x._replace(entries=None) if m is Mode.ARRAY and not _is_shape(x) else x
            for x, m in zip(inputs, modes)
        ]
    if found := _outputs(binding, tuple(inputs)):
        return found
    # A subscript that data decides need not decide the result's shape.
    is_data = [
        p.mode is Mode.MAYBE_STATIC and None in (x.entries or ()) for x, p in zip(inputs, binding.parameters)
    ]
    with contextlib.suppress(InvalidArgumentError):
        return _outputs(binding, tuple(x._replace(entries=None) if d else x for x, d in zip(inputs, is_data)))
    return None


def _is_traceable(facts: Facts) -> bool:
    array = facts.variable or facts
    return array.shape is not None and (dtypes.is_numeric(array.dtype) or array.dtype == dtypes.STRING)


def _is_shape(facts: Facts) -> bool:
    """Whether it could be one, or a part of one."""
    shape = facts.shape
    return facts.dtype.kind == "i" and shape is not None and None not in shape and fits(shape, SMALL)


@functools.lru_cache(4096)
def _outputs(binding: Binding, inputs: tuple[Facts, ...]) -> list[Facts] | None:
    """Each unknown size is a symbol. If the kernel refuses, its guards say what other sizes to try."""
    pending, refusal, is_certain = collections.deque[Examples]([{}]), None, True
    for _ in range(_MAX_TRACES):
        trace = _Trace(binding, inputs, chosen := pending.popleft())
        try:
            outputs = trace.outputs()
        except InvalidArgumentError as error:
            refusal = refusal or error
        except Exception:  # Not every kernel can take symbols. A real fault shows in the translation.
            return _by_examples(binding, inputs)
        else:
            return _checked(outputs, _Trace(binding, inputs, chosen, 1)) if trace.examples else outputs
        for solution in _other_examples(trace):
            is_certain &= solution is not None
            pending += [chosen | solution] if solution and solution.keys().isdisjoint(chosen) else []
        is_certain &= not any(name.startswith("entry") for name in trace.examples)
        if not pending:
            break
    if not trace.examples or (is_certain and not pending and not _fits_plain_sizes(binding, inputs)):
        cause = str(refusal).partition(f" = {binding.kernel.op}")[2]
        blames_unknown = _SYMBOL.search(re.sub(r"\[.*?\]|\(.*?\)", "", cause))
        has_handles = binding.kernel.takes_values and any(x.dtype == dtypes.STRING for x in inputs)
        if not (blames_unknown or has_handles):
            raise InvalidArgumentError(cause)
    return _by_examples(binding, inputs)


def _fits_plain_sizes(binding: Binding, inputs: tuple[Facts, ...]) -> bool:
    """A comparison by hash, as in a set of shapes, leaves no guard."""
    for size in {1, *(n for x in inputs for n in (x.variable or x).shape or () if n)}:
        with contextlib.suppress(Exception):
            _Trace(binding, inputs, {}, size, is_symbolic=False).outputs()
            return True
    return False


def _checked(outputs: list[Facts], other: "_Trace") -> list[Facts]:
    """What also holds for other sizes: a slice of 5 rows has fewer if its input does."""
    with contextlib.suppress(Exception):
        return list(map(_agreed, outputs, other.outputs()))
    return outputs


def _agreed(a: Facts, b: Facts) -> Facts:
    if a.entries is None or b.entries is None or a.shape != b.shape:
        return a._replace(shape=common(a.shape, b.shape), entries=None)
    return a._replace(entries=common(a.entries, b.entries))


def _by_examples(binding: Binding, inputs: tuple[Facts, ...]) -> list[Facts] | None:
    """What two traces with plain sizes agree on."""
    with contextlib.suppress(Exception):
        small, large = (_Trace(binding, inputs, {}, size, is_symbolic=False).outputs() for size in (24, 120))
        return _checked(list(map(_agreed, small, large)), _Trace(binding, inputs, {}, 1, is_symbolic=False))
    return None


@functools.lru_cache(4096)
def _by_samples(binding: Binding, inputs: tuple[Facts, ...]) -> list[Facts] | None:
    """Runs a kernel that needs values on zeros. Where data decides the sizes, that shows only the ranks."""

    def run(size: int) -> list[Facts]:
        shapes = [[size if n is None else n for n in x.shape or ()] for x in inputs]
        require(all(fits(shape, _MAX_SAMPLE) for shape in shapes), "too large for a sample")
        arrays = [
            zeros(tuple(shape), x.dtype)
            if None in (x.entries or [None])
            else np.array(x.entries, x.dtype).reshape(shape)
            for x, shape in zip(inputs, shapes)
        ]
        with tracing():
            results = _Trace(binding, inputs, {}).run(
                Node("", binding.kernel.op, attrs=binding.attrs), arrays
            )
        return [Facts(dtype_of(x), (None,) * x.ndim if binding.kernel.dynamic else x.shape) for x in results]

    with contextlib.suppress(Exception):
        return list(map(_agreed, run(2), run(3)))
    return None


def _other_examples(trace: "_Trace") -> Iterator[Examples | None]:
    """For each equality that failed, a size that meets it. None if there may be one that is not found."""
    for age, guard in enumerate(reversed(trace.guards)):
        symbols = list(dict.fromkeys(_SYMBOL.findall(guard)))
        if not (unequal := _UNEQUAL.fullmatch(guard)):
            is_too_large = not age and not _holds(guard, dict.fromkeys(symbols, 1))
            if is_too_large or (len(symbols) > 1 and "==" not in guard and "!=" not in guard):
                yield None
            continue
        left, right = filter(None, unequal.groups())
        if right == "0" and "-" not in left:  # It asks only whether a tensor is empty.
            continue
        numbers = [*{1, *map(int, re.findall(r"\b[1-9]\d*", guard))}]
        sizes = {abs(x) for m in numbers for n in numbers for x in (m // n, m - n, m + n, m * _EXAMPLE)}
        equality = compile(f"{left} == {right}", "guard", "eval")
        choices = [{symbol: size} for symbol in symbols for size in sorted(sizes - {0})]
        solutions = [x for x in choices if _holds(equality, trace.examples | x)]
        yield from solutions[:2]
        if not solutions:
            yield None


def _holds(condition: Any, examples: dict[str, int]) -> bool:
    with contextlib.suppress(ZeroDivisionError):
        return eval(condition, examples)
    return False


class _Trace(Context):
    """Translates one node. An unknown size is as `chosen` has it, or else `usual`."""

    def __init__(
        self,
        binding: Binding,
        inputs: Sequence[Facts],
        chosen: Examples,
        usual: int = _EXAMPLE,
        is_symbolic: bool = True,
    ) -> None:
        super().__init__(Source(Library(GraphData())), {RNG: first_state(NO_KEY, counters=1)}, checks=False)
        self.guards, self.examples = Guards(), dict[str, int]()
        self._binding, self._facts = binding, inputs
        self._chosen, self._usual, self._is_symbolic = chosen, usual, is_symbolic

    def outputs(self) -> list[Facts]:
        operands = [self._operand(position, x.variable or x) for position, x in enumerate(self._facts)]
        found: list[Facts] = []

        def translate(*tracers: Any) -> None:
            rest = iter(tracers)
            values = [self._held(i, x if is_static(x) else next(rest)) for i, x in enumerate(operands)]
            node = Node("", self._binding.kernel.op, attrs=self._binding.attrs)
            results = [x if x.dtype == dtypes.RESOURCE else self.contents(x) for x in self.run(node, values)]
            found.extend(Facts(x.dtype) if isinstance(x, Opaque) else Facts.of(x) for x in results)

        with tracing(), outside_meshes(), self.guards:
            jax.make_jaxpr(translate)(*[x for x in operands if not is_static(x)])
        return found

    def check(self, ok: Any, message: str) -> None:
        """A check is about values, and fails only the calls that get there."""

    def _operand(self, position: int, facts: Facts) -> Any:
        shape, entries = self._sizes(f"size{position}", facts.shape or ()), facts.entries
        mode = self._binding.parameters[position].mode
        is_packed = self._binding.kernel.op in ("Pack", "ConcatV2")
        if entries is None and _is_shape(facts) and self._is_symbolic and (mode in STATIC_MODES or is_packed):
            entries = (None,) * math.prod(shape)
        if entries is None:
            return jax.ShapeDtypeStruct(shape, BYTES if facts.dtype == dtypes.STRING else facts.dtype)
        if None in entries:
            return static_ints(self._sizes(f"entry{position}", entries), facts.dtype).reshape(shape)
        return np.array(entries, facts.dtype).reshape(shape)

    def _sizes(self, prefix: str, sizes: Sequence[int | None]) -> list[Any]:
        return [self._unknown(f"{prefix}_{index}") if n is None else n for index, n in enumerate(sizes)]

    def _unknown(self, name: str) -> Size | int:
        least = name.startswith("entry") and self._usual == 1  # An entry may be an offset, and so often 0.
        self.examples[name] = example = self._chosen.get(name, 0 if least else self._usual)
        return Size(name, example, self.guards) if self._is_symbolic else example

    def _held(self, position: int, value: Any) -> Any:
        """The value, or a variable that holds it if the kernel wants one."""
        facts = self._facts[position]
        if facts.variable is None and self._binding.parameters[position].kind is not Variable:
            return value
        self.write(variable := Variable(f"input {position}", facts.dtype), value)
        return variable
