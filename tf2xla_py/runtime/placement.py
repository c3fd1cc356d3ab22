"""Works out where each node can run, from the graph and from what the kernels declare. It needs no shapes."""

import dataclasses
import enum
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tf2xla_py import dtypes
from tf2xla_py.graph import (
    IDENTITY_OPS,
    STATIC_TABLE_OPS,
    TABLE_OPS,
    VARIABLE_OPS,
    Function,
    Node,
    Tensor,
    TensorSpec,
    named_table_op,
    table_name,
    variable_name,
)
from tf2xla_py.passes.library import Library
from tf2xla_py.registry.kernel import ON_HOST, Kernel
from tf2xla_py.translator.control.counting import invariants
from tf2xla_py.translator.values import SMALL, fits


class Origin(enum.IntEnum):
    """What a value is computed from."""

    CONSTANTS = enum.auto()
    """And shapes."""
    SMALL_FEEDS = enum.auto()
    """Or small variables. A program can be specialized to these."""
    DATA = enum.auto()


class Facts(NamedTuple):
    """What holds for a tensor on every call."""

    origin: Origin = Origin.CONSTANTS
    varies: bool = False
    """Whether data may change its size."""
    is_host: bool = False
    """Whether it is, or holds, something that XLA cannot."""
    resource: str | None = None
    """The variable or other state that it is the handle of."""
    is_decoded: bool = False
    """Whether it comes from strings, with no heavy op between."""

    @classmethod
    def of_feed(cls, spec: TensorSpec) -> "Facts":
        if spec.dtype == dtypes.STRING:
            return cls(Origin.DATA, is_host=True)
        shape = spec.shape or ()
        is_small = fits(shape, SMALL) if None not in shape else len(shape) == 1 and spec.dtype.kind in "iub"
        return cls(Origin.SMALL_FEEDS if is_small else Origin.DATA)


class Place(enum.Enum):
    HOST = enum.auto()
    REGION = enum.auto()
    EITHER = enum.auto()


@dataclasses.dataclass
class Placement:
    facts: dict[Tensor, Facts]
    string_makers: Collection[str] = ()
    """The nodes whose strings the host reads. A region could fold these, but not hand them on."""
    places: dict[str, Place] = dataclasses.field(default_factory=dict)
    sizes: dict[str, list[Tensor]] = dataclasses.field(default_factory=dict)
    """The inputs that are data, but size the node's result. An earlier step must compute them."""
    opaque: set[str] = dataclasses.field(default_factory=set)
    """The nodes that make or fill a list. They stay with the loop that reads it."""
    is_heavy: bool = False
    """Whether some node is worth compiling at any size."""

    def __getitem__(self, tensor: Tensor) -> Facts:
        """Most nodes have one entry for all their outputs."""
        return self.facts.get(tensor) or self.facts.get(Tensor(tensor.node, -1)) or Facts()

    def resources(self, node: Node) -> set[str]:
        """Those whose handles the node takes."""
        return {resource for tensor in node.inputs if (resource := self[tensor].resource) is not None}


