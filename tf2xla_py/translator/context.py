"""The loop that turns a graph into JAX operations. It knows no op by name."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.errors import (
    DynamicShapeError,
    Error,
    InvalidArgumentError,
    ModelFileError,
    UnsupportedOpError,
    require,
)
from tf2xla_py.graph import OVERRIDE, Function, FunctionRef, GraphData, Node, Tensor
from tf2xla_py.jaxprs.numpy_code import BYTES
from tf2xla_py.jaxprs.unstable import eval_context
from tf2xla_py.jaxprs.x64 import replaced
from tf2xla_py.passes.library import Library
from tf2xla_py.registry import Opaque, Value
from tf2xla_py.registry.binding import Binding, bind
from tf2xla_py.registry.inputs import Mode, Parameter
from tf2xla_py.registry.kernel import VARIANT_KERNELS, Kernels
from tf2xla_py.translator import draws, fold
from tf2xla_py.translator.gradients import refuse_override
from tf2xla_py.translator.origins import Origins, Step
from tf2xla_py.translator.state import OK, RNG, STATUS, State, Variable
from tf2xla_py.translator.values import (
    SMALL,
    HostOnly,
    PaddedArray,
    describe,
    dtype_of,
    is_static,
    is_symbolic,
    is_traced,
    traced_type,
)

CURRENT: contextvars.ContextVar["Context"] = contextvars.ContextVar("context")


class Failure(NamedTuple):
    """What to tell the user if a check fails."""

    node: str | None
    message: str

    def error(self) -> InvalidArgumentError:
        error = InvalidArgumentError(self.message)
        error.node = self.node
        return error


@dataclasses.dataclass(eq=False)
class Source:
    """What all the translations of one model share."""

    library: Library
    unsupported: Callable[[], UnsupportedOpError] | None = None
    """Makes the error that lists all that has no kernel."""
    weights: dict[int, tuple[np.ndarray, jax.Array]] = dataclasses.field(default_factory=dict)
    """The large constants and their copies on the device, by id."""
    mesh: jax.sharding.Mesh | None = None
    """The devices that sharding annotations refer to: XLA's device i is `mesh.devices.flat[i]`."""
    custom_calls: frozenset[str] = frozenset()
    """The targets in native code that the user lets the model call."""
    counters: int = 1
    """How many counters the random state has."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"weights": {}}


class Context:
    """One translation of a graph. A kernel that needs state or functions takes it as `ctx`."""

    pads = False
    """Whether an array's size may depend on data. It is then a `PaddedArray`."""

    def __init__(self, source: Source, state: State, checks: bool = True) -> None:
        self.source = source
        self.library = source.library
        self.state = {STATUS: OK, **state}
        self._first_state = dict(self.state)
        self.checks = checks
        self.failures: list[Failure] = []
        self.origins = Origins()
        self.counters: dict[int, tuple[jax.Array, tuple[Any, Any]]] = {}
        """The counters of loops by id, each with its least and its greatest value."""
        self.carries: dict[Hashable, Any] = {}
        """What passes between the steps of each loop that has been traced."""
        self.unrolled = 0
        """How many nodes have been translated by unrolling loops."""
        self.follows_feeds = False
        """Set while a loop is unrolled whose end depends on feeds, and so on the control flow inside it."""
        self.node = Node("", "NoOp")
        self.inputs: Sequence[Value] = ()
        self.outermost: Node | None = None
        """The node of the first function that is being translated."""
        self.specialized: set[Node] = set()
        """Those of its nodes that asked for the value of an argument."""

    def op(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        """The first output of another op, as part of this node. On the host that needs no compile."""
        return self.run(Node(self.node.name, op, attrs=attrs), inputs)[0]

    def call(self, function: Function | FunctionRef, args: Sequence[Value]) -> list[Value]:
        """Translates a function, and returns its results."""
        function = self.resolve(function, args)
        env = dict(zip(function.params, args))
        for node in function.nodes.values():
            self.step(node, env)
        return read(env, function.results)

    def resolve(self, function: Function | FunctionRef, args: Sequence[Value]) -> Function:
        found = self.library[function.name] if isinstance(function, FunctionRef) else function
        if (count := len(found.params)) != len(args):
            raise InvalidArgumentError(f"function {found.name!r} takes {count} inputs, got {len(args)}")
        return found

    def step(self, node: Node, env: dict[Tensor, Value]) -> None:
        for port, value in enumerate(self.run(node, read(env, node.inputs))):
            env.setdefault(Tensor(node.name, port), value)  # A fed tensor keeps its feed.

    def run(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        """Translates one node. Any error comes out naming it."""
        outer = self.node, self.inputs, self.outermost, CURRENT.set(self)
        self.node, self.inputs, self.outermost = node, inputs, self.outermost or node
        try:
            outputs = self._run(node, inputs)
            return refuse_override(node, inputs, outputs) if OVERRIDE in node.attrs else outputs
        except Exception as error:
            self.locate(error)
            raise
        finally:
            self.node, self.inputs, self.outermost, token = outer
            CURRENT.reset(token)

    def locate(self, error: Exception) -> None:
        """Makes the error name the current node, unless it names one inside that."""
        if not isinstance(error, Error):
            return error.add_note(f"Raised while translating: {self._location()}")
        error.outermost = self.outermost or self.node
        if error.node is None:
            error.node, error.args = self.node.name, (f"{self._location()}: {error}",)

    def _run(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        binding = self.bind(node, tuple(map(dtype_of, inputs)))
        inputs = self.read_references(binding, inputs)
        if HostOnly in map(type, inputs):
            raise DynamicShapeError("its input is a string, which stays on the host")
        with jax.named_scope(node.name):
            if not binding.kernel.is_foldable:
                return self.invoke(binding, inputs)
            if (outputs := self._try_fold(binding, inputs)) is None:
                outputs = self.invoke(binding, inputs)
                self.origins.add_step(Step(binding, inputs, outputs, binding.kernel.op))
            return outputs

    def bind(self, node: Node, types: tuple[np.dtype, ...]) -> Binding:
        if (kernel := self.library.kernels.get(node.op)) is None:
            if self.source.unsupported is None:
                raise UnsupportedOpError(f"there is no kernel for {node.op}")
            error = self.source.unsupported()
            error.node = node.name
            raise error
        is_variant = node.op in VARIANT_KERNELS and dtypes.VARIANT in types
        return bind(VARIANT_KERNELS[node.op] if is_variant else kernel, node.attrs, types)

    def read_references(self, binding: Binding, inputs: Sequence[Value]) -> list[Value]:
        return [
            x if p.mode is Mode.VALUE else self.dereference(x) for x, p in zip(inputs, binding.parameters)
        ]

    def _location(self) -> str:
        return f"Node {self.node.name!r} = {self.node.op}({', '.join(map(describe, self.inputs))})"

    def invoke(self, binding: Binding, inputs: Sequence[Value]) -> list[Value]:
        """Calls the kernel with each input in the form that it asks for."""
        from_feeds = not (binding.kernel.dynamic or binding.kernel.host)
        outputs = binding(self, [self.convert(x, p, from_feeds) for x, p in zip(inputs, binding.parameters)])
        outputs = list(map(strong, outputs))
        if binding.kernel.is_custom:
            return [dtypes.convert(x, dtypes.STRING, "a result") if _is_text(x) else x for x in outputs]
        _check_outputs(outputs, binding)
        return outputs

    def convert(self, value: Value, parameter: Parameter, from_feeds: bool) -> Any:
        mode, name = parameter.mode, parameter.name
        if mode is Mode.ARRAY and is_traced(value):
            return value
        if mode is Mode.VALUE:
            if parameter.kind and not isinstance(value, parameter.kind):
                raise InvalidArgumentError(
                    f"{name} must be a {parameter.kind.__name__}, got {describe(value)}"
                )
            return value
        if isinstance(value, PaddedArray):
            raise DynamicShapeError(f"the size of {name} depends on data, which this op does not allow")
        if isinstance(value, Opaque):
            raise UnsupportedOpError(f"{name} must be an array, got {describe(value)}")
        if mode is Mode.ARRAY:
            return self.array(value)
        if mode is Mode.MAYBE_STATIC:
            return value
        static = self.known(value, name, from_feeds)
        if mode is Mode.STATIC:
            return static
        if static.ndim > 1 or (mode is Mode.INT and static.size != 1):
            wanted = "a scalar" if mode is Mode.INT else "a vector"
            raise InvalidArgumentError(
                f"{name} must be {wanted}, got {np.array2string(static, threshold=16)}"
            )
        items = tuple(static.reshape(-1).tolist())
        return items[0] if mode is Mode.INT else items

    # Values at compile time and at run time.

    def _try_fold(self, binding: Binding, inputs: Sequence[Value]) -> list[Value] | None:
        """The kernel's outputs, if NumPy can work them out and they are small, or if they are strings."""
        if not all(map(is_static, inputs)):
            return None
        if dtypes.STRING in map(dtype_of, inputs):
            return self._fold(binding, inputs)
        if any(x.size > SMALL for x in inputs):
            return None
        trace, arrays = self._cached_trace(binding, inputs)
        return trace.fold(inputs, arrays, self.check) if trace.in_numpy and trace.fits(SMALL) else None

    def _fold(self, binding: Binding, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        trace, arrays = self._cached_trace(binding, inputs)
        for aval in trace.jaxpr.out_avals:
            size = aval.size * aval.dtype.itemsize
            if not isinstance(size, int):
                return None
            limits.enforce("max_bytes", size, "The size in bytes of a value needed at compile time")
        return trace.fold(inputs, arrays, self.check)

    def _cached_trace(
        self, binding: Binding, inputs: Sequence[np.ndarray]
    ) -> tuple[fold.KernelTrace, list[Any]]:
        """A trace to fold the kernel with, and the inputs to evaluate that on."""
        is_array = [p.mode is Mode.ARRAY for p in binding.parameters]
        operands = [
            jax.ShapeDtypeStruct(x.shape, traced_type(x)) if a else x for x, a in zip(inputs, is_array)
        ]
        arrays = [x for x, a in zip(inputs, is_array) if a]
        return self.cached_trace(binding, operands), arrays

    def cached_trace(self, binding: Binding, operands: Sequence[Any]) -> fold.KernelTrace:
        if any(is_static(x) and x.size > 256 for x in operands):
            return self.trace_kernel(binding, operands)
        return _cached_trace(self.library.kernels, binding, *map(fold.Operand.of, operands))

    def trace_kernel(
        self, binding: Binding, operands: Sequence[Any], known: Callable[[int], np.ndarray] | None = None
    ) -> fold.KernelTrace:
        """Traces a pure kernel alone. `known` gives the value at a position that has only a shape."""
        return _Alone(self.library.kernels, known).trace(binding, operands)

    def peek(self, value: Value) -> Value:
        """`value` in NumPy if that takes no work, else as it is."""
        return self.origins.peek(value)

    def span(self, value: Value) -> tuple[int, int] | None:
        """The least and the greatest value of a run-time integer, if it `pads` and there is a greatest."""
        return None

    def promise(self, value: Value, low: Any, high: Any) -> None:
        """Tells `span` of the limits of an integer."""

    def assuming(self, choice: Value, position: int) -> contextlib.AbstractContextManager[None]:
        """A scope for translating the branch that is taken if `choice` has that value."""
        return contextlib.nullcontext()

    def known(self, value: Value, what: str, from_feeds: bool = True) -> np.ndarray:
        if is_static(value := self.dereference(value)):
            return value
        found = self.origins.compute(value, what, self._fold, from_feeds)
        if self.origins.is_specialized and self.outermost:
            self.specialized.add(self.outermost)
        return found

    def array(self, value: Value) -> jax.Array:
        """`value` as a JAX array. A large constant becomes an argument of the program, not a literal."""
        value = self.dereference(value)
        if isinstance(value, PaddedArray):
            raise DynamicShapeError(f"the size of {describe(value)} depends on data, and here it must not")
        if not is_static(value):
            return value
        if dtype_of(value) == dtypes.STRING:
            raise DynamicShapeError("strings stay on the host")
        if is_symbolic(value):
            items = [jnp.asarray(item).astype(dtype_of(value)) for item in value.flat]
            return jnp.stack(items).reshape(value.shape)
        if value.size > 1 and not any(value.strides):
            return lax.full(value.shape, value.flat[0], value.dtype)
        if value.size <= SMALL:
            return jnp.asarray(value)
        if id(value) not in self.source.weights:
            with eval_context():
                self.source.weights[id(value)] = value, jax.device_put(value)
        return self.source.weights[id(value)][1]

    # State.

    def read(self, variable: Variable) -> Value:
        if variable.key not in self.state:
            raise InvalidArgumentError(f"variable {variable.name!r} has no value: no checkpoint or op set it")
        return self.state[variable.key]

    def write(self, variable: Variable, value: Value) -> None:
        self.state[variable.key] = value

    def updates(self) -> State:
        """The state that has changed since this context was made."""
        return {name: x for name, x in self.state.items() if x is not self._first_state.get(name)}

    def contents(self, value: Value) -> Value:
        """What any variable holds, if it holds something; anything else as it is."""
        return self.state.get(value.key, value) if isinstance(value, Variable) else value

    def dereference(self, value: Value) -> Value:
        """The value of a TF1 reference; anything else as it is."""
        return self.read(value) if isinstance(value, Variable) and value.dtype != dtypes.RESOURCE else value

    def random_key(self) -> jax.Array:
        """A JAX key that no other node, loop step or call gets."""
        words, (low, high), self.state[RNG] = draws.advance(self.state[RNG], 0, 1)
        first = jax.random.wrap_key_data(words, impl="threefry2x32")
        return jax.random.fold_in(jax.random.fold_in(first, high), low)

    def check(self, ok: Any, message: str) -> None:
        if isinstance(ok, bool | np.generic | np.ndarray):
            require(np.all(ok), message)
        elif self.checks:
            self.fail_unless(
                jnp.all(ok) if ok.ndim else ok, Failure(self.node.name, f"{self._location()}: {message}")
            )

    def fail_unless(self, ok: Any, failure: Failure) -> None:
        code = lax.select(ok, OK, np.int32(len(self.failures)))
        self.state[STATUS] = code if self.state[STATUS] is OK else lax.min(self.state[STATUS], code)
        self.failures.append(failure)


def check(ok: Any, message: str) -> None:
    """Makes the call fail unless every element of `ok` is true: now if that is known, else at run time."""
    CURRENT.get().check(ok, message)


def known(value: Value, what: str) -> np.ndarray:
    """For a kernel that needs a `MaybeStatic` input at compile time only in some cases."""
    return CURRENT.get().known(value, what)


def known_entry(vector: Value, index: int, what: str) -> Any:
    """One entry of a `MaybeStatic` vector, whose others may be data, as in the subscript of `x[i, 1:3]`."""
    places = [(x, i) for x in CURRENT.get().origins.pieces(vector) for i in range(x.size)]
    piece, place = places[index]
    return known(piece, what).item(place)


def as_array(value: Value) -> jax.Array:
    """A `MaybeStatic` input, or an array of symbolic dimensions, as a JAX array."""
    return CURRENT.get().array(value)


def read(env: dict[Tensor, Value], tensors: Sequence[Tensor]) -> list[Value]:
    try:
        return [env[tensor] for tensor in tensors]
    except KeyError as error:
        raise ModelFileError(f"The graph uses {error.args[0]}, but that node has no such output") from None


class _Alone(Context):
    """Traces one pure kernel, and collects its checks."""

    def __init__(self, kernels: Kernels, known: Callable[[int], np.ndarray] | None = None) -> None:
        super().__init__(Source(Library(GraphData(), kernels)), {})
        self._known = known
        self._checks: list[tuple[Any, str]] = []
        self._positions: dict[int, int] = {}

    def trace(self, binding: Binding, operands: Sequence[Any]) -> fold.KernelTrace:
        places = [position for position, x in enumerate(operands) if not is_static(x)]
        outputs: list[Any] = []

        def kernel(*arrays: jax.Array) -> list[Any]:
            self._positions = dict(zip(map(id, arrays), places))
            results = self.invoke(binding, replaced(operands, places, arrays))
            outputs.extend(x if is_static(x) else None for x in results)
            return [x for x in results if not is_static(x)] + [ok for ok, _ in self._checks]

        token = CURRENT.set(self)
        try:
            jaxpr = jax.make_jaxpr(kernel)(*[operands[position] for position in places])
        finally:
            CURRENT.reset(token)
        trace = fold.KernelTrace(jaxpr, outputs, [message for _, message in self._checks])
        if not trace.in_numpy and any(aval.dtype == BYTES for aval in jaxpr.in_avals):
            raise UnsupportedOpError("it has no form for strings")
        return trace

    def known(self, value: Value, what: str, from_feeds: bool = True) -> np.ndarray:
        while self._known and hasattr(value, "primal"):  # The kernel is being differentiated.
            value = value.primal
        if self._known and id(value) in self._positions:
            return self._known(self._positions[id(value)])
        return super().known(value, what, from_feeds)

    def check(self, ok: Any, message: str) -> None:
        if not isinstance(ok, jax.Array):
            super().check(ok, message)
        elif self.checks:
            self._checks.append((ok, message))


@functools.lru_cache(4096)
def _cached_trace(kernels: Kernels, binding: Binding, *operands: fold.Operand) -> fold.KernelTrace:
    return _Alone(kernels).trace(binding, [operand.value for operand in operands])


def strong(value: Value) -> Value:
    if isinstance(value, np.ndarray | np.generic):
        return np.asanyarray(value)
    return lax.convert_element_type(value, value.dtype) if getattr(value, "weak_type", False) else value


def _is_text(value: Value) -> bool:
    return is_static(value) and value.dtype.kind in "OSTU" and not is_symbolic(value)


def _check_outputs(outputs: Sequence[Value], binding: Binding) -> None:
    """Catches a kernel that lets JAX promote a type."""
    wanted = binding.output_types
    if [x.dtype for x in outputs] == wanted:
        return
    if len(outputs) != len(wanted) or not all(
        isinstance(x, Opaque) or dtype in (dtype_of(x), dtypes.UNKNOWN) for x, dtype in zip(outputs, wanted)
    ):
        message = (
            f"returned ({', '.join(map(describe, outputs))}), not ({', '.join(map(dtypes.name, wanted))})"
        )
        # Through functions and variables a file can cause this; otherwise it is the kernel's fault.
        raise (TypeError if binding.kernel.is_foldable else InvalidArgumentError)(f"the op {message}")
