"""The loop that turns a graph into JAX operations. It knows no op by name."""

import contextvars
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.errors import Error, InvalidArgumentError, ModelFileError, UnsupportedOpError, require
from tf2xla_py.graph import Function, FunctionRef, GraphData, Node, Tensor
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.support import obstacle
from tf2xla_py.registry import KERNELS, Opaque, Value
from tf2xla_py.registry.binding import Binding, bind
from tf2xla_py.registry.inputs import Mode, Parameter
from tf2xla_py.registry.kernel import VARIANT_KERNELS
from tf2xla_py.translator import draws, fold
from tf2xla_py.translator.gradients import OVERRIDE, refuse_override
from tf2xla_py.translator.origins import Origins, Step
from tf2xla_py.translator.values import SMALL, Variable, describe, dtype_of, is_static, is_symbolic, is_traced

# State that is no variable has a name that starts with a colon, which no variable's does.
STATUS = ":status"
"""The index in `Context.failures` of the first check that failed, or OK."""
RNG = ":rng"
"""The key and the counters of the stateful random ops; see `draws`."""
OK = np.asarray(np.iinfo(np.int32).max, np.int32)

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


class Context:
    """One translation of a graph. A kernel that needs state or functions takes it as `ctx`."""

    on_host = False
    """Whether values can be read as they are computed, so that control flow may branch in Python."""
    in_region = False
    """Whether this is only a part of a graph, the rest of which runs on the host."""

    def __init__(self, source: Source, state: dict[str, Value], checks: bool = True) -> None:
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

    def call(self, function: Function | FunctionRef, args: Sequence[Value]) -> list[Value]:
        """Translates a function, and returns its results."""
        function = self.resolve(function, args)
        env = dict(zip(function.params, args))
        for node in function.nodes.values():
            self.step(node, env)
        return read(env, function.results)

    def resolve(self, function: Function | FunctionRef, args: Sequence[Value]) -> Function:
        found = self.library[function.name] if isinstance(function, FunctionRef) else function
        count = len(found.params)
        require(count == len(args), f"function {found.name!r} takes {count} inputs, got {len(args)}")
        return found

    def step(self, node: Node, env: dict[Tensor, Value]) -> None:
        for port, value in enumerate(self.run(node, read(env, node.inputs))):
            env.setdefault(Tensor(node.name, port), value)  # A fed tensor keeps its feed.

    def run(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        """Translates one node. Any error comes out naming it."""
        outer = self.node, self.inputs, CURRENT.set(self)
        self.node, self.inputs = node, inputs
        try:
            with jax.named_scope(node.name):
                outputs = self._run(node, inputs)
                return refuse_override(node, inputs, outputs) if OVERRIDE in node.attrs else outputs
        except Error as error:
            if error.node is None:
                error.node, error.args = node.name, (f"{self._location()}: {error}",)
            raise
        except Exception as error:
            error.add_note(f"Raised while translating: {self._location()}")
            raise
        finally:
            self.node, self.inputs, token = outer
            CURRENT.reset(token)

    def _run(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        types = tuple(map(dtype_of, inputs))
        if node.op not in KERNELS or (not all(map(dtypes.is_numeric, types)) and obstacle(node)):
            raise self._unsupported(node)
        kernels = VARIANT_KERNELS if node.op in VARIANT_KERNELS and dtypes.VARIANT in types else KERNELS
        binding = bind(kernels[node.op], node.attrs, types)
        inputs = [
            x if p.mode is Mode.VALUE else self.dereference(x) for x, p in zip(inputs, binding.parameters)
        ]
        if not binding.kernel.is_foldable:
            return self.invoke(binding, inputs)
        if (outputs := self.try_fold(binding, inputs)) is None:
            outputs = self.invoke(binding, inputs)
            self.origins.add_step(Step(binding, inputs, outputs))
        return outputs

    def _unsupported(self, node: Node) -> UnsupportedOpError:
        if self.source.unsupported is None:
            return UnsupportedOpError(f"there is no kernel for {obstacle(node)}")
        error = self.source.unsupported()
        error.node = node.name
        return error

    def _location(self) -> str:
        return f"Node {self.node.name!r} = {self.node.op}({', '.join(map(describe, self.inputs))})"

    def invoke(self, binding: Binding, inputs: Sequence[Value]) -> list[Value]:
        """Calls the kernel with each input in the form that it asks for."""
        from_feeds = not binding.kernel.dynamic
        outputs = binding(self, [self._convert(x, p, from_feeds) for x, p in zip(inputs, binding.parameters)])
        outputs = list(map(_strong, outputs))
        if not binding.kernel.is_custom:
            _check_outputs(outputs, binding)
        return outputs

    def _convert(self, value: Value, parameter: Parameter, from_feeds: bool) -> Any:
        mode, name = parameter.mode, parameter.name
        if mode is Mode.ARRAY and is_traced(value):
            return value
        if mode is Mode.VALUE:
            if parameter.kind and not isinstance(value, parameter.kind):
                raise InvalidArgumentError(
                    f"{name} must be a {parameter.kind.__name__}, got {describe(value)}"
                )
            return value
        if not _is_numeric(value):
            raise UnsupportedOpError(f"{name} must be numeric, got {describe(value)}")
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

    def try_fold(self, binding: Binding, inputs: Sequence[Value], limit: int = SMALL) -> list[Value] | None:
        """The kernel's outputs, if NumPy can work them out and nothing has more than `limit` elements."""
        if not all(map(is_static, inputs)) or not all(x.size <= limit and _is_numeric(x) for x in inputs):
            return None
        plan, arrays = fold.plan(_trace_alone, binding, inputs)
        return plan.run(arrays, self.check) if plan.in_numpy and plan.fits(limit) else None

    def _fold(self, binding: Binding, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        plan, arrays = fold.plan(_trace_alone, binding, inputs)
        for aval in plan.jaxpr.out_avals:
            size = aval.size * aval.dtype.itemsize
            if jax.export.is_symbolic_dim(size):
                return None
            limits.enforce("max_bytes", size, "The size in bytes of a value needed at compile time")
        return plan.run(arrays, self.check)

    def known(self, value: Value, what: str, from_feeds: bool = True) -> np.ndarray:
        value = self.dereference(value)
        return value if is_static(value) else self.origins.compute(value, what, self._fold, from_feeds)

    def array(self, value: Value) -> jax.Array:
        """`value` as a JAX array. A large constant becomes an argument of the program, not a literal."""
        value = self.dereference(value)
        if not is_static(value):
            return value
        if self.on_host:
            with jax.core.eval_context():
                return jax.device_put(value)
        if is_symbolic(value):
            items = [jnp.asarray(item).astype(dtype_of(value)) for item in value.flat]
            return jnp.stack(items).reshape(value.shape)
        if value.size > 1 and not any(value.strides):
            return lax.full(value.shape, value.flat[0], value.dtype)
        if value.size <= SMALL:
            return jnp.asarray(value)
        if id(value) not in self.source.weights:
            with jax.core.eval_context():
                self.source.weights[id(value)] = value, jax.device_put(value)
        return self.source.weights[id(value)][1]

    # State.

    def read(self, variable: Variable) -> Value:
        if variable.name not in self.state:
            raise InvalidArgumentError(f"variable {variable.name!r} has no value: no checkpoint or op set it")
        return self.state[variable.name]

    def write(self, variable: Variable, value: Value) -> None:
        self.state[variable.name] = value

    def updates(self) -> dict[str, Value]:
        """The state that has changed since this context was made."""
        return {name: x for name, x in self.state.items() if x is not self._first_state.get(name)}

    def contents(self, value: Value) -> Value:
        """What any variable holds, if it holds something; anything else as it is."""
        return self.state.get(value.name, value) if isinstance(value, Variable) else value

    def dereference(self, value: Value) -> Value:
        """The value of a TF1 reference; anything else as it is."""
        return self.read(value) if isinstance(value, Variable) and value.dtype != dtypes.RESOURCE else value

    def random_key(self) -> jax.Array:
        """A JAX key that no other node, loop step or call gets."""
        key, count, self.state[RNG] = draws.advance(self.state[RNG], 0, 1)
        words, (low, high) = (lax.bitcast_convert_type(x[0], np.uint32) for x in (key, count))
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
    """Traces one pure kernel for folding, and collects its checks."""

    def __init__(self) -> None:
        super().__init__(Source(Library(GraphData())), {})
        self.collected: list[tuple[Any, str]] = []

    def check(self, ok: Any, message: str) -> None:
        if isinstance(ok, jax.Array):
            self.collected.append((ok, message))
        else:
            super().check(ok, message)


def _trace_alone(binding: Binding, inputs: Sequence[Value]) -> tuple[list[Value], list[tuple[Any, str]]]:
    context = _Alone()
    token = CURRENT.set(context)
    try:
        return context.invoke(binding, inputs), context.collected
    finally:
        CURRENT.reset(token)


def _is_numeric(value: Value) -> bool:
    return dtypes.is_numeric(dtype_of(value))


def _strong(value: Value) -> Value:
    if isinstance(value, np.generic):
        return np.asarray(value)
    return lax.convert_element_type(value, value.dtype) if getattr(value, "weak_type", False) else value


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
