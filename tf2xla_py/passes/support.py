"""Finds all that cannot be translated, and says how to get around it."""

import re
from collections.abc import Iterable, Iterator

from tf2xla_py import dtypes
from tf2xla_py.errors import UnsupportedOpError
from tf2xla_py.graph import Function, Node, Tensor
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.order import postorder
from tf2xla_py.registry import KERNELS

_LEAVES_THE_MODEL = re.compile(
    r"(Eager)?PyFunc|(Read|Write)File|Save|Restore|MergeV2Checkpoints|MatchingFiles|ImmutableConst"
    r"|InitializeTableFromTextFile|LoadAndRemapMatrix"
)
_RECORD = type(dtypes.STRING)
_BRANCHES = ("then_branch", "else_branch", "branches")


def obstacle(node: Node) -> str | None:
    """What keeps the node from translating."""
    if (kernel := KERNELS.get(node.op)) is None:
        return (
            f"{node.op} (it would run Python or touch files)" if _LEAVES_THE_MODEL.match(node.op) else node.op
        )
    on_strings = dtypes.STRING in [value for value in node.attrs.values() if type(value) is _RECORD]
    return f"{node.op} on strings" if on_strings and kernel.inputs and not kernel.takes_values else None


def check_support(main: Function, library: Library) -> None:
    """Refuses the graph if a node that is sure to be traced has no kernel. A branch may never be."""

    def certain(function: Function) -> Iterator[Function]:
        for node in function.nodes.values():
            if node.attrs.keys().isdisjoint(_BRANCHES):
                yield from library.callees(node)

    if any(obstacle(node) for function in postorder([main], certain) for node in function.nodes.values()):
        raise unsupported(main, library)


def unsupported(main: Function, library: Library) -> UnsupportedOpError:
    """One error for every obstacle that the outputs may meet."""
    found = obstacles(main, library)
    lines = ["The outputs need ops that have no kernel:"]
    for what, nodes in sorted(found.items()):
        lines.append(f"  {what}: node {nodes[0]!r}" + (f" and {len(nodes) - 1} more" if nodes[1:] else ""))
    feeds, results, fetches = _cuts(main, library)
    if feeds:
        lines.append(f"To start after them, feed these numeric tensors: inputs={list(map(str, feeds))}")
        if len(results) < len(main.results):
            lines[-1] += f", outputs={list(map(str, results))}"
    if fetches:
        lines.append(f"To stop before them, ask for these: outputs={list(map(str, fetches))}")
    lines.append("Or write a kernel, and register it with @tf2xla_py.register_op(name).")
    return UnsupportedOpError("\n".join(lines))


def obstacles(main: Function, library: Library) -> dict[str, list[str]]:
    """The names of the nodes that meet each obstacle."""
    found: dict[str, list[str]] = {}
    for function in reversed(library.closure(main)):
        for node in function.nodes.values():
            if what := obstacle(node):
                found.setdefault(what, []).append(node.name)
    return found


def _cuts(main: Function, library: Library) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    """The inputs that skip the obstacles, the results that these give, and the outputs that stop short."""
    nodes = main.nodes
    blocked = {
        name
        for name, node in nodes.items()
        if obstacle(node) or any(obstacles(function, library) for function in library.callees(node))
    }

    def is_numeric(tensor: Tensor) -> bool:
        types = (
            [main.params[tensor]]
            if tensor in main.params
            else nodes[tensor.node].output_types()[tensor.port :]
        )
        return not types or dtypes.is_numeric(types[0]) or types[0] == dtypes.UNKNOWN

    def is_out_of_reach(tensor: Tensor) -> bool:
        """Whether it would have to be fed, and cannot be."""
        if tensor in main.params:
            return not is_numeric(tensor)
        return tensor.node in blocked and (tensor.node in library.hidden or not is_numeric(tensor))

    for name, node in nodes.items():
        if any(map(is_out_of_reach, node.inputs)):
            blocked.add(name)

    def downstream(sources: Iterable[str]) -> set[str]:
        reached = set(sources)
        for name, node in nodes.items():
            if any(tensor.node in reached for tensor in node.inputs):
                reached.add(name)
        return reached

    tainted, from_inputs = downstream(blocked), downstream(tensor.node for tensor in main.params)
    # What the results read, short of the obstacles, is the model proper.
    feeds: dict[Tensor, None] = {}

    def reads(name: str) -> Iterator[str]:
        for tensor in nodes[name].inputs:
            if tensor in main.params or tensor.node in blocked:
                feeds[tensor] = None
            else:
                yield tensor.node

    clean = [t for t in main.results if t in main.params or (t.node not in blocked and is_numeric(t))]
    postorder([tensor.node for tensor in clean if tensor not in main.params], reads)
    can_feed = any(tensor.node in blocked for tensor in feeds)
    last_good = [tensor for name in nodes if name in blocked for tensor in nodes[name].inputs]
    # The inputs of a TF1 loop or conditional stand in for the nodes at its edge.
    edge = postorder(
        last_good, lambda t: nodes[t.node].inputs if t.node in library.hidden and t not in main.params else ()
    )
    last_good = [tensor for tensor in edge if tensor.node not in library.hidden]
    fetches = [
        tensor
        for tensor in dict.fromkeys([*main.results, *last_good])
        if tensor.node in from_inputs and tensor.node not in tainted and tensor not in main.params
    ]
    return list(feeds) if can_feed else [], clean, list(filter(is_numeric, fetches))
