"""A function as a sequence of steps: regions, host steps, and loops and branches that have plans inside."""

import collections
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import ModelFileError
from tf2xla_py.graph import VARIABLE_OPS, Function, Node, Tensor
from tf2xla_py.jaxprs.numpy_code import Code
from tf2xla_py.registry import Value
from tf2xla_py.runtime import fission
from tf2xla_py.runtime.host import HostCaches, HostContext, HostNode, to_host
from tf2xla_py.runtime.partition import Part, partition
from tf2xla_py.runtime.peeling import Peeled
from tf2xla_py.runtime.placement import Facts, Origin, Place, Placement, Placer
from tf2xla_py.runtime.region import Region
from tf2xla_py.translator.context import Source, read
from tf2xla_py.translator.control.frames import is_stateless
from tf2xla_py.translator.control.loops import Loop
from tf2xla_py.translator.fold import Operand
from tf2xla_py.translator.gradients import has_custom_gradient
from tf2xla_py.translator.values import SMALL, is_traced


class HostStep(NamedTuple):
    nodes: list[Node]


class Control(NamedTuple):
    """A loop or a branch that Python runs."""

    node: Node
    plans: list["Plan"]

    @property
    def nodes(self) -> list[Node]:
        return [self.node]


Step = Region | HostStep | Control


