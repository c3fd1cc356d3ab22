"""A function traced for one set of input types, and the cache of these."""

import dataclasses
import functools
import itertools
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tf2xla_py import collector, jaxprs
from tf2xla_py.backends.pipeline import Pipeline
from tf2xla_py.errors import UnsupportedOpError
from tf2xla_py.graph import Function, Node
from tf2xla_py.jaxprs import numpy_code
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.registry import Opaque, Value
from tf2xla_py.runtime import mesh as meshes
from tf2xla_py.runtime.cache import Cache
from tf2xla_py.runtime.executable import Executable
from tf2xla_py.runtime.status import raise_on_failure
from tf2xla_py.translator.context import Context, Source
from tf2xla_py.translator.control.forms import Unused
from tf2xla_py.translator.origins import Argument
from tf2xla_py.translator.state import STATUS, Kind, State
from tf2xla_py.translator.values import HostOnly, concrete, describe, is_static

CAPACITY = 256
"""How many programs a region keeps."""
_WORK_OF_A_CALL, _WORK_OF_A_DISPATCH = 5_000, 200_000
"""In elements that NumPy could have worked on meanwhile."""

Results = tuple[list[Value], State]
"""A function's results, and the state that it changed."""


class Options(NamedTuple):
    checks: bool = True
    tune: bool = True
    precision: str = "float32"

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.tune, self.precision)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Known:
    """A result that was settled at compile time, and stays on the host."""

    value: np.ndarray
    shape = property(lambda self: self.value.shape)
    dtype = property(lambda self: self.value.dtype)


