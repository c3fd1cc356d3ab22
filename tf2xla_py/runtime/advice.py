"""What to tell a user who asks for one static program, of a graph that is none."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from tf2xla_py.errors import DynamicShapeError, Error
from tf2xla_py.graph import Function, Tensor
from tf2xla_py.passes.order import postorder
from tf2xla_py.registry import Opaque
from tf2xla_py.runtime.placement import Facts, Place, Placer
from tf2xla_py.runtime.program import Options
from tf2xla_py.runtime.programs import Programs
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.state import State


def with_advice(
    error: DynamicShapeError,
    source: Source,
    main: Function,
    facts: Sequence[Facts],
    output_names: Sequence[str],
    args: list[Any],
    state: State,
) -> DynamicShapeError:
    placement = Placer(source.library, ()).place(main, facts)
    blocked = {name for name, place in placement.places.items() if place is Place.HOST}
    static = _static_tensors(source, main, blocked, source.library.hidden | placement.opaque, args, state)
    names = dict(zip(main.results, output_names))
    working = [names.get(tensor, str(tensor)) for tensor in static]
    advice = f" These outputs are static: {working[:12]}." if working else ""
    advised = DynamicShapeError(
        f"{error}. So the graph is not one static program, as hlo, export and jax.jit need. "
        f"model(...) runs it, and model.regions(feeds) gives its compiled parts.{advice}"
    )
    advised.node = error.node
    return advised


def _static_tensors(
    source: Source, main: Function, blocked: set[str], inner: set[str], args: list[Any], state: State
) -> list[Tensor]:
    """The last arrays on the way from the feeds to the `blocked` nodes. They are traced, so they work.

    The `inner` nodes, of TF1's loops and of lists, are no use as ends.
    """
    from_feeds = {tensor.node for tensor in main.params}
    for name, node in main.nodes.items():
        if not blocked.isdisjoint(node.predecessors()):
            blocked.add(name)
        elif any(tensor.node in from_feeds for tensor in node.inputs):
            from_feeds.add(name)
    nodes = {name: node for name, node in main.nodes.items() if name not in blocked}
    edge = [
        *main.results,
        *(tensor for name in main.nodes if name in blocked for tensor in main.nodes[name].inputs),
    ]
    edge = postorder(edge, lambda t: nodes[t.node].inputs if t.node in inner and t.node in nodes else ())
    nameable = nodes.keys() & from_feeds - inner
    ends = [tensor for tensor in edge if tensor.node in nameable and tensor not in main.params]
    part = dataclasses.replace(main, nodes=nodes, results=tuple(ends))
    try:
        results = Programs(source, part, whole=False).find(args, state, Options())[0].results
    except Error as error:
        is_new = isinstance(error, DynamicShapeError) and error.outermost
        return (
            _static_tensors(source, main, blocked | {error.outermost.name}, inner, args, state)
            if is_new
            else []
        )
    return [tensor for tensor, x in zip(ends, results) if not isinstance(x, Opaque)]
