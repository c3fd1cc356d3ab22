"""A function traced for one set of input types."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tf2xla_py import collector, jaxprs
from tf2xla_py.backends.pipeline import Pipeline
from tf2xla_py.errors import UnsupportedOpError
from tf2xla_py.graph import Function, Node
from tf2xla_py.jaxprs import numpy_code, work
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.unstable import ClosedJaxpr
from tf2xla_py.registry import Opaque, Value
from tf2xla_py.runtime import mesh as meshes
from tf2xla_py.runtime.executable import Executable
from tf2xla_py.runtime.status import raise_on_failure
from tf2xla_py.translator.bounded import BoundedContext
from tf2xla_py.translator.context import Context, Source
from tf2xla_py.translator.control.forms import Unused
from tf2xla_py.translator.origins import Argument
from tf2xla_py.translator.state import STATUS, Kind, State
from tf2xla_py.translator.values import (
    CONCRETE,
    HostOnly,
    PaddedArray,
    concrete,
    describe,
    dtype_of,
    is_static,
    is_symbolic,
)

_MAX_FLAGS = 2
"""Each that is baked in may double the number of programs."""

Results = tuple[list[Value], State]
"""A function's results, and the state that it changed."""


class Options(NamedTuple):
    checks: bool = True
    tune: bool = True
    precision: str = "float32"
    pads: bool = False
    """Whether a size may depend on data. A result that has one is a pair: see `name_results`."""
    bakes_flags: bool = False
    """Whether a model gets a program for each value of a feed such as `is_training`."""

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.tune, self.precision)


class Inputs(NamedTuple):
    """The arguments and the state of a call, flattened."""

    leaves: list[Any]
    tree: Any
    options: Options

    @classmethod
    def of(cls, args: Sequence[Value], state: State, options: Options) -> "Inputs":
        leaves, tree = jax.tree.flatten((list(args), state))
        if any(leaf.dtype == object for leaf in leaves):
            kept = [HostOnly() if leaf.dtype == object else leaf for leaf in leaves]
            leaves, tree = jax.tree.flatten(jax.tree.unflatten(tree, kept))
        return cls(leaves, tree, options)

    @property
    def types(self) -> Hashable:
        return self.tree, self.options, *[(leaf.shape, leaf.dtype) for leaf in self.leaves]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Known:
    """A result that was settled at compile time, and stays on the host."""

    value: np.ndarray
    shape = property(lambda self: self.value.shape)
    dtype = property(lambda self: self.value.dtype)