class Program:
    """The direct translation of `function` as a jaxpr, from the leaves of (args, state) to those of
    (results, updates). The weights that the graph holds as constants are the jaxpr's `consts`.

    A `whole` program is a model's, so its results are arrays, and its temporary state is dropped.
    """

    def __init__(
        self,
        source: Source,
        function: Function,
        args: Sequence[Value],
        state: State,
        options: Options,
        whole: bool,
    ) -> None:
        self.options, self._mesh, self._is_whole = options, source.mesh, whole
        leaves, self.in_tree = jax.tree.flatten((list(args), state))
        self._count_of_args = len(jax.tree.leaves(args))
        self.failures: list[Any] = []
        self.needed: set[int] = set()
        """The leaves whose values are baked in."""
        self.specialized: set[Node] = set()

        def translate(*tracers: Any) -> Results:
            args, state = jax.tree.unflatten(self.in_tree, tracers)
            if whole and source.mesh:
                args = [meshes.split_batch(x, source.mesh) for x in args]
            context = Context(source, state, options.checks)
            arguments = declare_arguments(context, function, args, state, leaves, whole)
            results, updates = context.call(function, args), context.updates()
            self.failures, self.specialized = context.failures, context.specialized
            self.needed = {index for index, argument in enumerate(arguments) if argument.is_needed}
            if not whole:
                return [_Known(x) if is_static(x) else x for x in results], updates
            results, updates = finish(context, function, results, updates)
            if source.mesh:
                results = [meshes.split_batch(y, source.mesh) if self._is_batch(y) else y for y in results]
            return results, updates

        self._batch_sizes = [x.shape[0] for x in jax.tree.leaves(args) if x.shape]
        with tracing(), meshes.outside_meshes(), collector.paused():
            self.jaxpr, shapes = jax.make_jaxpr(translate, return_shape=True)(*map(spec_of, leaves))
        self.results, self.updates = shapes
        self.out_tree = jax.tree.structure(shapes)

    @functools.cached_property
    def executable(self) -> Executable:
        return Executable(self.jaxpr, self.fixed, self.options.pipeline, self._mesh)

    @functools.cached_property
    def fixed(self) -> list[bool]:
        """Which leaves are state that outlasts the call, and that the program only reads."""
        args, state = jax.tree.unflatten(self.in_tree, [False] * len(self.jaxpr.in_avals))
        weights = {
            key: x for key, x in state.items() if key not in self.updates and key.kind is not Kind.TEMPORARY
        }
        return jax.tree.leaves((args, state | jax.tree.map(lambda _: True, weights)))

    def _is_batch(self, result: Any) -> bool:
        return bool(result.shape) and result.shape[0] in self._batch_sizes

    def _apply(self, leaves: Sequence[Any]) -> list[Any]:
        if (mesh := meshes.explicit_mesh(leaves)) is None:
            return self.executable.apply(leaves)
        _, state = jax.tree.unflatten(self.in_tree, [jax.typeof(leaf) for leaf in leaves])

        def spec(x: Any, old: Any = None) -> Any:
            """An updated variable stays sharded as it was."""
            if getattr(old, "shape", None) == x.shape:
                return old.sharding.spec
            return meshes.batch_spec(x.shape if self._is_batch(x) else (), mesh)

        updates = {
            k: jax.tree.map(functools.partial(spec, old=state.get(k)), x) for k, x in self.updates.items()
        }
        specs = jax.tree.leaves((jax.tree.map(spec, self.results), updates))
        return meshes.call_automatically(self.executable.apply, leaves, mesh, specs)

    def __call__(self, leaves: Sequence[Any], pure: bool) -> Results:
        """Runs the program. Only a `pure` call may be transformed by JAX."""
        if pure:
            return self.unpack(self._apply(leaves))
        if self.is_spread(leaves):
            return self.unpack(self._apply(self.executable.replicated(leaves)))
        return self.unpack(self.executable.with_fixed(leaves)(leaves))

    def compile(self, leaves: Sequence[Any]) -> None:
        self.executable.lower(leaves).compile()

    def is_spread(self, leaves: Sequence[Any]) -> bool:
        return bool(self._mesh) or meshes.is_in_use(leaves)

    @functools.cached_property
    def is_tiny(self) -> bool:
        """Whether NumPy would be done with this part of a plan before XLA had started it."""
        if (
            self._is_whole
            or self.options.pipeline != Pipeline(tune=True)
            or not numpy_code.can_evaluate(self.jaxpr)
        ):
            return False
        eqns = jaxprs.inline_calls(self.jaxpr).jaxpr.eqns
        return sum(_WORK_OF_A_CALL + _work(eqn) for eqn in eqns) < _WORK_OF_A_DISPATCH

    def _in_numpy(self, leaves: Sequence[Any]) -> Callable[[Sequence[Any]], list[Any]]:
        function, count = numpy_code.as_numpy(self.jaxpr), self._count_of_args
        state = list(map(np.asarray, leaves[count:]))
        return lambda args: function(*args, *state)

    def for_any_args(self, leaves: Sequence[Any]) -> Callable[[Sequence[Any]], Results] | None:
        """A quick call with this same state, on other arrays of these types and these `needed` values."""
        if (
            self.updates.keys() - {STATUS}
            or not all(self.fixed[self._count_of_args :])
            or self.is_spread(leaves)
        ):
            return None
        run = self._in_numpy(leaves) if self.is_tiny else self.executable.with_fixed(leaves)
        # A handle or an unread string is no leaf.
        is_leaf = [x is True for x in jax.tree.unflatten(self.in_tree, [True] * len(leaves))[0]]
        if all(is_leaf):
            return lambda args: self.unpack(run(args))
        return lambda args: self.unpack(run(list(itertools.compress(args, is_leaf))))

    def unpack(self, outputs: Sequence[Any]) -> Results:
        """Takes the jaxpr's results, and raises if a check failed."""
        results, updates = jax.tree.unflatten(self.out_tree, outputs)
        if STATUS in updates:
            raise_on_failure(updates.pop(STATUS), self.failures)
        return [x.value if type(x) is _Known else x for x in results], updates


