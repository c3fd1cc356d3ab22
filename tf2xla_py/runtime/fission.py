"""Loop fission for host loops such as `map_fn`, whose steps hardly depend on one another.

What follows from the counters and the invariants alone runs ahead of the loop. Each such node runs for many
steps in a row, while its code is in the cache, and once for all the steps that give it the same arrays.
"""

import collections
import dataclasses
import itertools
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2xla_py import cores, dtypes
from tf2xla_py.errors import Error
from tf2xla_py.graph import IDENTITY_OPS, Function, Node, Tensor
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.order import postorder
from tf2xla_py.registry import Value
from tf2xla_py.registry.binding import Binding
from tf2xla_py.registry.kernel import VECTORIZED
from tf2xla_py.registry.schema import group
from tf2xla_py.runtime.host import HostContext, HostNode, to_host
from tf2xla_py.runtime.placement import Placement
from tf2xla_py.runtime.region import Region
from tf2xla_py.translator.control.frames import is_stateless
from tf2xla_py.translator.control.loops import Loop
from tf2xla_py.translator.gradients import has_custom_gradient

_LEAST_STEPS, _MOST_STEPS, _MOST_BYTES = 4, 128, cores.count() << 22

Sources = dict[str, set[Tensor | None]]
"""The parameters that each node's results follow from, and None if that is not all."""


class Parts(NamedTuple):
    """Of a loop's body. Each takes the loop variables."""

    advance: Function
    """Moves only the counters."""
    ahead: Function
    rest: Function
    """Also takes the results of `ahead`."""


def split(
    loop: Loop, on_host: set[Node], regions: Sequence[Function], placement: Placement, library: Library
) -> Parts | None:
    """None unless the counters decide when the loop ends. The steps and the `placement` are the body's."""
    cond, body = loop.cond, loop.body
    if not all(is_stateless(node, library) for node in cond.nodes.values()):
        return None
    movable = {node for node in body.nodes.values() if not has_custom_gradient(node)}
    pure = {x.name for x in movable if is_stateless(x, library) and not placement.resources(x)}
    stateless = {node.name for node in on_host} & pure
    owners = {node.name for node in on_host & movable & _owners(body, placement, library)}
    sources, moves = _sources(body, stateless), dict(zip(body.params, body.results))
    invariants = {param for position, param in enumerate(body.params) if position in loop.invariants}
    counters = {x for x, y in moves.items() if _follows(body, [y], sources) <= {x, *invariants}} - invariants
    known = counters | invariants
    steady = {
        mine for mine, x in zip(cond.params, body.params) if x in known and placement[x].resource is None
    }
    if not _follows(cond, [*cond.results, *map(Tensor, cond.nodes)], _sources(cond, cond.nodes)) <= steady:
        return None
    members = stateless | owners
    for region in regions:  # Each moves whole or not at all.
        if region.nodes.keys() <= pure and _ends(region) <= _early(body, {*members, *region.nodes}, known):
            members |= region.nodes.keys()
    early = _early(body, members, known)
    early |= {x for x in stateless if not (sources[x] or library.is_repeatable(body.nodes[x]))}  # Assertions.
    late = {name: node for name, node in body.nodes.items() if name not in early}
    reads = [*body.results, *(tensor for node in late.values() for tensor in node.inputs)]
    passed = dict.fromkeys((t for t in reads if t.node in early and t not in body.params), dtypes.UNKNOWN)
    moved = [result if param in counters else param for param, result in moves.items()]
    return Parts(
        _part(body, [t.node for t in moved if t not in body.params], moved),
        _part(body, early, passed),
        dataclasses.replace(body, params={**body.params, **passed}, nodes=late),
    )


def _early(body: Function, movable: Collection[str], known: set[Tensor]) -> set[str]:
    """The nodes that follow from the `known` parameters alone, but for constants."""
    return {name for name, found in _sources(body, movable).items() if found and found <= known}


def _ends(function: Function) -> set[str]:
    """The nodes that give a result, or that no other reads."""
    read = {tensor.node for node in function.nodes.values() for tensor in node.inputs}
    return function.nodes.keys() - read | {tensor.node for tensor in function.results}


def _owners(body: Function, placement: Placement, library: Library) -> set[Node]:
    """The nodes on state that no other node changes or sees changed, such as the read of a map's input."""
    users = collections.defaultdict(set)
    for node in body.nodes.values():
        for resource in placement.resources(node) if node.op not in IDENTITY_OPS else ():
            users[resource].add(node)
    shared = [
        nodes for nodes in users.values() if len(nodes) > 1 and not all(map(library.is_repeatable, nodes))
    ]
    return {
        node
        for node in body.nodes.values()
        if placement.resources(node)
        and not any(node.functions())
        and (node.op in IDENTITY_OPS or placement[Tensor(node.name)].resource is None)
    }.difference(*shared)


def _sources(function: Function, stateless: Collection[str]) -> Sources:
    sources: Sources = {}
    for name, node in function.nodes.items():
        sources[name] = _follows(function, node.inputs, sources) if name in stateless else {None}
    return sources


def _follows(function: Function, tensors: Iterable[Tensor], sources: Sources) -> set[Tensor | None]:
    return {x for t in tensors for x in ([t] if t in function.params else sources[t.node])}


def _part(body: Function, names: Iterable[str], results: Iterable[Tensor]) -> Function:
    kept = postorder(names, lambda name: (t.node for t in body.nodes[name].inputs if t not in body.params))
    return Function(body.name, body.params, {name: body.nodes[name] for name in kept}, tuple(results))