@dataclasses.dataclass
class Placer:
    library: Library
    pinned: Collection[Node]
    """The nodes that real shapes have shown to be sized by data, such as a loop whose variable grows."""

    def place(self, function: Function, params: Sequence[Facts], is_inner: bool = False) -> Placement:
        """In an `is_inner` function of a compiled loop, a subscript may move and yet have one size."""
        makers: set[str] = set()
        while True:
            found = self._place(function, Placement(dict(zip(function.params, params)), makers), is_inner)
            if not (more := _string_makers(function, found, () if is_inner else function.results)):
                return found
            makers |= more

    def _place(self, function: Function, found: Placement, is_inner: bool) -> Placement:
        for name, node in function.nodes.items():
            inputs = [found[tensor] for tensor in node.inputs]
            kernel = self.library.kernels.get(node.op)
            if kernel is None or node.op in IDENTITY_OPS:
                place = Place.HOST if any(x.is_host for x in inputs) else Place.EITHER
                outputs = inputs or [Facts()]
            elif self.library.callees(node):
                place, outputs = self._control_flow(found, node, inputs)
            else:
                sizes = [] if is_inner and not kernel.dynamic else list(_sizes(function, found, node, kernel))
                place, outputs = self._kernel(found, node, kernel, inputs, sizes)
            found.places[name] = place
            is_opaque = any(x.resource for x in (*inputs, *outputs)) or "element_dtype" in node.attrs
            if is_opaque and not any(_ends_host_control(function, found, tensor) for tensor in node.inputs):
                found.opaque.add(name)
            for port, facts in enumerate(outputs, -1 if len(outputs) == 1 else 0):
                found.facts.setdefault(Tensor(name, port), facts)
        return found

    def _kernel(
        self, found: Placement, node: Node, kernel: Kernel, inputs: list[Facts], sizes: list[Tensor]
    ) -> tuple[Place, list[Facts]]:
        origin = max((x.origin for x in inputs), default=Origin.CONSTANTS)
        resource = next((x.resource for x in inputs if x.resource is not None), None)
        if node.op in VARIABLE_OPS:
            spec = TensorSpec(node.attrs.get("shape"), node.attrs.get("dtype", dtypes.UNKNOWN))
            return Place.EITHER, [Facts.of_feed(spec)._replace(resource=variable_name(node))]
        if named_table_op(node.op):
            return _table(node, origin)
        if kernel.schema.stateful and resource is None:
            origin = Origin.DATA
        if node in self.pinned:
            sizes = [tensor for tensor in node.inputs if found[tensor].origin > Origin.CONSTANTS]
        on_strings = kernel.host or dtypes.STRING in [x for x in node.attrs.values() if type(x) is _RECORD]
        is_host = any(x.is_host for x in inputs) or (on_strings and origin > Origin.CONSTANTS)
        is_host |= (kernel.host and resource is not None) or node.name in found.string_makers
        is_sized_by_data = bool(sizes) or node in self.pinned
        is_decoded = is_host or any(x.is_decoded for x in inputs)
        is_picture = kernel in ON_HOST and any(x.is_decoded and x.varies for x in inputs[:1])
        is_light_and_sized = is_sized_by_data and (kernel.dynamic or node in self.pinned) and not kernel.heavy
        if is_host or is_picture or is_light_and_sized:
            place = Place.HOST
        else:
            place = Place.REGION if kernel.heavy else Place.EITHER
            found.is_heavy |= kernel.heavy
            is_decoded &= not kernel.heavy
            if sizes:
                found.sizes[node.name] = sizes
        varies = is_sized_by_data or any(x.varies for x in inputs) or (kernel.dynamic and is_host)
        facts = Facts(Origin.CONSTANTS if kernel.shape_only else origin, varies, is_decoded=is_decoded)
        if not (is_host or kernel.schema.stateful or resource is not None):
            return place, [facts]
        is_reference = any(arg.is_ref for arg in kernel.schema.outputs)
        return place, [
            facts._replace(
                is_host=is_host and not dtypes.is_numeric(dtype),
                resource=(resource or node.name) if is_reference or dtype == dtypes.RESOURCE else None,
            )
            for dtype in node.output_types()
        ]

    def _control_flow(self, found: Placement, node: Node, inputs: list[Facts]) -> tuple[Place, list[Facts]]:
        callees = self.library.callees(node)
        inner = [self.place(f, self.arguments(node, f, inputs, on_host=False), True) for f in callees]
        is_loop, choice = "body" in node.attrs, inputs[: len(inputs) - len(callees[0].params)]
        # A branch that constants rule out is never translated.
        is_settled = bool(choice) and all(x.origin is Origin.CONSTANTS and not x.varies for x in choice)
        has_host_work = not is_settled and any(Place.HOST in x.places.values() for x in inner)
        is_host = has_host_work or node in self.pinned or any(x.is_host for x in inputs)
        is_host |= node.name in found.string_makers
        varies, is_heavy = is_host or any(x.varies for x in inputs), any(x.is_heavy for x in inner)
        found.is_heavy |= is_heavy

        results = [
            [x[t] for t in f.results] for f, x in zip(callees, inner) if not is_loop or _is_body(node, f)
        ]
        outputs = [
            Facts(
                max(x.origin for x in (*choice, *options)),
                varies,
                any(x.is_host for x in options),
                options[0].resource,
            )
            for options in zip(*results)
        ]
        if is_loop:
            outputs = [x._replace(is_host=x.is_host or given.is_host) for x, given in zip(outputs, inputs)]
            for position in invariants(self.library[node.attrs["body"].name]) & {*range(len(outputs))}:
                outputs[position] = inputs[position]
        if node.name in found.string_makers:
            types = node.output_types()
            outputs = [x._replace(is_host=x.is_host or t == dtypes.STRING) for x, t in zip(outputs, types)]
        if is_host:
            return Place.HOST, outputs
        return Place.REGION if is_heavy or (is_loop and not varies) else Place.EITHER, outputs

    def arguments(self, node: Node, callee: Function, inputs: Sequence[Facts], on_host: bool) -> list[Facts]:
        """The facts of a function's parameters, which are the last inputs of the node that runs it."""
        given = [*[Facts()] * len(callee.params), *inputs][len(inputs) :]
        fixed = (
            invariants(self.library[node.attrs["body"].name]) if "body" in node.attrs else range(len(given))
        )
        least = Origin.SMALL_FEEDS if on_host else Origin.CONSTANTS
        return [
            x._replace(origin=max(x.origin, least))
            if position in fixed
            else x._replace(origin=Origin.DATA, varies=x.varies or on_host)
            for position, x in enumerate(given)
        ]


