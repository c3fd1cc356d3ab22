"""Runs a graph whose shapes depend on data.

The walk takes turns. On the host it runs whatever is ready and light, in NumPy, so that a new size costs no
compile. Then it compiles a region: the heavy nodes that are ready, and all that can be traced after them.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.graph import Function, FunctionRef, Node, Tensor
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.registry import KERNELS, Opaque, Value
from tf2xla_py.registry.binding import Binding
from tf2xla_py.runtime.buckets import Buckets
from tf2xla_py.runtime.program import Options, Programs, Recent, State, declare_arguments, spec_of
from tf2xla_py.translator.context import RNG, STATUS, Context, Source, read
from tf2xla_py.translator.values import Variable, concrete, dtype_of, is_traced

LIGHT = 1 << 18
"""The most elements in a value that NumPy works on."""

Env = dict[Tensor, Value]


@dataclasses.dataclass(eq=False)
class Region:
    function: Function
    programs: Programs
    seeds: frozenset[Tensor]
    """The inputs of the heavy nodes that it started from."""
    uses_state: bool
    first_inputs: Mapping[Tensor, object]
    buckets: Buckets = dataclasses.field(default_factory=Buckets)


class Atlas:
    """What the walks of one model have learned."""

    def __init__(self) -> None:
        self.regions: Recent[Region] = Recent(256)
        self.varying: set[tuple[str, Tensor]] = set()
        """Tensors that change from turn to turn. A region takes them in only through its heavy nodes."""


class _Heavy(Exception):
    """The node is better compiled."""


class Walker(Context):
    on_host = True

    def __init__(self, source: Source, state: State, options: Options, atlas: Atlas, pure: bool) -> None:
        super().__init__(source, state, options.checks)
        self._options, self._atlas, self._pure = options, atlas, pure
        self._may_defer: Node | None = None

    def call(
        self, function: Function | FunctionRef, args: Sequence[Value], static_first: bool = False
    ) -> list[Value]:
        """With `static_first`, all that depends only on the shapes of `args` is one region."""
        function = self.resolve(function, args)
        env = dict(zip(function.params, args))
        pending = list(function.nodes.values())
        if static_first:
            pending = self._run_region(function, pending, env, seeds=())
        while pending:
            pending, heavy = self._run_light(pending, env)
            if heavy:
                pending = self._run_region(function, pending, env, heavy)
            if heavy and pending and pending[0] is heavy[0]:  # No program can hold it, so it runs op by op.
                self.step(pending.pop(0), env)
        return read(env, function.results)

    def known(self, value: Value, what: str, from_feeds: bool = True) -> np.ndarray:
        if (found := concrete(self.dereference(value))) is None:
            raise DynamicShapeError(f"{what} must be known at compile time, but depends on traced data")
        return found

    def check(self, ok: Any, message: str) -> None:
        found = concrete(ok) if self.checks and isinstance(ok, jax.Array) else None
        super().check(ok if found is None else found, message)

    def _run_light(self, pending: Sequence[Node], env: Env) -> tuple[list[Node], list[Node]]:
        """Returns the nodes that remain, and those of them that are ready."""
        left: dict[str, Node] = {}
        heavy = []
        for node in pending:
            if left and _waits(node, left, env):
                left[node.name] = node
                continue
            self._may_defer = node
            try:
                self.step(node, env)
            except _Heavy:
                left[node.name] = node
                heavy.append(node)
            finally:
                self._may_defer = None
        return list(left.values()), heavy

    def try_fold(self, binding: Binding, inputs: Sequence[Value], limit: int = LIGHT) -> list[Value] | None:
        on_host = [x if is_traced(x) or x.size > limit else np.asarray(x) for x in inputs]
        outputs = super().try_fold(binding, on_host, limit)
        if outputs is None and self.node is self._may_defer:
            raise _Heavy
        return outputs

    def _run_region(
        self, function: Function, pending: list[Node], env: Env, seeds: Sequence[Node]
    ) -> list[Node]:
        key = function, tuple(pending), tuple(seeds)
        try:
            region = self._atlas.regions.get(key)
            found = region and self._run_program(function, region, env)
        except DynamicShapeError:
            found = False
        if not (region and found):
            region = self._atlas.regions.put(key, self._find_region(function, pending, env, seeds))
            self._run_program(function, region, env)
        return [node for node in pending if node.name not in region.function.nodes]

    def _run_program(self, function: Function, region: Region, env: Env) -> bool:
        """False if the region should be drawn anew, because it takes in a tensor that turns out to vary."""
        params = region.function.params
        if not region.function.nodes:
            return True
        if not all(tensor in env for tensor in params):
            return False
        args = read(env, list(params))

        def varies(_: int) -> bool:
            changed = {t for t, x in zip(params, args) if _identity(x) != region.first_inputs[t]}
            fresh = {(function.name, t) for t in changed - region.seeds} - self._atlas.varying
            self._atlas.varying |= fresh
            return bool(fresh)

        state = self._state_for(args) if region.uses_state else {}
        program, leaves = region.programs.find(args, state, self._options, varies if region.seeds else None)
        if program is None:
            return False
        results, updates = program(leaves, pure=True) if self._pure else region.buckets.run(program, leaves)
        env.update(zip(region.function.results, results))
        self.state.update(updates)
        return True

    def _state_for(self, args: Iterable[Value]) -> State:
        """The variables, and the temporary state that belongs to the handles in `args`.

        The rest keeps only its names, so that what a region creates gets new ones.
        """
        handles = tuple(x.name for x in args if isinstance(x, Variable))
        return {
            k: x if not k.startswith(":") or k == RNG or k.startswith(handles) else None
            for k, x in self.state.items()
            if k != STATUS
        }

    def _find_region(
        self, function: Function, pending: Sequence[Node], env: Env, seeds: Sequence[Node]
    ) -> Region:
        seed_inputs = frozenset(tensor for node in seeds for tensor in node.inputs)
        wanted = dict.fromkeys(tensor for node in pending for tensor in node.inputs if tensor in env)
        # Constants are copied in, so that they are known at compile time, and on the device once.
        constants = {t.node: function.nodes[t.node] for t in wanted if _is_constant(function, t)}
        outside = {
            tensor: env[tensor]
            for tensor in wanted
            if tensor.node not in constants
            and dtype_of(env[tensor]) != dtypes.STRING
            and (tensor in seed_inputs or (function.name, tensor) not in self._atlas.varying)
        }
        candidates = [*constants.values(), *pending]
        nodes, made = traceable(
            self.source, candidates, outside, self._state_for(outside.values()), bool(seeds)
        )
        used = {tensor for node in nodes.values() for tensor in node.inputs}
        later = {*function.results, *(t for node in pending if node.name not in nodes for t in node.inputs)}
        params = {tensor: dtype_of(value) for tensor, value in outside.items() if tensor in used}
        results = tuple(tensor for tensor in made if tensor in later and tensor not in env)
        body = Function(function.name, params, nodes, results)
        return Region(
            body,
            Programs(self.source, body, whole=False),
            seed_inputs,
            any(KERNELS[node.op].takes_context for node in nodes.values())
            or any(isinstance(outside[tensor], Variable) for tensor in params),
            {tensor: _identity(outside[tensor]) for tensor in params},
        )


def traceable(
    source: Source, nodes: Sequence[Node], inputs: Env, state: State, specialize: bool
) -> tuple[dict[str, Node], list[Tensor]]:
    """The most of `nodes` that one static program can hold, given `inputs`, and the tensors they make."""
    leaves, tree = jax.tree.flatten((list(inputs.values()), state))
    taken: dict[str, Node] = {}
    made: list[Tensor] = []

    def attempt(*tracers: Any) -> None:
        args, state = jax.tree.unflatten(tree, tracers)
        context = Context(source, state, checks=False)
        if specialize:
            declare_arguments(
                context, Function("", dict.fromkeys(inputs, dtypes.UNKNOWN), {}, ()), args, state, leaves
            )
        env = dict(zip(inputs, args))
        left: dict[str, Node] = {}
        for node in nodes:
            before = dict(context.state) if any(node.functions()) else context.state
            try:
                if not _waits(node, left, env) and all(tensor in env for tensor in node.inputs):
                    context.step(node, env)
                    taken[node.name] = node
                    continue
            except DynamicShapeError:
                context.state = before
            left[node.name] = node
        made.extend(tensor for tensor in env if tensor not in inputs)

    with tracing():
        jax.eval_shape(attempt, *map(spec_of, leaves))
    return taken, made


def _waits(node: Node, left: Mapping[str, Node], env: Env) -> bool:
    return any(t.node in left and t not in env for t in node.inputs) or any(
        name in left for name in node.after
    )


def _is_constant(function: Function, tensor: Tensor) -> bool:
    node = function.nodes.get(tensor.node)
    return bool(
        node and tensor not in function.params and not node.inputs and not KERNELS[node.op].schema.stateful
    )


def _identity(value: Value) -> object:
    """What a compiled program may depend on: the shape, and the value if that could be a shape."""
    if isinstance(value, Opaque):
        return jax.tree.structure(value), [leaf.shape for leaf in jax.tree.leaves(value)]
    could_be_shape = isinstance(value, np.ndarray) and value.dtype.kind in "iub" and value.size <= 8
    return value.shape, value.tobytes() if could_be_shape else None
