"""Finds all that cannot be translated, and says how to get around it."""

import re
from collections.abc import Iterator

from tf2xla_py.errors import Error, UnsupportedOpError
from tf2xla_py.graph import Function, GraphData, Node, Tensor
from tf2xla_py.passes.detours import Detours
from tf2xla_py.passes.ends import cut
from tf2xla_py.passes.initializers import INIT_OP
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.order import postorder
from tf2xla_py.registry import KERNELS

_LEAVES_THE_MODEL = re.compile(
    r"(Eager)?PyFunc|(Read|Write)File|Save|Restore|MergeV2Checkpoints|MatchingFiles|ImmutableConst"
    r"|GenerateVocabRemapping|LoadAndRemapMatrix"
)
_BRANCHES = ("then_branch", "else_branch", "branches")


def obstacle(node: Node) -> str | None:
    """What keeps the node from translating."""
    if node.op in KERNELS:
        return None
    return f"{node.op} (it would run Python or touch files)" if _LEAVES_THE_MODEL.match(node.op) else node.op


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
    is_init = main.name == INIT_OP
    lines = [f"{'It needs' if is_init else 'The outputs need'} ops that have no kernel:"]
    for what, nodes in sorted(found.items()):
        lines.append(f"  {what}: node {nodes[0]!r}" + (f" and {len(nodes) - 1} more" if nodes[1:] else ""))
    advice = [] if is_init else list(_advice(main, library))
    lines += advice
    lines.append(
        f"{'Or write' if advice else 'Write'} a kernel, and register it with @tf2xla_py.register_op(name)."
    )
    return UnsupportedOpError("\n".join(lines))


def obstacles(main: Function, library: Library) -> dict[str, list[str]]:
    """The names of the nodes that meet each obstacle."""
    found: dict[str, list[str]] = {}
    for function in reversed(library.closure(main)):
        for node in function.nodes.values():
            if what := obstacle(node):
                found.setdefault(what, []).append(node.name)
    return found


def _advice(main: Function, library: Library) -> Iterator[str]:
    """Other ends for the model. Each is tried first, so that no advice leads to another error."""
    blocked = {
        name
        for name, node in main.nodes.items()
        if obstacle(node) or any(obstacles(function, library) for function in library.callees(node))
    }
    detours = Detours(main, library, blocked)
    feeds, results = detours.start_after()
    if feeds and _tried(library.graph, feeds, results):
        is_whole = results == list(main.results) and not main.effects
        ends = _spelled(inputs=feeds, outputs=None if is_whole else results)
        yield f"To start after them, feed these tensors: {ends}"
    if fetches := detours.stop_before():
        # The model may have been cut at its inputs already.
        for inputs in None, list(main.params):
            if _tried(library.graph, inputs, fetches):
                yield f"To stop before them, ask for these: {_spelled(inputs=inputs, outputs=fetches)}"
                break


def _tried(graph: GraphData, inputs: list[Tensor] | None, outputs: list[Tensor]) -> bool:
    library = Library(graph)
    try:
        return not obstacles(cut(library, None, inputs, outputs).main, library)
    except Error:
        return False


def _spelled(**ends: list[Tensor] | None) -> str:
    return ", ".join(f"{key}={list(map(str, tensors))}" for key, tensors in ends.items() if tensors)
