"""Turns each frame into a `While` node."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.errors import InvalidArgumentError, ModelFileError, UnsupportedOpError
from tf2xla_py.graph import Function, Node, Tensor
from tf2xla_py.graph.names import Names
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.tf1.branches import Add
from tf2xla_py.passes.tf1.liveness import identity
from tf2xla_py.registry import schema_of


class FrameError(ModelFileError, InvalidArgumentError):
    """The fault may be the file's or lie in where the caller cut it; TensorFlow refuses either."""


@dataclasses.dataclass(eq=False)
class _Frame:
    name: str = ""
    parent: "_Frame | None" = None
    depth: int = 0
    nodes: dict[str, Node] = dataclasses.field(default_factory=dict)
    """From its Enters to its Exits."""

    def __str__(self) -> str:
        return f"inside the loop {self.name!r}" if self.parent else "outside all loops"


def make_loops(function: Function, names: Names, add: Add) -> Function:
    root, *frames = _find_frames(function)
    constants = _find_constants(function, [root, *frames]) if frames else {}
    # The file's order is kept, because it decides whether a read of a reference comes before an update.
    position = {name: index for index, name in enumerate(function.nodes)}

    def in_order(frame: _Frame) -> dict[str, Node]:
        return {
            name: frame.nodes[name]
            for name in sorted(frame.nodes, key=lambda k: position.get(k, len(position)))
        }

    effects = function.effects
    for frame in reversed(frames):
        assert frame.parent
        nodes = in_order(frame)
        if any(node.op == "NextIteration" for node in nodes.values()):
            loop = _Loop(frame, nodes, names)
            made = loop.convert(constants, add)
            inner = nodes.keys() - {node.name for node in made}
            effects = tuple(loop.name if name in inner else name for name in effects)
        else:
            made = [_passed_on(node) if node.op in ("Enter", "Exit") else node for node in nodes.values()]
        frame.parent.nodes.update((node.name, node) for node in made)
    return dataclasses.replace(function, nodes=in_order(root), effects=effects)


def _find_frames(function: Function) -> list[_Frame]:
    """Each comes after the one that it is in."""
    nodes, root = function.nodes, _Frame()
    frames: dict[tuple[_Frame, str], _Frame] = {}
    reaches: dict[str, _Frame] = {}  # Where a node's outputs go.

    def needs(name: str) -> Iterator[str]:
        return forward_edges(nodes[name], nodes, function.params)

    for name in postorder(nodes, needs, cycle="The graph has a cycle"):
        node = nodes[name]
        sources = {reaches[other]: other for other in needs(name)}
        if fed := [tensor for tensor in node.inputs if tensor in function.params]:
            sources[root] = str(fed[0])
        if len(sources) > 1:
            inputs = " and ".join(f"{other!r}, which is {frame}," for frame, other in sources.items())
            raise FrameError(
                f"Node {name!r} ({node.op}) takes {inputs} but only Enter and Exit cross a loop's edge"
            )
        frame = next(iter(sources), root)
        if node.op in ("Enter", "Exit", "NextIteration", "Switch"):
            count = 2 if node.op == "Switch" else 1
            _expect(len(node.inputs) == count, node, f"must have {count} inputs, not {len(node.inputs)}")
        if node.op == "Enter":
            label = node.attrs.get("frame_name")
            _expect(isinstance(label, str), node, "has no frame_name")
            frame = frames.setdefault((frame, str(label)), _Frame(str(label), frame, frame.depth + 1))
            limits.enforce("max_depth", frame.depth, "The nesting depth of loops and conditionals")
        _expect(frame.parent or node.op not in ("Exit", "NextIteration"), node, f"is {frame}")
        frame.nodes[name] = node
        reaches[name] = frame.parent if node.op == "Exit" and frame.parent else frame

    for name, node in nodes.items():
        for other in node.predecessors() if node.op == "Merge" else ():
            if other in nodes and nodes[other].op == "NextIteration":
                _expect(reaches[other] is reaches[name], node, f"is {reaches[name]}, but {other!r} is not")
    for name in (t.node for t in function.results if t not in function.params):
        if reaches[name] is not root:
            raise InvalidArgumentError(
                f"Node {name!r} is {reaches[name]} and runs once for each step, so it cannot be an output"
            )
    return [root, *frames.values()]