class _Uniform(list[Any]):
    """One value, once for each step."""


@dataclasses.dataclass
class Steps:
    """Those that `ahead` runs at once. There, all but a constant is a sequence with a value for each."""

    ctx: HostContext
    count: int
    sizes: dict[int, int] = dataclasses.field(default_factory=dict)
    """The bytes of each buffer that the first of them has made."""

    def run(
        self,
        node: HostNode,
        slowly: Callable[..., list[Value]],
        inputs: list[Any],
        constants: Sequence[bool],
        reads_state: bool,
    ) -> list[Any]:
        columns = self._columns(inputs, constants)
        if not reads_state and {*map(type, columns)} <= {_Uniform}:
            firsts = [x[0] for x in columns]
            return [_Uniform([y] * self.count) for y in node.code(*firsts) or slowly(self.ctx, firsts)]
        if (found := self._vectorized(node.binding, columns)) is None:
            found = self._one_by_one(node, slowly, columns, reads_state)
        return self._counted(found)

    def run_region(self, region: Region, inputs: list[Any], constants: Sequence[bool]) -> list[Any]:
        """Starts it for every step before it waits for any."""
        columns = self._columns(inputs, constants)
        started = [self.ctx.run_region(region, [x[step] for x in columns]) for step in range(self.count)]
        return self._counted([list(map(to_host, column)) for column in zip(*started)])

    def _columns(self, inputs: list[Any], constants: Sequence[bool]) -> list[Any]:
        return [_Uniform([x] * self.count) if fixed else x for x, fixed in zip(inputs, constants)]

    def _counted(self, found: list[Any]) -> list[Any]:
        for first in (x[0] for x in found if type(x[0]) is np.ndarray):
            self.sizes[id(first if first.base is None else first.base)] = first.nbytes
        return found

    def _vectorized(self, binding: Binding | None, columns: list[Any]) -> list[Any] | None:
        if binding is None or binding.kernel not in VECTORIZED:
            return None
        (function, varying), schema = VECTORIZED[binding.kernel], binding.kernel.schema.inputs
        varies = [parameter.name in varying for parameter in binding.parameters]
        if any({*map(type, x[:1] if type(x) is _Uniform else x)} != {np.ndarray} for x in columns):
            return None
        groups = collections.defaultdict(list)
        for step, key in enumerate(self._keys([x for x, v in zip(columns, varies) if not v])):
            groups[key].append(step)
        if len(groups) * _LEAST_STEPS > self.count:
            return None
        outputs: list[Any] = [None] * self.count
        for steps in groups.values():
            inputs = [[x[i] for i in steps] if v else x[steps[0]] for x, v in zip(columns, varies)]
            try:
                found = function(self.ctx, binding.attrs, *group(schema, binding.attrs, inputs))
            except (Error, TypeError, ValueError):
                return None
            if len(groups) == 1:
                return found
            for step, results in zip(steps, zip(*found)):
                outputs[step] = results
        return list(zip(*outputs))

    def _one_by_one(
        self, node: HostNode, slowly: Callable[..., list[Value]], inputs: list[Any], reads_state: bool
    ) -> list[Any]:
        keys = range(self.count) if reads_state else self._keys(inputs)
        places = dict(zip(keys, range(self.count)))
        columns = inputs if len(places) == self.count else [[x[i] for i in places.values()] for x in inputs]
        outputs: list[Any] = list(map(node.code, *columns))
        if None in outputs:
            outputs = [y or node.code(*xs) or slowly(self.ctx, xs) for y, *xs in zip(outputs, *columns)]
        if not reads_state and all(map(operator.is_, outputs, itertools.repeat(outputs[0]))):
            return [_Uniform([y] * self.count) for y in outputs[0]]
        if columns is not inputs:
            outputs = list(map(dict(zip(places, outputs)).__getitem__, keys))
        return list(zip(*outputs))

    def _keys(self, columns: list[Any]) -> Sequence[Hashable]:
        """Equal for the steps that have the same arrays."""
        ids = [map(id, x) for x in columns if type(x) is not _Uniform]
        if not ids:
            return [0] * self.count
        return list(ids[0] if len(ids) == 1 else zip(*ids))


def run(
    loop: Loop, parts: Sequence[Callable[..., Any]], ctx: HostContext, values: list[Value]
) -> list[Value]:
    """Takes all of the loop's steps but the last few. `parts` has the code of the `Parts`."""
    (advance, ahead, rest), most = parts, _LEAST_STEPS
    values, before = loop.read_references(ctx, values), dict(ctx.state)
    while True:
        starts, counters = list[list[Value]](), values
        while len(starts) < most and type(goes_on := loop.goes_on(ctx, counters)) is np.ndarray and goes_on:
            starts.append(counters)
            counters = advance(ctx, *counters)
        if len(starts) < _LEAST_STEPS:
            return values
        columns = [_Uniform(x) if x[0] is x[-1] and len({*map(id, x)}) == 1 else x for x in zip(*starts)]
        found = ahead(ctx, steps := Steps(ctx, len(starts)), *columns)
        for early in zip(*found) if found else [()] * steps.count:
            values = loop.settled(ctx, before, rest(ctx, *values, *early))
        most = min(max(_MOST_BYTES // (sum(steps.sizes.values()) or 1), _LEAST_STEPS), _MOST_STEPS)
