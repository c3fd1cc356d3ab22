"""Gathers the nodes that are live on the same terms into the branches of `If` nodes.

One TF1 conditional may become several: a gradient's branch reads the forward branch's tensors, but can run
only once all that follows the forward Merge has. Such a tensor leaves its `If` as an optional, which is
empty if the other branch ran.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tf2xla_py import dtypes
from tf2xla_py.graph import Function, FunctionRef, Node, Tensor
from tf2xla_py.graph.names import Names
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.tf1.liveness import CHOOSE, Liveness

Add = Callable[[Function], FunctionRef]


@dataclasses.dataclass(eq=False)
class _Block:
    """A branch, or the function itself."""

    owner: "_If | None" = None
    depth: int = 0
    nodes: dict[str, Node] = dataclasses.field(default_factory=dict)
    results: list[Tensor] = dataclasses.field(default_factory=list)

    def owners(self) -> Iterator["_If"]:
        """From the inside out."""
        block = self
        while block.owner:
            yield block.owner
            block = block.owner.parent

    def encloses(self, other: "_Block") -> bool:
        return other is self or any(owner.parent is self for owner in other.owners())


class _If:
    def __init__(self, name: str, pred: Tensor, parent: _Block) -> None:
        self.name, self.pred, self.parent = name, pred, parent
        self.sides = [_Block(self, parent.depth + 1) for _ in (False, True)]
        self.inputs: dict[Tensor, Any] = {}

    def output(self, values: Iterable[Tensor]) -> Tensor:
        """Adds an output, given its value on each side."""
        for side, value in zip(self.sides, values):
            side.results.append(value)
        return Tensor(self.name, len(self.sides[0].results) - 1)


def make_branches(function: Function, names: Names, add: Add) -> Function:
    if not any(node.op in ("Switch", "Merge") for node in function.nodes.values()):
        return function
    return _Builder(function, names).build(add)


class _Builder:
    def __init__(self, function: Function, names: Names) -> None:
        self.function, self.names = function, names
        self.live = Liveness(function, names)
        self.root = _Block()
        self.ifs: list[_If] = []
        self.homes: dict[str, _Block] = {}  # Of nodes and of Ifs.
        self.choosers: dict[str, _If] = {}
        self.waits: dict[str, dict[str, None]] = collections.defaultdict(dict)
        self.exports: dict[tuple[Tensor, _Block], Tensor] = {}

    def build(self, add: Add) -> Function:
        nodes = self.live.nodes
        # What only passes a value on waits until it is needed, or it would end an If before its last Merge.
        busy = [name for name, node in nodes.items() if node.op not in ("Identity", "IdentityN", "NoOp")]
        order = postorder([*busy, *nodes], self._needs)
        self._place(order, self.root)
        for name in order:
            self._wire(nodes[name])
        preds = {made: self._read(made.pred, made.parent) for made in self.ifs}
        for made in reversed(self.ifs):
            self._finish(made, preds[made], add)
        effects = [
            [name, *(made.name for made in self.homes[name].owners())][-1] for name in self.function.effects
        ]
        return dataclasses.replace(
            self.function, nodes=self._nodes(self.root), results=self.live.results, effects=tuple(effects)
        )

    def _finish(self, made: _If, pred: Tensor, add: Add) -> None:
        attrs: dict[str, Any] = {"Tout": (dtypes.UNKNOWN,) * len(made.sides[0].results)}
        for key, side in zip(("else_branch", "then_branch"), made.sides):
            body = self._nodes(side)
            attrs[key] = add(Function(f"{made.name}/{key}", made.inputs, body, (*side.results,), (*body,)))
        # An If takes a predicate of any shape, but a Switch does not.
        scalar = Node(f"{made.name}:pred", "EnsureShape", (pred,), {"shape": ()}, (*self.waits[made.name],))
        made.parent.nodes[scalar.name] = scalar
        made.parent.nodes[made.name] = Node(made.name, "If", (Tensor(scalar.name), *made.inputs), attrs)

    def _nodes(self, block: _Block) -> dict[str, Node]:
        nodes = dict(block.nodes)
        for name, node in nodes.items():
            if self.homes.get(name) is block:  # It is no copy of a constant.
                nodes[name] = dataclasses.replace(node, after=(*self.waits[name],))
        return nodes

    # Which If each node goes into.

    def _needs(self, name: str) -> list[str]:
        node = self.live.nodes[name]
        tensors = [*node.inputs, *(term.pred for term in self.live.scopes[name])]
        needs = [*(tensor.node for tensor in tensors if tensor not in self.function.params), *node.after]
        return [other for other in needs if other in self.live.nodes]

    def _pred(self, name: str, block: _Block) -> Tensor | None:
        """The predicate of the If in `block` that the node belongs to."""
        node, scope = self.live.nodes[name], self.live.scopes[name]
        if len(scope) > block.depth:
            return scope[block.depth].pred
        return node.inputs[0] if node.op == CHOOSE else None

    def _place(self, members: Sequence[str], block: _Block) -> None:
        """Holds back each node of a branch until one outside needs it, so that no If waits for itself."""
        held: dict[str, tuple[int, Tensor]] = {}
        choices: dict[Tensor, list[str]] = collections.defaultdict(list)

        def release(wanted: Iterable[str]) -> None:
            groups = collections.defaultdict(list)
            for name in wanted:
                groups[held[name][1]].append(name)
            for pred, roots in groups.items():
                taken = postorder(
                    [*choices.pop(pred, ()), *roots], lambda k: filter(held.get, self._needs(k))
                )
                self._add_if(pred, sorted(taken, key=held.pop), block)

        for index, name in enumerate(members):
            pred = self._pred(name, block)
            release([other for other in self._needs(name) if other in held and held[other][1] != pred])
            if pred is None:
                self.homes[name] = block
            else:
                held[name] = index, pred
                if len(self.live.scopes[name]) == block.depth:
                    choices[pred].append(name)
        release(list(held))

    def _add_if(self, pred: Tensor, members: Sequence[str], block: _Block) -> None:
        made = _If(self.names.claim(f"{members[-1].rpartition('/')[0]}/If".lstrip("/")), pred, block)
        self.ifs.append(made)
        self.homes[made.name] = block
        sides: list[list[str]] = [[], []]
        for name in members:
            if terms := self.live.scopes[name][block.depth :]:
                sides[terms[0].value].append(name)
            else:
                self.homes[name], self.choosers[name] = block, made
        for names, side in zip(sides, made.sides):
            self._place(names, side)

    # The edges between blocks.

    def _wire(self, node: Node) -> None:
        block, made = self.homes[node.name], self.choosers.get(node.name)
        for other in self._needs(node.name):
            self._order(other, (made or node).name)
        if made:
            output = made.output([self._read(x, side) for x, side in zip(node.inputs[1:], made.sides)])
            node = Node(node.name, "Identity", (output,))
        else:
            node = dataclasses.replace(node, inputs=tuple(self._read(x, block) for x in node.inputs))
        block.nodes[node.name] = node

    def _order(self, first: str, then: str) -> None:
        """Adds a control edge between the nodes, or between the Ifs that they are in."""
        while (a := self.homes[first]) is not (b := self.homes[then]):
            if a.depth >= b.depth:
                first = next(a.owners()).name
            else:
                then = next(b.owners()).name
        if first != then:
            self.waits[then][first] = None

    def _read(self, tensor: Tensor, block: _Block) -> Tensor:
        """Makes the tensor's value available in the block."""
        is_fed = tensor in self.function.params
        home = self.root if is_fed else self.homes[tensor.node]
        if home is block:
            return tensor
        if not is_fed and (node := self.live.nodes[tensor.node]).op == "Const":
            block.nodes[node.name] = dataclasses.replace(node, after=())
            return tensor
        if home.encloses(block):
            return self._pass_in(tensor, home, block)
        optional = self._make(home, tensor, "OptionalFromValue", tensor)
        while not home.encloses(block):
            optional, home = self._pass_out(optional, home), next(home.owners()).parent
        optional = self._pass_in(optional, home, block)
        return self._make(
            block, tensor, "OptionalGetValue", optional, output_types=(dtypes.UNKNOWN,), output_shapes=(None,)
        )

    def _pass_in(self, tensor: Tensor, home: _Block, block: _Block) -> Tensor:
        for made in block.owners():
            if made.parent.depth >= home.depth:
                made.inputs[tensor] = dtypes.UNKNOWN
        return tensor

    def _pass_out(self, optional: Tensor, home: _Block) -> Tensor:
        if (optional, home) not in self.exports:
            made = next(home.owners())
            values = [
                optional if side is home else self._make(side, optional, "OptionalNone")
                for side in made.sides
            ]
            self.exports[optional, home] = made.output(values)
        return self.exports[optional, home]

    def _make(self, block: _Block, tensor: Tensor, op: str, *inputs: Tensor, **attrs: Any) -> Tensor:
        """Adds the node that applies `op` for the tensor's sake, unless the block has it."""
        name = f"{tensor}/{op}"  # No name in a file has a colon.
        block.nodes.setdefault(name, Node(name, op, inputs, attrs))
        return Tensor(name)
