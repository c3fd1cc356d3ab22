"""A function traced for one set of input types, and the cache of these."""

import collections
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from tf2xla_py import collector, dtypes
from tf2xla_py.errors import DynamicShapeError, UnsupportedOpError
from tf2xla_py.graph import Function
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.registry import Opaque, Value
from tf2xla_py.runtime import mesh as meshes
from tf2xla_py.runtime.executable import Executable
from tf2xla_py.runtime.status import raise_on_failure
from tf2xla_py.translator.context import RNG, STATUS, Context, Source
from tf2xla_py.translator.origins import Argument
from tf2xla_py.translator.values import concrete, describe, dtype_of, is_static, is_traced

T = TypeVar("T")
State = dict[str, Value]
Results = tuple[list[Value], State]
"""A function's results, and the state that it changed."""


class Options(NamedTuple):
    checks: bool = True
    tune: bool = True


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Known:
    """A result that was settled at compile time, and stays on the host."""

    value: np.ndarray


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
        self.options, self._mesh = options, source.mesh
        leaves, self.in_tree = jax.tree.flatten((list(args), state))
        self.failures: list[Any] = []
        self.needed: set[int] = set()
        """The leaves whose values are baked in."""

        def translate(*tracers: Any) -> Results:
            args, state = jax.tree.unflatten(self.in_tree, tracers)
            if whole and source.mesh:
                args = [meshes.split_batch(x, source.mesh) for x in args]
            context = Context(source, state, options.checks)
            context.in_region = not whole
            arguments = declare_arguments(context, function, args, state, leaves)
            results, updates = context.call(function, args), context.updates()
            self.failures = context.failures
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
        return Executable(self.jaxpr, self.fixed, self.options.tune, self._mesh)

    @functools.cached_property
    def fixed(self) -> list[bool]:
        """Which leaves are state that the program only reads."""
        args, state = jax.tree.unflatten(self.in_tree, [False] * len(self.jaxpr.in_avals))
        fixed = {
            name: jax.tree.map(lambda _, name=name: name not in self.updates, x) for name, x in state.items()
        }
        return jax.tree.leaves((args, fixed))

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

    def is_spread(self, leaves: Sequence[Any]) -> bool:
        return bool(self._mesh) or meshes.is_in_use(leaves)

    def for_any_args(self, leaves: Sequence[Any]) -> Callable[[Sequence[Any]], Results] | None:
        """A quick call on other arrays of these types with this same state, if the program allows one."""
        if self.needed or self.updates.keys() - {STATUS} or self.is_spread(leaves):
            return None
        run = self.executable.with_fixed(leaves)
        return lambda args: self.unpack(run(args))

    def unpack(self, outputs: Sequence[Any]) -> Results:
        """Takes the jaxpr's results, and raises if a check failed."""
        results, updates = jax.tree.unflatten(self.out_tree, outputs)
        if STATUS in updates:
            raise_on_failure(updates.pop(STATUS), self.failures)
        return [x.value if type(x) is _Known else x for x in results], updates


def declare_arguments(
    context: Context, function: Function, args: Sequence[Value], state: State, leaves: Sequence[Any]
) -> list[Argument]:
    """Lets kernels ask for the values in `leaves`, for which the tracers in `args` and `state` stand."""
    labels = [f"input {str(tensor)!r}" for tensor in function.params]
    named = [*zip(labels, args), *((f"variable {name!r}", state[name]) for name in sorted(state))]
    tracers = [(tracer, label) for label, value in named for tracer in jax.tree.leaves(value)]
    arguments = [Argument(tracer, label, leaf) for (tracer, label), leaf in zip(tracers, leaves)]
    for argument in arguments:
        context.origins.add_argument(argument)
    return arguments


def finish(context: Context, function: Function, results: Sequence[Value], updates: State) -> Results:
    """A model's results as arrays, and those updates that outlast the call."""
    lasting = {name: x for name, x in updates.items() if not name.startswith(":") or name in (STATUS, RNG)}
    named = [*zip(map(str, function.results), map(context.dereference, results)), *lasting.items()]
    for name, value in named:
        if isinstance(value, Opaque) or not dtypes.is_numeric(dtype_of(value)):
            raise UnsupportedOpError(
                f"A model's results are numeric arrays, but {name!r} is {describe(value)}"
            )
    return list(map(context.array, results)), {name: context.array(x) for name, x in lasting.items()}


def spec_of(leaf: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


class Recent(Generic[T]):
    """A cache that keeps the entries last used."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: collections.OrderedDict[Hashable, T] = collections.OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if (entry := self._entries.get(key)) is not None:
                self._entries.move_to_end(key)
            return entry

    def put(self, key: Hashable, entry: T) -> T:
        with self._lock:
            self._entries[key] = entry
            if len(self._entries) > self._capacity:
                self._entries.popitem(last=False)
        return entry


@dataclasses.dataclass(eq=False)
class _Family:
    """The programs for one set of input types. They differ in the values that are baked in."""

    needed: tuple[int, ...] = ()
    size: int = 0
    refusal: tuple[list[bool], DynamicShapeError] | None = None
    """Which leaves had no value when tracing failed, and how it failed."""


class Programs:
    """A function's programs, by input types and baked-in values."""

    CAPACITY = 64

    def __init__(self, source: Source, function: Function, whole: bool) -> None:
        self._trace: Callable[..., Program] = functools.partial(Program, source, function, whole=whole)
        self._families: Recent[_Family] = Recent(self.CAPACITY)
        self._programs: Recent[Program] = Recent(self.CAPACITY)
        self._lock = threading.RLock()

    def find(
        self, args: Sequence[Value], state: State, options: Options, veto: Callable[[int], bool] | None = None
    ) -> tuple[Program | None, list[Any]]:
        """The program for these inputs, and its leaves.

        Before a trace, `veto` is told how many values these types were traced for, and may stop it.
        """
        leaves, tree = jax.tree.flatten((args, state))
        types = tree, options, *[(leaf.shape, leaf.dtype) for leaf in leaves]
        family = self._families.get(types) or self._families.put(types, _Family())
        if program := self._programs.get(_key(family, leaves)):
            return program, leaves
        with self._lock:
            if program := self._programs.get(_key(family, leaves)):
                return program, leaves
            if veto and veto(family.size):
                return None, leaves
            abstract = [is_traced(leaf) or isinstance(leaf, jax.ShapeDtypeStruct) for leaf in leaves]
            if family.refusal and family.refusal[0] == abstract and not family.size:
                raise family.refusal[1].with_traceback(None)
            try:
                program = self._trace(args, state, options)
            except DynamicShapeError as error:
                family.refusal = abstract, _detached(error)
                raise
            family.needed = tuple(sorted({*family.needed, *program.needed}))
            family.size += 1
            return self._programs.put(_key(family, leaves), program), leaves


def _key(family: _Family, leaves: Sequence[Any]) -> Hashable:
    values = [concrete(leaves[index]) for index in family.needed]
    return family, family.needed, *[None if value is None else value.tobytes() for value in values]


def _detached(error: DynamicShapeError) -> DynamicShapeError:
    """A copy without the traceback, which would keep a whole trace alive."""
    copy = DynamicShapeError(*error.args)
    copy.node = error.node
    return copy
