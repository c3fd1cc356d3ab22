"""Turns a frozen graph's constants back into variables."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import require
from tf2xla_py.graph import VARIABLE_OPS, GraphData, Node, Tensor, TensorLike, variable_name
from tf2xla_py.graph.names import Names, full_name
from tf2xla_py.passes.inline import callee
from tf2xla_py.passes.order import postorder
from tf2xla_py.registry import KERNELS
from tf2xla_py.registry.inputs import Mode

Thaw = bool | TensorLike | Iterable[TensorLike]
"""The names of the constants, or True for all weights."""
Place = tuple[str, str]
"""A function, or "" for the graph itself, and a node in it."""

_SHAPE_OPS = ("Shape", "ShapeN", "Size", "Rank")
# What tf.zeros and tf.ones call their nodes: an RNN's first state, say, but never a frozen variable.
_FILLER = re.compile(r"(^|/)(zeros|ones)(_like)?(_\d+)?$")


def thaw_constants(graph: GraphData, which: Thaw) -> tuple[GraphData, dict[str, Place]]:
    """A copy of the graph in which the constants are variables, and where each of these was."""
    if which is False:
        return graph, {}
    prefixes = _prefixes(graph)
    bodies = {key: dict(graph.functions[key].nodes if key else graph.nodes) for key in prefixes}
    names = Names(
        variable_name(n) for nodes in bodies.values() for n in nodes.values() if n.op in VARIABLE_OPS
    )
    constants = {
        names.claim(prefixes[key] + node.name): (key, node)
        for key, nodes in bodies.items()
        for node in nodes.values()
        if node.op == "Const" and isinstance(node.attrs.get("value"), np.ndarray)
    }
    if which is True:
        needed = {key: _needed_to_compile(nodes) for key, nodes in bodies.items()}
        chosen = [
            k for k, (key, node) in constants.items() if _is_weight(node) and node.name not in needed[key]
        ]
    else:
        chosen = [_checked(name, constants) for name in ([which] if isinstance(which, TensorLike) else which)]

    values = {}
    for name in chosen:
        key, node = constants[name]
        values[name] = value = node.attrs["value"]
        attrs = {"shared_name": name, "shape": value.shape, "dtype": value.dtype}
        handle = Node(f"{node.name}:handle", "VarHandleOp", attrs=attrs, after=node.after)
        read = Node(node.name, "ReadVariableOp", (Tensor(handle.name),), {"dtype": value.dtype})
        bodies[key] |= {handle.name: handle, read.name: read}
    floats = {name for name, value in values.items() if dtypes.is_inexact(value.dtype)}
    functions = {key: dataclasses.replace(graph.functions[key], nodes=bodies[key]) for key in bodies if key}
    thawed = dataclasses.replace(
        graph.snapshot(),
        nodes=bodies[""],
        functions=collections.ChainMap(functions, graph.functions),  # type: ignore[arg-type]
        variables=collections.ChainMap(values, graph.variables),  # type: ignore[arg-type]
        trainable=graph.trainable | {name for name in floats if not (which is True and _FILLER.search(name))},
    )
    return thawed, {name: (constants[name][0], constants[name][1].name) for name in values}


def _prefixes(graph: GraphData) -> dict[str, str]:
    """For each function in use, the name of the first node that runs it. The graph itself is ""."""
    prefixes = {"": ""}

    def uses(key: str) -> Iterator[str]:
        for node in (graph.functions[key].nodes if key else graph.nodes).values():
            for name in [callee(node, graph), *(ref.name for ref in node.functions())]:
                if name and name in graph.functions:
                    prefixes.setdefault(name, f"{prefixes[key]}{node.name}/")
                    yield name

    postorder([""], uses)
    return prefixes


def _is_weight(constant: Node) -> bool:
    value = constant.attrs["value"]
    return bool(value.ndim and value.size) and "float" in value.dtype.name


def _checked(given: TensorLike, constants: Mapping[str, tuple[str, Node]]) -> str:
    require(isinstance(given, TensorLike), f"thaw takes the names of constants, got {given!r}")
    name = full_name(Tensor.parse(given).node, constants, "thaw: the graph has no constant")
    require(not constants[name][1].attrs["value"].dtype.hasobject, f"thaw: {name!r} is not numeric")
    return name


def _needed_to_compile(nodes: Mapping[str, Node]) -> set[str]:
    """The nodes from which shapes are worked out, such as the scale of a resize."""

    def reads(name: str) -> list[str]:
        return [] if nodes[name].op in _SHAPE_OPS else [t.node for t in nodes[name].inputs if t.node in nodes]

    known: set[str] = set()
    for name in postorder(nodes, reads):
        node = nodes[name]
        if node.op in ("Const", *_SHAPE_OPS) or (node.inputs and all(t.node in known for t in node.inputs)):
            known.add(name)
    wanted = [
        tensor.node
        for node in nodes.values()
        if (kernel := KERNELS.get(node.op)) and not kernel.dynamic
        for tensor, parameter in zip(node.inputs, itertools.takewhile(lambda p: not p.is_list, kernel.inputs))
        if parameter.mode in (Mode.STATIC, Mode.INT, Mode.INTS)
    ]
    return set(postorder(known.intersection(wanted), reads))