class Program:
    """The direct translation of `function` as a jaxpr, from the leaves of (args, state) to those of
    (results, updates). The weights that the graph holds as constants are the jaxpr's `consts`.

    A `whole` program is a model's, so its results are arrays, and its temporary state is dropped.
    """

    def __init__(self, source: Source, function: Function, inputs: Inputs, whole: bool) -> None:
        leaves, self.in_tree, self.options = inputs
        self._mesh, self.is_whole, args = source.mesh, whole, jax.tree.unflatten(self.in_tree, leaves)[0]
        self._count_of_args = len(jax.tree.leaves(args))
        flags = _flags(leaves[: self._count_of_args]) if whole and self.options.bakes_flags else {}
        self.failures: list[Any] = []
        self.needed: set[int] = set()
        """The leaves whose values are baked in."""
        self.specialized: set[Node] = set()

        def translate(*tracers: Any) -> Results:
            args, state = jax.tree.unflatten(self.in_tree, tracers)
            if whole and source.mesh:
                args = [meshes.split_batch(x, source.mesh) for x in args]
            context = (BoundedContext if self.options.pads else Context)(source, state, self.options.checks)
            arguments = declare_arguments(context, function, args, state, leaves, whole)
            values = {id(argument.tracer): flags[i] for i, argument in enumerate(arguments) if i in flags}
            results, updates = context.call(function, [values.get(id(x), x) for x in args]), context.updates()
            self.failures, self.specialized = context.failures, context.specialized
            self.needed = {i for i, argument in enumerate(arguments) if argument.is_needed or i in flags}
            if not whole:
                return [Known(x) if is_static(x) else x for x in results], updates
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
        return any(n in self._batch_sizes for n in getattr(result, "shape", ())[:1])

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

    @property
    def suits_numpy(self) -> bool:
        is_plain = self.options.pipeline == Pipeline(tune=True)
        return is_plain and not self.is_whole and numpy_code.can_evaluate(self.jaxpr)

    @functools.cached_property
    def is_tiny(self) -> bool:
        """Whether NumPy would be done with this part of a plan before XLA had started it."""
        return self.suits_numpy and work.in_numpy(self._staged[1].jaxpr) < work.DISPATCH

    @functools.cached_property
    def _staged(self) -> tuple[ClosedJaxpr, ClosedJaxpr]:
        """The work on constants and state alone, and the rest."""
        jaxpr = self.jaxpr.jaxpr
        changing = jaxprs.dependents(jaxpr.eqns, jaxpr.invars[: self._count_of_args])
        late = [eqn for eqn in jaxpr.eqns if not changing.isdisjoint(eqn.outvars)]
        early = jaxprs.reads(late, jaxpr.outvars) - changing - {*jaxpr.constvars, *jaxpr.invars}
        return jaxprs.split(jaxpr, list(early))

    def _in_numpy(self, leaves: Sequence[Any]) -> Callable[[Sequence[Any]], list[Any]]:
        (first, rest), jaxpr, count = self._staged, self.jaxpr.jaxpr, self._count_of_args
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars[count:]], [*self.jaxpr.consts, *leaves[count:]]))
        values.update(
            zip(first.jaxpr.outvars, numpy_code.evaluate(first, [*map(values.get, first.jaxpr.invars)]))
        )
        fixed = [var for var in rest.jaxpr.invars if var in values]
        bound = rest.jaxpr.replace(constvars=fixed, invars=jaxpr.invars[:count])
        function = numpy_code.as_numpy(ClosedJaxpr(bound, list(map(values.get, fixed))))
        return lambda args: function(*args[:count])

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
        return [x.value if type(x) is Known else x for x in results], updates

    def result_shapes(self, shapes: Sequence[Any] | None = None) -> Results:
        """What a call would give, with no arrays. `shapes` replace those of the jaxpr's results."""
        avals = self.jaxpr.out_avals
        specs = map(jax.ShapeDtypeStruct, shapes or [x.shape for x in avals], [x.dtype for x in avals])
        results, updates = jax.tree.unflatten(self.out_tree, specs)
        updates.pop(STATUS, None)
        return [x.value if type(x) is Known else x for x in results], updates


def _flags(leaves: Sequence[Any]) -> dict[int, np.ndarray]:
    """Without the branches that these rule out, there is less to compile, and layers fuse."""
    scalars = {index: concrete(x) for index, x in enumerate(leaves) if x.shape == () and x.dtype == bool}
    return dict([(index, x) for index, x in scalars.items() if x is not None][:_MAX_FLAGS])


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
            and dtype_of(argument.value).kind == "i"
        )
        context.origins.add_argument(argument)
    return arguments


def finish(context: Context, function: Function, results: Sequence[Value], updates: State) -> Results:
    """A model's results as arrays, and those updates that outlast the call."""
    lasting = {key: x for key, x in updates.items() if key.kind is not Kind.TEMPORARY}
    named = [
        *zip(function.results, map(context.dereference, results)),
        *((k.name, x) for k, x in lasting.items() if k.kind is not Kind.TABLE),
    ]
    for name, value in ((str(name), x) for name, x in named if type(x) not in CONCRETE):
        if isinstance(value, Unused) and value.dtype == object:
            raise UnsupportedOpError(
                f"{name!r} is a summary's string, but none is made. Leave it out of `outputs`"
            )
        if isinstance(value, Opaque) and not isinstance(value, HostOnly | PaddedArray):
            raise UnsupportedOpError(f"A model's results are arrays, but {name!r} is {describe(value)}")
    arrays = [x.with_zeros() if isinstance(x, PaddedArray) else context.array(x) for x in results]
    return arrays, {name: context.array(x) for name, x in lasting.items()}


def name_results(names: Iterable[str], results: Sequence[Any]) -> dict[str, Any]:
    """A result that is padded to its bound is followed by its true shape."""
    named: dict[str, Any] = {}
    for name, result in zip(names, results):
        named.update(zip([name, f"{name}/shape"], result if type(result) is tuple else [result]))
    return named


def spec_of(leaf: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, dtype_of(leaf) if is_symbolic(leaf) else leaf.dtype)
