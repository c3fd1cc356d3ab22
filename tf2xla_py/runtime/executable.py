"""Compiles a jaxpr and runs it."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, find_top_trace, set_current_trace
from jax.sharding import Mesh

from tf2xla_py import collector, cpu, jaxprs
from tf2xla_py.backends import chunks, hoist
from tf2xla_py.backends.norms import Norms
from tf2xla_py.cpu import rewrite
from tf2xla_py.jaxprs import x64
from tf2xla_py.jaxprs.settings import tracing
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
        return jax.core.eval_jaxpr(jaxpr, [], *map(consts.get, range(len(consts))), *args[len(large) :])

    return model, on_device([closed.consts[index] for index in large])


def on_device(arrays: Sequence[Any]) -> list[jax.Array]:
    with jax.enable_x64(True), jax.core.eval_context():
        return jax.device_put(list(arrays))


class Executable:
    """`fixed` marks the arguments that seldom change. With `tune`, work on those alone is done once."""

    def __init__(self, jaxpr: ClosedJaxpr, fixed: Sequence[bool], tune: bool, mesh: Mesh | None) -> None:
        self._jaxpr, self._fixed, self._tune = jaxpr, fixed, tune
        self._replicas = mesh and Replicas(mesh)
        self._latest: _Prepared | None = None

    def replicated(self, args: Sequence[Any]) -> Sequence[Any]:
        """`args` with the fixed ones on every device of the mesh, so that no call has to send them."""
        if not self._replicas:
            return args
        with jax.enable_x64(True), jax.core.eval_context():
            copies = iter(self._replicas.of(list(itertools.compress(args, self._fixed))))
        return [next(copies) if fixed else x for x, fixed in zip(args, self._fixed)]

    def apply(self, args: Sequence[Any]) -> list[Any]:
        """Runs under whatever JAX transformation is active."""
        function, weights = self._transformable
        return function(*weights, *args)

    def with_fixed(self, args: Sequence[Any]) -> Callable[[Sequence[Any]], list[Any]]:
        """A function that runs now, on concrete arrays. It takes the fixed arguments from these `args`."""
        _, _, split, weights = self._prepare(args)
        function, changing = split.function, split.changing
        with jax.core.eval_context():
            eager = find_top_trace(())

        def run(args: Sequence[Any]) -> list[Any]:
            with jax.enable_x64(True), set_current_trace(eager):  # Quicker than `eval_context`.
                return function(*[args[index] for index in changing], *weights)

        return run

    def lower(self, args: Sequence[Any]) -> jax.stages.Lowered:
        """The program that `with_fixed` runs. The arguments may be shapes, except for the fixed ones."""
        _, _, split, weights = self._prepare(args)
        with tracing(), jax.core.eval_context():
            return split.function.lower(*[args[index] for index in split.changing], *weights)

    def parameters(self, args: Sequence[Any]) -> list[Any]:
        """The jaxpr's variable for each parameter of what `lower` gives."""
        return self._prepare(args).split.invars

    @functools.cached_property
    def _transformable(self) -> tuple[X64Function, list[Any]]:
        function, weights = as_function(self._jaxpr)
        return X64Function(function, cpu.tune if self._tune else None), weights

    @functools.cached_property
    def _norms(self) -> Norms:
        return Norms(jaxprs.expand(self._jaxpr, jaxprs.body_of, again=True), self._fixed)

    def _prepare(self, args: Sequence[Any]) -> "_Prepared":
        fixed, latest = list(itertools.compress(args, self._fixed)), self._latest
        if latest and all(map(operator.is_, fixed, latest.fixed)):
            return latest
        with tracing(), jax.core.eval_context(), collector.paused():
            foldable = self._norms.foldable(fixed) if self._tune else []
            if latest and latest.foldable == foldable:
                split = latest.split
            else:
                split = _Split(self._norms.fold(foldable), self._fixed, self._tune)
            self._latest = latest = _Prepared(fixed, foldable, split, split.weights(fixed))
        return latest


class _Split:
    """A jitted function of the changing arguments, the weights, and what was made from the weights."""

    def __init__(self, closed: ClosedJaxpr, fixed: Sequence[bool], tune: bool) -> None:
        if for_cpu := tune and jax.default_backend() == "cpu":
            closed = cpu.tune(chunks.in_chunks(closed))
            known = hoist.early(closed.jaxpr.eqns, hoist.weights_of(closed, fixed))
            closed = rewrite.matrices_first(closed, known)
        jaxpr = closed.jaxpr
        self._constants, self._weights = on_device(closed.consts), hoist.weights_of(closed, fixed)
        self._once, eqns = (
            hoist.split(jaxpr.eqns, self._weights, jaxpr.outvars)
            if tune
            else (jaxprs.assemble([], [], []), jaxpr.eqns)
        )
        used = jaxprs.reads(eqns, jaxpr.outvars)
        self.changing = [index for index, var in enumerate(jaxpr.invars) if var in used and not fixed[index]]
        kept = [var for var in self._weights if var in used]
        self.invars = [*(jaxpr.invars[i] for i in self.changing), *kept, *self._once.jaxpr.outvars]
        function, _ = as_function(jaxprs.assemble(self.invars, eqns, jaxpr.outvars))
        self.function = x64.jit(function, compiler_options=cpu.compiler_options() if for_cpu else None)
        self._values: dict[Any, Any] = {}

    def weights(self, fixed: Sequence[Any]) -> list[Any]:
        """The arguments after the changing ones. What was made from unchanged weights is kept."""
        old, new = self._values, dict(zip(self._weights, [*self._constants, *fixed]))
        changed = [var for var, value in new.items() if value is not old.get(var)]
        once = hoist.affected(self._once, changed) if old else self._once
        made = zip(once.jaxpr.outvars, on_device(hoist.evaluate(once, new)))
        values = self._values = old | new | dict(made)
        return on_device([values[var] for var in self.invars[len(self.changing) :]])


class _Prepared(NamedTuple):
    """What runs for these values of the fixed arguments."""

    fixed: list[Any]
    foldable: list[bool]
    split: _Split
    weights: list[Any]