class Plan(NamedTuple):
    function: Function
    steps: list[Step]
    placement: Placement

    def walk(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for plan in step.plans if isinstance(step, Control) else ():
                yield from plan.walk()

    def of_part(self, part: Function) -> "Plan":
        """For a function that has some of this one's nodes, and of each region all or only copies."""
        steps: list[Step] = []
        for step in self.steps:
            if not isinstance(step, Region):
                steps.append(HostStep([node for node in step.nodes if node.name in part.nodes]))
            elif (
                all(tensor.node in part.nodes for tensor in step.function.results)
                and step.function.nodes.keys() <= part.nodes.keys()
            ):
                steps.append(step)
        return Plan(part, steps, self.placement)


class Planner:
    """Makes the plans of one model. `regions` and `caches` may come from an earlier planner."""

    def __init__(
        self, source: Source, pinned: frozenset[Node], regions: dict[Hashable, Region], caches: HostCaches
    ) -> None:
        self.source, self.pinned, self.regions, self.caches = source, pinned, regions, caches
        self._placer = Placer(source.library, pinned)
        self._plans: dict[Function, Plan] = {}
        self.code_of = functools.cache(lambda function: _Writer(self.plan(function), self).function())
        """The plan of a function as Python, from a `HostContext` and the arguments to the results."""

    def main_plan(self, whole: Region, params: Sequence[Facts]) -> Plan:
        """A graph with nothing for the host is one region."""
        function = whole.function
        placement = self._placer.place(function, params)
        sizes = [tensor for tensors in placement.sizes.values() for tensor in tensors]
        has_host_values = any(placement[tensor].is_host for tensor in function.results)
        if has_host_values or Place.HOST in placement.places.values() or set(sizes) - function.params.keys():
            return self._cut(function, placement)
        whole.expected |= self.pinned
        return Plan(function, [whole], placement)

    def plan(self, function: Function, params: Sequence[Facts] = ()) -> Plan:
        if function not in self._plans:
            params = params or [Facts(Origin.DATA, varies=True)] * len(function.params)
            self._cut(function, self._placer.place(function, params))
        return self._plans[function]

    def _cut(self, function: Function, placement: Placement) -> Plan:
        library, steps = self.source.library, list[Step]()
        parts = partition(function, placement, library)
        imports = [_imports(function, part.nodes) for part in parts]
        exported = {*function.results, *itertools.chain(*imports)} - function.params.keys()
        for part, params in zip(parts, imports):
            if part.is_region:
                steps.append(region := self._region(function, part, params, exported))
                region.expected |= self.pinned | {node for node in part.nodes if node.name in placement.sizes}
                continue
            for is_control, group in itertools.groupby(part.nodes, lambda node: bool(library.callees(node))):
                nodes = list(group)
                steps += (
                    [self._control(node, placement) for node in nodes] if is_control else [HostStep(nodes)]
                )
        self._plans[function] = Plan(function, steps, placement)
        return self._plans[function]

    def _region(
        self, function: Function, part: Part, params: Sequence[Tensor], exported: set[Tensor]
    ) -> Region:
        nodes = {node.name: node for node in part.nodes}
        results = tuple(sorted(t for t in exported if t.node in nodes and t.node not in part.copies))
        if (key := (*part.nodes, results)) not in self.regions:
            body = Function(function.name, dict.fromkeys(params, dtypes.UNKNOWN), nodes, results)
            self.regions[key] = Region(self.source, body, whole=False)
        return self.regions[key]

    def _control(self, node: Node, placement: Placement) -> Control:
        inputs, callees = [placement[tensor] for tensor in node.inputs], self.source.library.callees(node)
        return Control(node, [self.plan(f, self._placer.arguments(node, f, inputs, True)) for f in callees])


def _imports(function: Function, nodes: Sequence[Node]) -> list[Tensor]:
    names = {node.name for node in nodes}
    inputs = dict.fromkeys(tensor for node in nodes for tensor in node.inputs)
    return [tensor for tensor in inputs if tensor.node not in names or tensor in function.params]


class _Writer:
    """Writes a plan as straight-line Python, with a local variable for each tensor."""

    def __init__(self, plan: Plan, planner: Planner, is_ahead: bool = False) -> None:
        self._plan, self._planner, self._is_ahead, self._code = plan, planner, is_ahead, Code()
        self._library, self._caches = planner.source.library, planner.caches
        self._names = {tensor: f"x{index}" for index, tensor in enumerate(plan.function.params)}
        self._on_device: dict[str, str] = {}
        """The variables that hold a region's results, and their copies in NumPy once there are any."""
        self._constants: set[str] = set()
        self._setup: list[str] = []
        """The lines that compute the constants."""
        self._results: dict[Hashable, list[str]] = {}
        self._last_reads: dict[str, int] = {}
        """The last line that reads each variable."""
        self._ports = collections.defaultdict(set)
        inputs = (tensor for node in plan.function.nodes.values() for tensor in node.inputs)
        for tensor in {*inputs, *plan.function.results} - self._names.keys():
            self._ports[tensor.node].add(tensor.port)

    def function(self) -> Callable[..., list[Value]]:
        parameters = ["ctx", *["steps"] * self._is_ahead, *self._names.values()]
        for step in self._plan.steps:
            if isinstance(step, Region):
                self._add_region(step)
            else:
                for node in step.nodes:
                    self._add_node(node)
        results = self._read(self._plan.function.results)
        for name, line in self._last_reads.items():  # So that the next array finds warm memory.
            if not (name in results or name in self._on_device or name in self._constants):
                self._code.lines[line] += f"; del {name}"
        self._code.lines.append(f"return [{', '.join(results)}]")
        self._code.lines[:0] = self._prologue() if self._setup else []
        return self._code.function(parameters)

    def _prologue(self) -> list[str]:
        kept, names = self._code.define([]), f"[{', '.join(sorted(self._constants))}]"
        return [
            f"if {kept}: {names} = {kept}[0]",
            "else:",
            *(f"    {line}" for line in self._setup),
            f"    if not any(map({self._code.spell(is_traced)}, {names})): {kept}.append({names})",
        ]

    def _add_region(self, region: Region) -> None:
        inputs = self._read(list(region.function.params))
        self._last_reads |= dict.fromkeys(inputs, len(self._code.lines))
        results = [f"r{len(self._code.lines)}_{index}" for index in range(len(region.function.results))]
        self._names |= zip(region.function.results, results)
        args = f"{self._code.spell(region)}, [{', '.join(inputs)}]"
        if self._is_ahead:
            call = f"steps.run_region({args}, {[name in self._constants for name in inputs]})"
        else:
            call = f"ctx.run_region({args})"
            self._on_device |= dict.fromkeys(results, "")
        self._code.lines.append(f"[{', '.join(results)}] = {call}")

    def _add_node(self, node: Node) -> None:
        inputs, ports = self._read(node.inputs), sorted(self._ports[node.name])
        has_gradient, reads_state = has_custom_gradient(node), bool(self._plan.placement.resources(node))
        reads_state |= bool(node.inputs) and not is_stateless(node, self._library)
        is_pure = not (has_gradient or reads_state) and self._library.is_repeatable(node)
        if not has_gradient and node.op in ("Identity", "IdentityN", "NoOp"):
            self._names |= {Tensor(node.name, port): inputs[port] for port in ports if port < len(inputs)}
            return
        key = _structure(node, inputs, ports) if is_pure else node
        if key not in self._results:  # Else it is a common subexpression, or a copy from an earlier step.
            self._results[key] = results = [f"v{len(self._results)}_{port}" for port in ports]
            constants = [name in self._constants for name in inputs]
            if is_constant := is_pure and all(constants):
                self._constants.update(results)
            is_plain = not has_gradient and len({len(f.results) for f in self._library.callees(node)}) <= 1
            # A constant handle's variable may change.
            values = [x and self._plan.placement[t].resource is None for x, t in zip(constants, node.inputs)]
            self._caches.nodes.setdefault(node, HostNode(values, is_plain))
            call = self._call(node, ", ".join(map(self._fetch, inputs)), constants, is_constant, reads_state)
            stores = "".join(f"; {name} = r[{port}]" for name, port in zip(results, ports))
            self._last_reads |= dict.fromkeys(inputs, len(self._code.lines))
            (self._setup if is_constant else self._code.lines).append(f"r = {call}{stores}")
        self._names |= {Tensor(node.name, port): name for port, name in zip(ports, self._results[key])}

    def _call(
        self, node: Node, args: str, constants: Sequence[bool], is_constant: bool, reads_state: bool
    ) -> str:
        """An expression for the node's outputs."""
        spell, count = self._code.spell, 1 + max(self._ports[node.name], default=-1)
        kept, run = spell(self._caches.nodes[node]), spell(functools.partial(_run, node, count))
        if is_constant:
            return f"{run}(ctx, [{args}])"
        if self._is_ahead:
            return f"steps.run({kept}, {run}, [{args}], {constants}, {reads_state})"
        if "body" in node.attrs and (first_steps := self._first_steps(node)):
            return f"{run}(ctx, {spell(first_steps)}(ctx, [{args}]))"
        if reads_state and getattr(self._library.kernels.get(node.op), "is_foldable", False):
            args = f"*map(ctx.dereference, [{args}])"
        return f"{kept}.code({args}) or {run}(ctx, [{args}])"

    def _first_steps(self, node: Node) -> Callable[..., list[Value]] | None:
        """What takes most of a loop's steps, if they can be peeled or split."""
        loop = Loop(*(self._library[node.attrs[name].name] for name in ("cond", "body")))
        counts = {len(x) for x in (node.inputs, loop.cond.params, loop.body.params, loop.body.results)}
        if len(counts) > 1 or len(loop.cond.results) != 1:  # The node will say what is wrong.
            return None
        library, tests = self._library, loop.cond.nodes.values()
        if node in self._caches.unsized and all(
            library.is_repeatable(x) or is_stateless(x, library) for x in tests
        ):
            return Peeled(self._planner.source, node)
        plan = self._planner.plan(loop.body)
        on_host = {x for step in plan.steps if not isinstance(step, Region) for x in step.nodes}
        regions = [step.function for step in plan.steps if isinstance(step, Region)]
        if not (parts := fission.split(loop, on_host, regions, plan.placement, self._library)):
            return None
        code = [_Writer(plan.of_part(part), self._planner, part is parts.ahead).function() for part in parts]
        return functools.partial(fission.run, loop, code)

    def _read(self, tensors: Sequence[Tensor]) -> list[str]:
        return read(self._names, tensors)

    def _fetch(self, name: str) -> str:
        if self._on_device.get(name) == "":
            self._on_device[name] = f"{name}_on_host"
            self._code.lines.append(f"{name}_on_host = {self._code.spell(to_host)}({name})")
        return self._on_device.get(name, name)


def _structure(node: Node, inputs: Sequence[str], ports: Sequence[int]) -> Hashable:
    """Equal for two pure nodes that give the same results."""
    value = node.attrs.get("value")
    if node.op == "Const" and isinstance(value, np.ndarray) and value.size <= SMALL:
        return Operand.of(value), *ports
    if node.op in VARIABLE_OPS or any(isinstance(x, np.ndarray) for x in node.attrs.values()):
        return node
    return node.op, repr(node.attrs), *inputs, *ports


def _run(node: Node, count: int, ctx: HostContext, inputs: list[Value]) -> list[Value]:
    if len(outputs := ctx.run(node, inputs)) < count:
        raise ModelFileError(f"The graph uses {node.name}:{count - 1}, but that node has no such output")
    return outputs