_RECORD = type(dtypes.STRING)


def _table(node: Node, origin: Origin) -> tuple[Place, list[Facts]]:
    """A static table of numbers is a constant to XLA. What uses any other table runs on the host."""
    types = node.attrs.get("key_dtype"), node.attrs.get("value_dtype")
    is_constant = node.op in STATIC_TABLE_OPS and dtypes.STRING not in types
    place = Place.EITHER if node.op in TABLE_OPS and origin is Origin.CONSTANTS else Place.HOST
    origin = Origin.CONSTANTS if is_constant else Origin.SMALL_FEEDS
    return place, [Facts(origin, is_host=not is_constant, resource=table_name(node))]


def _string_makers(function: Function, found: Placement, results: Sequence[Tensor]) -> set[str]:
    """Those that are not on the host yet. A constant needs no place, unless it is a result."""
    on_host = [function.nodes[name] for name, place in found.places.items() if place is Place.HOST]
    pending = [(t, True) for t in results] + [(t, False) for node in on_host for t in node.inputs]
    makers, seen = set(), set(function.params)
    while pending:
        tensor, is_result = pending.pop()
        if tensor in seen or found[tensor].is_host or found[tensor].resource is not None:
            continue
        node = function.nodes.get(tensor.node)
        if node is None or node.output_types()[tensor.port : tensor.port + 1] != [dtypes.STRING]:
            continue
        if node.inputs:
            seen.add(tensor)
        if node.op in IDENTITY_OPS:
            pending += [(t, is_result) for t in node.inputs[tensor.port : tensor.port + 1]]
        elif node.inputs or is_result:
            makers.add(node.name)
            pending += [(t, False) for t in node.inputs]
    return makers.difference(found.string_makers)


def _ends_host_control(function: Function, found: Placement, tensor: Tensor) -> bool:
    """What a host loop has put in a list is best stacked there, and not passed to a region piece by piece."""
    while (
        (node := function.nodes.get(tensor.node))
        and node.op in IDENTITY_OPS
        and tensor not in function.params
        and tensor.port < len(node.inputs)
    ):
        tensor = node.inputs[tensor.port]
    return bool(node and any(node.functions()) and found.places.get(node.name) is Place.HOST)


def _is_body(node: Node, function: Function) -> bool:
    return node.attrs["body"].name == function.name


def _sizes(function: Function, found: Placement, node: Node, kernel: Kernel) -> Iterator[Tensor]:
    """The inputs that decide the size of the result, and that no program should be specialized to."""
    most = Origin.CONSTANTS if kernel.dynamic else Origin.SMALL_FEEDS
    for tensor, entries in zip(node.inputs, kernel.sizing_entries(node.attrs, len(node.inputs))):
        if entries and found[tensor].origin > most:
            source = function.nodes.get(tensor.node)
            parts = source.inputs if source and source.op == "Pack" and entries != -1 else [tensor]
            if any(entries >> index & 1 and found[part].origin > most for index, part in enumerate(parts)):
                yield tensor
