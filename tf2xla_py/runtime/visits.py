"""Finds the programs that a call would run, and makes a function that stands alone out of one."""

import collections
import contextlib
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import DynamicShapeError, UnsupportedOpError
from tf2xla_py.graph import IDENTITY_OPS, Function, Node, Tensor, TensorSpec
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.passes.order import postorder
from tf2xla_py.registry import Opaque, Value
from tf2xla_py.runtime.host import HostContext
from tf2xla_py.runtime.program import Options, Program, spec_of
from tf2xla_py.runtime.programs import Programs
from tf2xla_py.runtime.region import Region
from tf2xla_py.runtime.runner import Runner
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.state import Kind, State, Variable
from tf2xla_py.translator.values import SMALL, describe, is_static, is_traced


class Visit(NamedTuple):
    """A region on one set of input types. The arrays among `args` and `leaves` may be only shapes."""

    region: Region
    args: list[Value]
    program: Program
    leaves: list[Any]


def visits(runner: Runner, args: list[Any], state: State, options: Options) -> list[Visit]:
    """Only shapes flow, unless data sizes the inputs of a region. Then the call runs, and changes nothing."""
    found: dict[Program, Visit] = {}
    context = functools.partial(_Recorder, found)
    with contextlib.suppress(DynamicShapeError):
        if runner.plan.steps == [runner.whole]:
            return [Visit(runner.whole, args, *runner.whole.programs.find(args, state, options))]

    try:
        run_on_shapes(runner, args, state, options, context)
    except DynamicShapeError:
        missed = {step for step in runner.plan.walk() if isinstance(step, Region)}
        if missed - {visit.region for visit in found.values()}:
            if any(isinstance(x, jax.ShapeDtypeStruct) for x in args):
                raise
            found.clear()
            runner(args, state, options, False, context)
    return list(found.values())


def run_on_shapes(runner: Runner, args: list[Any], state: State, options: Options, context: Any) -> None:
    def is_kept(x: Any) -> bool:
        """A string, or what a program may be specialized to."""
        return isinstance(x, np.ndarray | jax.Array) and (x.dtype == object or x.size <= SMALL)

    def call(*arrays: Any) -> None:
        rest = iter(arrays)
        runner([x if is_kept(x) else next(rest) for x in args], state, options, True, context)

    with tracing():
        jax.eval_shape(call, *[spec_of(x) for x in args if not is_kept(x)])


class _Recorder(HostContext):
    visits_regions = True

    def __init__(self, found: dict[Program, Visit], *args: Any) -> None:
        super().__init__(*args)
        self._found = found
        found.clear()  # The plan may have changed.

    def run_region(self, region: Region, args: list[Value]) -> list[Value]:
        program, leaves = region.find(args, region.state_for(args, self.state), self.options)
        shapes = jax.tree.map(lambda x: spec_of(x) if is_traced(x) else x, (args, leaves))
        self._found.setdefault(program, Visit(region, shapes[0], program, shapes[1]))
        return super().run_region(region, args)


def standalone(visit: Visit, source: Source) -> tuple[Function, dict[str, TensorSpec], dict[str, TensorSpec]]:
    """The region from arrays to arrays, and their specs. What it is specialized to becomes a constant."""
    function, args, results = visit.region.function, visit.args, visit.program.results
    baked = {id(visit.leaves[index]) for index in visit.program.needed}
    if any(map(_is_list, (*args, *results))):
        function, values = _without_lists(visit, source)
        args, results = ([values[t] for t in ends] for ends in (function.params, function.results))
        baked |= {id(x) for t, x in values.items() if t not in visit.region.function.params and is_static(x)}
    sources: dict[Tensor, Node] = {}
    inputs: dict[Tensor, TensorSpec] = {}
    for tensor, x in zip(function.params, args):
        if isinstance(x, Variable) and x.kind is Kind.VARIABLE:
            op = "VarHandleOp" if x.dtype == dtypes.RESOURCE else "VariableV2"
            sources[tensor] = Node(
                str(tensor), op, attrs={"shared_name": x.name, "dtype": x.dtype, "shape": None}
            )
        elif isinstance(x, Variable) and (table := getattr(x, "empty", None)):
            op = "HashTableV2" if x.dtype == dtypes.RESOURCE else "HashTable"
            attrs = {"shared_name": x.name, "key_dtype": table.key_dtype, "value_dtype": table.value_dtype}
            sources[tensor] = Node(str(tensor), op, attrs=attrs)
        elif isinstance(x, Opaque):
            raise UnsupportedOpError(f"A region takes {tensor}, which is no array but {describe(x)}")
        elif id(x) in baked:
            sources[tensor] = Node(str(tensor), "Const", attrs={"value": np.asarray(x), "dtype": x.dtype})
        else:
            inputs[tensor] = TensorSpec.of(x)

    def rewired(node: Node) -> Node:
        tensors = tuple(Tensor(str(t)) if t in sources else t for t in node.inputs)
        return dataclasses.replace(
            node, inputs=tensors, after=tuple(x for x in node.after if x in function.nodes)
        )

    nodes = {node.name: node for node in (*sources.values(), *map(rewired, function.nodes.values()))}
    ends = zip(function.results, results)
    outputs = {t: TensorSpec.of(x) for t, x in ends if not isinstance(x, Opaque) and x.dtype != object}
    alone = Function("", {tensor: spec.dtype for tensor, spec in inputs.items()}, nodes, tuple(outputs))
    return alone, *({str(t): spec for t, spec in specs.items()} for specs in (inputs, outputs))  # type: ignore[return-value]


def _is_list(value: Value) -> bool:
    return isinstance(value, Opaque) and getattr(value, "kind", Kind.TEMPORARY) is Kind.TEMPORARY


def _without_lists(visit: Visit, source: Source) -> tuple[Function, dict[Tensor, Value]]:
    """Drops the nodes on the lists that cross the region's edge, so that their elements cross it instead."""
    function, nodes = visit.region.function, visit.region.function.nodes
    readers = collections.defaultdict(list)
    for name, tensor in ((name, tensor) for name, node in nodes.items() for tensor in node.inputs):
        readers[tensor].append(name)
    probe = dataclasses.replace(function, results=(*readers, *function.results))
    args, state = jax.tree.unflatten(visit.program.in_tree, visit.leaves)
    found = Programs(source, probe, whole=False).find(args, state, visit.program.options)[0].results
    values = {t: getattr(x, "value", x) for t, x in zip(probe.results, found)}
    values |= zip(function.params, visit.args)

    links = collections.defaultdict(list)
    for tensor, name in ((tensor, name) for tensor, names in readers.items() for name in names):
        if _is_list(values[tensor]):
            links[name].append(tensor.node)
        if _is_list(values[tensor]) or nodes[name].op in IDENTITY_OPS:
            links[tensor.node].append(name)
    edge = [t.node for t in (*function.params, *function.results) if _is_list(values[t])]
    dropped = set(postorder(edge, links.__getitem__))
    if any(nodes[name].functions() for name in dropped & nodes.keys()):  # A compiled loop must stay.
        return function, values
    kept = {name: node for name, node in nodes.items() if name not in dropped}
    read = [t for t, names in readers.items() if not dropped.issuperset(names)]
    params = [t for t in read if t.node not in kept or t in function.params]
    stored = [t for t, names in readers.items() if dropped.intersection(names) and not is_static(values[t])]
    results = tuple(t for t in dict.fromkeys([*function.results, *stored]) if t.node in kept)
    return Function(function.name, dict.fromkeys(params, dtypes.UNKNOWN), kept, results), values