def _find_constants(function: Function, frames: Iterable[_Frame]) -> dict[str, Node]:
    """The Const node that each node passes on, for those that do."""
    constants: dict[str, Node] = {}
    for name, node in (item for frame in frames for item in frame.nodes.items()):
        passes_on = node.attrs.get("is_constant") if node.op == "Enter" else node.op in ("Identity", "Switch")
        if node.op == "Const":
            constants[name] = node
        elif (
            passes_on
            and node.inputs
            and node.inputs[0].node in constants
            and node.inputs[0] not in function.params
        ):
            constants[name] = constants[node.inputs[0].node]
    return constants


class _Loop:
    """A frame with a cycle. Its nodes run on every test of the condition (the header), only when that holds
    (the body), or only when it fails (the tail, which leads to the Exits).
    """

    def __init__(self, frame: _Frame, nodes: dict[str, Node], names: Names) -> None:
        self.name, self.nodes = names.claim(frame.name), nodes
        self.enters = [node for node in nodes.values() if node.op == "Enter"]
        self.invariants = {node.name for node in self.enters if node.attrs.get("is_constant")}
        self.merges = {
            name: self._ends(node)
            for name, node in nodes.items()
            if node.op == "Merge" and any(self._op(tensor) == "NextIteration" for tensor in node.inputs)
        }
        self.carried = {name: Tensor(names.claim(f"{name}/value")) for name in self.merges}
        for node in nodes.values():
            self._check_inputs(node)
        self.pred = self._find_pred(frame)
        self.switches = {
            name for name, node in nodes.items() if node.op == "Switch" and node.inputs[1] == self.pred
        }
        self.sides = self._find_sides()

    def _op(self, tensor: Tensor) -> str | None:
        return self.nodes[tensor.node].op if tensor.node in self.nodes else None

    def _ends(self, merge: Node) -> tuple[Tensor, Tensor]:
        """A loop variable's first and next values."""
        ends = {self._op(tensor): tensor for tensor in merge.inputs}
        is_pair = len(set(merge.inputs)) == 2 and ends.keys() == {"Enter", "NextIteration"}
        _expect(is_pair, merge, "must take one Enter and one NextIteration of the same loop")
        _expect(ends["Enter"].node not in self.invariants, merge, "takes a constant Enter")
        return ends["Enter"], ends["NextIteration"]

    def _check_inputs(self, node: Node) -> None:
        for tensor in () if node.name in self.merges or node.op == "Enter" else node.inputs:
            op = self._op(tensor)
            is_once = op == "NextIteration" or (op == "Enter" and tensor.node not in self.invariants)
            _expect(not is_once, node, f"takes the {op} {tensor.node!r}, which only a loop's Merge may")
            if tensor.node in self.merges and tensor.port:
                raise UnsupportedOpError(
                    f"Node {node.name!r} reads {tensor}, the value_index of a loop's Merge"
                )

    def _find_pred(self, frame: _Frame) -> Tensor:
        found = [name for name, node in self.nodes.items() if node.op == "LoopCond"]
        _expect(len(found) == 1, self.enters[0], f"is {frame}, which must have one LoopCond, but has {found}")
        return Tensor(found[0])

    def _needs(self, name: str) -> Iterator[str]:
        node = self.nodes[name]
        return iter(()) if node.op == "Enter" else forward_edges(node, self.nodes, {})

    def _find_sides(self) -> dict[str, bool]:
        """True for the nodes of the body, and False for those of the tail."""
        sides: dict[str, bool] = {}
        for name in postorder(self.nodes, self._needs, cycle=f"The loop {self.name!r} has a cycle"):
            node = self.nodes[name]
            found = {sides[other] for other in self._needs(name) if other in sides}
            found |= {bool(tensor.port) for tensor in node.inputs if tensor.node in self.switches}
            if node.op == "Exit":
                _expect(found == {False}, node, "must follow the false output of the loop's Switch alone")
            if node.op == "NextIteration":
                found.add(True)
            _expect(len(found) < 2, node, "follows both outputs of the loop's Switch")
            if found:
                sides[name] = found.pop()
        return sides

    def convert(self, constants: Mapping[str, Node], add: Add) -> list[Node]:
        """The nodes that stand for the loop in the frame around it."""
        # A constant is copied in, so that it is one wherever the body is compiled.
        copies = {
            node.name: Node(node.name, "Const", attrs=constants[node.name].attrs)
            for node in self.enters
            if node.name in constants and node.name in self.invariants
        }
        passed = [Tensor(n.name) for n in self.enters if n.name in self.invariants and n.name not in copies]
        params = dict.fromkeys([*self.carried.values(), *passed], dtypes.UNKNOWN)
        first, following = ([ends[side] for ends in self.merges.values()] for side in (0, 1))
        functions = {
            "cond": Function(f"{self.name}/cond", params, copies | self._part(None), (self.pred,)),
            "body": Function(f"{self.name}/body", params, copies | self._part(True), (*following, *passed)),
        }
        attrs = {key: add(dataclasses.replace(f, effects=tuple(f.nodes))) for key, f in functions.items()}
        loop = Node(self.name, "While", (*first, *passed), attrs, tuple(node.name for node in self.enters))
        last = [
            Node(t.node, "Identity", (Tensor(self.name, port),))
            for port, t in enumerate(self.carried.values())
        ]
        tail = self._part(False)
        for name in self.switches & tail.keys():
            tail[name] = dataclasses.replace(tail[name], after=(self.name,))
        return [*map(_passed_on, self.enters), loop, *last, *tail.values()]

    def _part(self, side: bool | None) -> dict[str, Node]:
        """The nodes of one side, or of the header for None. A side recomputes what it reads of that."""
        own = {k for k, node in self.nodes.items() if self.sides.get(k) is side and node.op != "Enter"}

        def reads(name: str) -> Iterator[str]:
            node = self.nodes[name]
            inputs = () if name in self.merges else node.inputs[:1] if name in self.switches else node.inputs
            # The header has run by then, so its control edges matter only to keep its copies as live.
            after = () if name in own or name in self.merges or name in self.switches else node.after
            return (k for k in [*(t.node for t in inputs), *after] if self.nodes[k].op != "Enter")

        kept = set(postorder(own, reads))
        part = {}
        for name, node in self.nodes.items():
            if name in kept:
                if name not in own and _is_stateful(node):
                    raise UnsupportedOpError(
                        f"Node {name!r} ({node.op}) has state, but is shared by a loop's condition and body"
                    )
                after = tuple(other for other in node.after if other in kept)
                part[name] = self._inner(dataclasses.replace(node, after=after))
        return part

    def _inner(self, node: Node) -> Node:
        if node.name in self.merges:
            return identity(node, self.carried[node.name])
        if node.name in self.switches:
            return Node(node.name, "IdentityN", (node.inputs[0],) * 2, after=node.after)
        return _passed_on(node) if node.op in ("Exit", "NextIteration") else node


def forward_edges(node: Node, nodes: Mapping[str, Node], fed: Mapping[Tensor, object]) -> Iterator[str]:
    """The nodes that must run first, in the same step of a loop."""
    for name in [*(tensor.node for tensor in node.inputs if tensor not in fed), *node.after]:
        if name in nodes and not (node.op.endswith("Merge") and nodes[name].op.endswith("NextIteration")):
            yield name


def _is_stateful(node: Node) -> bool:
    schema = schema_of(node.op)
    return schema is None or schema.stateful or any(arg.is_ref for arg in schema.inputs)


def _passed_on(node: Node) -> Node:
    return identity(node, node.inputs[0])


def _expect(condition: object, node: Node, complaint: str) -> None:
    if not condition:
        raise FrameError(f"Node {node.name!r} ({node.op}) {complaint}")
