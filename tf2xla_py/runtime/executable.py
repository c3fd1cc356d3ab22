"""Compiles a jaxpr and runs it."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, find_top_trace, set_current_trace
from jax.sharding import Mesh

from tf2xla_py import collector, cpu
from tf2xla_py.runtime import chunks, hoist, norms
from tf2xla_py.runtime.mesh import Replicas
from tf2xla_py.translator import host, jaxprs
from tf2xla_py.translator.values import SMALL
from tf2xla_py.translator.x64 import Wide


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
        function, changing, weights = self._split.function, self._split.changing, self._split.weights(args)
        with jax.core.eval_context():
            eager = find_top_trace(())

        def run(args: Sequence[Any]) -> list[Any]:
            with jax.enable_x64(True), set_current_trace(eager):  # Quicker than `eval_context`.
                return function(*[args[index] for index in changing], *weights)

        return run

    def lower(self, args: Sequence[Any]) -> jax.stages.Lowered:
        """The program that `with_fixed` runs. The arguments may be shapes, except for the fixed ones."""
        split = self._split
        with jax.enable_x64(True), jax.core.eval_context():
            return split.function.lower(*[args[index] for index in split.changing], *split.weights(args))

    @property
    def parameters(self) -> list[Any]:
        """The jaxpr's variable for each parameter of what `lower` gives."""
        return self._split.invars

    @functools.cached_property
    def _transformable(self) -> tuple[Wide, list[Any]]:
        function, weights = as_function(self._jaxpr)
        return Wide(function, cpu.tune if self._tune else None), weights

    @functools.cached_property
    def _split(self) -> "_Split":
        with jax.enable_x64(True), jax.core.eval_context(), collector.paused():
            return _Split(self._jaxpr, self._fixed, self._tune)


class _Split:
    """A jitted function of the changing arguments, the weights, and what was made from the weights."""

    def __init__(self, closed: ClosedJaxpr, fixed: Sequence[bool], tune: bool) -> None:
        for_cpu = tune and jax.default_backend() == "cpu"
        closed = jaxprs.expand(closed, jaxprs.body_of, again=True)
        closed = norms.fold(closed, list(itertools.compress(closed.jaxpr.invars, fixed))) if tune else closed
        closed = cpu.tune(chunks.in_chunks(closed)) if for_cpu else closed
        jaxpr = closed.jaxpr
        self._constants = dict(zip(jaxpr.constvars, on_device(closed.consts)))
        self._fixed = {var: index for index, var in enumerate(jaxpr.invars) if fixed[index]}
        weights = self._constants | self._fixed
        self._once, eqns = (
            hoist.split(jaxpr.eqns, weights, jaxpr.outvars)
            if tune
            else (jaxprs.assemble([], [], []), jaxpr.eqns)
        )
        used = set(jaxprs.variables([*jaxpr.outvars, *(x for eqn in eqns for x in eqn.invars)]))
        self.changing = [
            index for index, var in enumerate(jaxpr.invars) if var in used and var not in weights
        ]
        self._kept = [var for var in weights if var in used]
        self.invars = [*(jaxpr.invars[i] for i in self.changing), *self._kept, *self._once.jaxpr.outvars]
        function, _ = as_function(jaxprs.assemble(self.invars, eqns, jaxpr.outvars))
        self.function = jax.jit(function, compiler_options=cpu.compiler_options() if for_cpu else None)
        self._latest: tuple[list[Any], list[Any]] | None = None

    def weights(self, args: Sequence[Any]) -> list[Any]:
        fixed = [args[index] for index in self._fixed.values()]
        latest = self._latest
        if latest is None or not all(map(operator.is_, fixed, latest[0])):
            values = self._constants | dict(zip(self._fixed, fixed))
            made = host.evaluate(self._once, [np.asarray(values[var]) for var in self._once.jaxpr.invars])
            latest = self._latest = fixed, on_device([*(values[var] for var in self._kept), *made])
        return latest[1]
