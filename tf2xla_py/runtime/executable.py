"""Compiles a jaxpr and runs it."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh

from tf2xla_py import collector, jaxprs
from tf2xla_py.backends.hoist import Values, Weights, on_device
from tf2xla_py.backends.pipeline import Pipeline
from tf2xla_py.jaxprs import x64
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, eval_context, eval_jaxpr, find_top_trace, set_current_trace
from tf2xla_py.jaxprs.x64 import X64Function
from tf2xla_py.runtime.mesh import Replicas
from tf2xla_py.translator.values import SMALL


def as_function(closed: ClosedJaxpr) -> tuple[Callable[..., list[Any]], list[Any]]:
    """A function of (*weights, *args), and the weights: those constants that are too large for literals."""
    large = [index for index, const in enumerate(closed.consts) if const.size > SMALL]
    # JAX's caches may outlive the model, so the function does not hold on to the weights.
    small = {index: const for index, const in enumerate(closed.consts) if const.size <= SMALL}
    jaxpr = closed.jaxpr.replace(constvars=[], invars=[*closed.jaxpr.constvars, *closed.jaxpr.invars])

    def model(*args: Any) -> list[Any]:
        consts = small | dict(zip(large, args))
        return eval_jaxpr(jaxpr, [], *map(consts.get, range(len(consts))), *args[len(large) :])

    return model, on_device([closed.consts[index] for index in large])


class _Compiled:
    """A jitted function of the changing arguments, then of weights and what was precomputed from them."""

    def __init__(self, closed: ClosedJaxpr, fixed: Values, pipeline: Pipeline) -> None:
        platform, self.weights = jax.default_backend(), Weights(fixed)
        places = {var: place for place, var in enumerate(closed.jaxpr.invars) if var not in fixed}
        closed = pipeline.run(closed, platform, self.weights)
        jaxpr = closed.jaxpr
        self.constants = dict(zip(jaxpr.constvars, on_device(closed.consts)))
        inputs = dict.fromkeys([*places, *jaxpr.constvars, *jaxpr.invars])
        live = jaxprs.assemble(inputs, jaxpr.eqns, jaxpr.outvars)
        self.invars = live.jaxpr.invars
        self.changing = [places[var] for var in self.invars if var in places]
        options = pipeline.compiler_options(live, platform)
        self.function = x64.jit(as_function(live)[0], compiler_options=options)

    def arguments(self, fixed: Values) -> list[Any] | None:
        """Those after the changing ones, or None if these values need another program."""
        values = self.weights.update({**self.constants, **fixed})
        return None if values is None else on_device([values[x] for x in self.invars[len(self.changing) :]])


class _Prepared(NamedTuple):
    """What runs for these values of the fixed arguments."""

    fixed: list[Any]
    compiled: _Compiled
    weights: list[Any]


class Executable:
    """`fixed` marks the arguments that seldom change. With `tune`, work on those alone is done once."""

    def __init__(
        self, jaxpr: ClosedJaxpr, fixed: Sequence[bool], pipeline: Pipeline, mesh: Mesh | None
    ) -> None:
        self._jaxpr, self._fixed, self._pipeline = jaxpr, fixed, pipeline
        self._replicas = mesh and Replicas(mesh)
        self._latest: _Prepared | None = None

    def replicated(self, args: Sequence[Any]) -> Sequence[Any]:
        """`args` with the fixed ones on every device of the mesh, so that no call has to send them."""
        if not self._replicas:
            return args
        with jax.enable_x64(True), eval_context():
            copies = iter(self._replicas.of(list(itertools.compress(args, self._fixed))))
        return [next(copies) if fixed else x for x, fixed in zip(args, self._fixed)]

    def apply(self, args: Sequence[Any]) -> list[Any]:
        """Runs under whatever JAX transformation is active."""
        function, weights = self._transformable
        return function(*weights, *args)

    def with_fixed(self, args: Sequence[Any]) -> Callable[[Sequence[Any]], list[Any]]:
        """A function that runs now, on concrete arrays. It takes the fixed arguments from these `args`."""
        _, compiled, weights = self._prepare(args)
        function, changing = compiled.function, compiled.changing
        with eval_context():
            eager = find_top_trace(())

        def run(args: Sequence[Any]) -> list[Any]:
            with jax.enable_x64(True), set_current_trace(eager):  # Quicker than `eval_context`.
                return function(*[args[index] for index in changing], *weights)

        return run

    def lower(self, args: Sequence[Any]) -> jax.stages.Lowered:
        """The program that `with_fixed` runs. The arguments may be shapes, except for the fixed ones."""
        _, compiled, weights = self._prepare(args)
        with tracing(), eval_context():
            return compiled.function.lower(*[args[index] for index in compiled.changing], *weights)

    def parameters(self, args: Sequence[Any]) -> list[Any]:
        """The jaxpr's variable for each parameter of what `lower` gives."""
        return self._prepare(args).compiled.invars

    @functools.cached_property
    def _transformable(self) -> tuple[X64Function, list[Any]]:
        function, weights = as_function(self._jaxpr)
        return X64Function(function, self._pipeline), weights

    def _prepare(self, args: Sequence[Any]) -> _Prepared:
        fixed, latest = list(itertools.compress(args, self._fixed)), self._latest
        if latest and all(map(operator.is_, fixed, latest.fixed)):
            return latest
        values = dict(zip(itertools.compress(self._jaxpr.jaxpr.invars, self._fixed), fixed))
        with tracing(), eval_context(), collector.paused():
            compiled = latest and latest.compiled
            while not compiled or (weights := compiled.arguments(values)) is None:
                compiled = _Compiled(self._jaxpr, values, self._pipeline)
            self._latest = latest = _Prepared(fixed, compiled, weights)
        return latest