def declare_arguments(
    context: Context,
    function: Function,
    args: Sequence[Value],
    state: State,
    leaves: Sequence[Any],
    whole: bool,
) -> list[Argument]:
    """Lets kernels ask for the values in `leaves`, for which the tracers in `args` and `state` stand."""
    labels = [f"input {str(tensor)!r}" for tensor in function.params]
    named = [*zip(labels, args), *((str(key), state[key]) for key in sorted(state))]
    tracers = [(tracer, label) for label, value in named for tracer in jax.tree.leaves(value)]
    arguments = [Argument(tracer, label, leaf) for (tracer, label), leaf in zip(tracers, leaves)]
    for argument in arguments:
        argument.is_size = (
            not whole
            and is_static(argument.value)
            and argument.value.shape == ()
            and argument.value.dtype.kind == "i"
        )
        context.origins.add_argument(argument)
    return arguments


def finish(context: Context, function: Function, results: Sequence[Value], updates: State) -> Results:
    """A model's results as arrays, and those updates that outlast the call."""
    lasting = {key: x for key, x in updates.items() if key.kind is not Kind.TEMPORARY}
    named = [
        *zip(map(str, function.results), map(context.dereference, results)),
        *((k.name, x) for k, x in lasting.items() if k.kind is not Kind.TABLE),
    ]
    for name, value in named:
        if isinstance(value, Unused) and value.dtype == object:
            raise UnsupportedOpError(
                f"{name!r} is a summary's string, but none is made. Leave it out of `outputs`"
            )
        if isinstance(value, Opaque) and not isinstance(value, HostOnly):
            raise UnsupportedOpError(f"A model's results are arrays, but {name!r} is {describe(value)}")
    return list(map(context.array, results)), {name: context.array(x) for name, x in lasting.items()}


def _work(eqn: Any) -> int:
    """A matmul does some thirty multiplications in the time of one elementwise step."""
    size = sum(var.aval.size for var in eqn.outvars)
    if eqn.primitive.name != "dot_general":
        return size
    depth = math.prod(eqn.invars[0].aval.shape[axis] for axis in eqn.params["dimension_numbers"][0][0])
    return size * depth // 30 + sum(x.aval.size for x in eqn.invars) // 2


def spec_of(leaf: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


@dataclasses.dataclass(eq=False)
class _Family:
    """The programs for one set of input types. They differ in the values that are baked in."""

    needed: tuple[int, ...] = ()
    specialized: list[set[Node]] = dataclasses.field(default_factory=list)
    """For each of the latest programs, the nodes that asked for those values."""
    lock: Any = dataclasses.field(default_factory=threading.RLock)

    def key(self, leaves: Sequence[Any]) -> Hashable:
        values = [concrete(leaves[index]) for index in self.needed]
        return self, self.needed, *[None if value is None else value.tobytes() for value in values]


class Programs:
    """A function's programs, by input types and baked-in values."""

    def __init__(self, source: Source, function: Function, whole: bool) -> None:
        self._trace: Callable[..., Program] = functools.partial(Program, source, function, whole=whole)
        self._families: Cache[_Family] = Cache(CAPACITY)
        self._programs: Cache[Program] = Cache(CAPACITY)

    def find(
        self,
        args: Sequence[Value],
        state: State,
        options: Options,
        before_trace: Callable[[list[set[Node]]], None] = lambda _: None,
    ) -> tuple[Program, list[Any]]:
        """The program for these inputs, and its leaves. `before_trace` gets `_Family.specialized`."""
        leaves, tree = jax.tree.flatten((args, state))
        if any(leaf.dtype == object for leaf in leaves):
            args, state = jax.tree.unflatten(
                tree, [HostOnly() if leaf.dtype == object else leaf for leaf in leaves]
            )
            leaves, tree = jax.tree.flatten((args, state))
        types = tree, options, *[(leaf.shape, leaf.dtype) for leaf in leaves]
        family = self._families.get(types) or self._families.put(types, _Family())
        if program := self._programs.get(family.key(leaves)):
            return program, leaves
        with family.lock:
            if program := self._programs.get(family.key(leaves)):
                return program, leaves
            before_trace(family.specialized)
            program = self._trace(args, state, options)
            family.needed = tuple(sorted({*family.needed, *program.needed}))
            family.specialized = [*family.specialized[-7:], program.specialized]
            return self._programs.put(family.key(leaves), program), leaves
