"""Makes the functions of an `If`, a `Case`, a `While` or a call out of Python functions."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tf2xla_py.builder.facts import Facts, common
from tf2xla_py.builder.tensors import Tensor
from tf2xla_py.errors import require
from tf2xla_py.graph import CALL_OPS, Function
from tf2xla_py.graph import Tensor as Edge
from tf2xla_py.passes.effects import changes_state
from tf2xla_py.registry import KERNELS

if TYPE_CHECKING:
    from tf2xla_py.builder.graph import Graph

# The attributes that hold each op's functions.
_ROLES = {
    prefix + op: roles
    for op, roles in {
        "If": ("then_branch", "else_branch"),
        "Case": ("branches",),
        "While": ("cond", "body"),
    }.items()
    for prefix in ("", "Stateless")
} | dict.fromkeys(CALL_OPS, ("f",))

_SERIALS = itertools.count()  # Over all graphs, as `Graph.function` merges their functions.


@dataclasses.dataclass
class _Traced:
    function: Function
    results: list[Facts]

    def outside(self) -> list[Edge]:
        """The tensors of the graph around it that it reads."""
        function = self.function
        read = [*(x for node in function.nodes.values() for x in node.inputs), *function.results]
        return [x for x in read if x.node not in function.nodes and x not in function.params]


@dataclasses.dataclass
class Call:
    """What the node needs besides its first inputs."""

    captures: list[Tensor]
    attrs: dict[str, Any]
    after: list[str]


def given(op: str, attrs: Mapping[str, Any]) -> list[Any]:
    """The values of the op's function attributes."""
    values = [attrs.get(role) for role in _ROLES.get(op, ())]
    return [x for value in values for x in (value if isinstance(value, list | tuple) else [value])]


def split(
    op: str, inputs: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], Sequence[Any], dict[str, Any], dict[str, Any]]:
    """The choice of a branch, the functions' arguments, the functions, and the other attributes."""
    roles, names = _ROLES[op], [arg.name for arg in KERNELS[op].schema.inputs]
    require(
        all(map(callable, given(op, keywords))),
        f"{op}: {' and '.join(roles)} must all be Python functions, or none",
    )
    require(
        len(inputs) <= len(names), f"{op}: takes {len(names)} inputs ({', '.join(names)}), got {len(inputs)}"
    )
    attrs = {key: value for key, value in keywords.items() if key not in roles}
    *first, args = [*inputs, *(attrs.pop(name, None) for name in names[len(inputs) :])]
    require(all(x is not None for x in first), f"{op}: input {names[0]!r} is missing")
    require(isinstance(args, list | tuple | None), f"{op}: input {names[-1]!r} must be a list of tensors")
    return first, args or [], {role: keywords[role] for role in roles}, attrs


def trace(graph: "Graph", op: str, args: Sequence[Tensor], given: dict[str, Any]) -> Call:
    """`given` has the Python functions by attribute. What they close over becomes further inputs."""
    facts, is_loop = [graph.facts(x)._replace(entries=None) for x in args], "body" in given
    if is_loop:
        traced, facts = _loop(graph, given, facts)
    else:
        callables = given.get("branches") or list(given.values())
        traced = [_trace(graph, function, facts) for function in callables]
        facts = functools.reduce(functools.partial(_joined, "The branches"), [x.results for x in traced])
    edges = list(dict.fromkeys(edge for x in traced for edge in x.outside()))
    captures = [Tensor(graph, *edge) for edge in edges]
    passed = [graph.facts(x) for x in captures]
    refs, after = [], []
    for x, role in zip(traced, itertools.cycle(given)):
        function = x.function
        after += [
            name for node in function.nodes.values() for name in node.after if name not in function.nodes
        ]
        nodes = {
            name: dataclasses.replace(node, after=tuple(x for x in node.after if x in function.nodes))
            for name, node in function.nodes.items()
        }
        name = next(free for n in _SERIALS if (free := f"{op}_{role}_{n}") not in graph.functions)
        params = {**function.params, **{edge: x.dtype for edge, x in zip(edges, passed)}}
        results = (*function.results, *(edges if role == "body" else ()))
        refs.append(graph.add_function(Function(name, params, nodes, results, function.effects)))

    attrs: dict[str, Any] = {"branches": refs} if "branches" in given else dict(zip(given, refs))
    if not is_loop:
        attrs["Tout"] = [x.dtype for x in facts]
    shapes = tuple(x.shape for x in facts + passed * is_loop)
    return Call(captures, attrs | ({} if op in CALL_OPS else {"output_shapes": shapes}), after)


def _loop(graph: "Graph", given: dict[str, Any], facts: list[Facts]) -> tuple[list[_Traced], list[Facts]]:
    """If a step changes a size, the body is traced again with that size unknown."""
    while True:
        body = _trace(graph, given["body"], facts, like=facts)
        if (
            wider := _joined("The loop's variables and the results of its body", facts, body.results)
        ) == facts:
            break
        facts = wider
    cond = _trace(graph, given["cond"], facts)
    is_scalar = len(cond.results) == 1 and not cond.results[0].shape
    require(is_scalar, f"cond must return one scalar, but returns {_listed(cond.results)}")
    return [cond, body], facts


def _joined(what: str, first: list[Facts], second: list[Facts]) -> list[Facts]:
    agree = len(first) == len(second) and all(a.dtype == b.dtype for a, b in zip(first, second))
    require(agree, f"{what} must agree in number and type, but are {_listed(first)} and {_listed(second)}")
    return [a._replace(shape=common(a.shape, b.shape), entries=None) for a, b in zip(first, second)]


def _listed(facts: Sequence[Facts]) -> str:
    return f"({', '.join(map(str, facts))})"


def _trace(
    graph: "Graph", function: Callable[..., Any], args: Sequence[Facts], like: Sequence[Facts] = ()
) -> _Traced:
    """The nodes go into the graph, and are then taken out. Numbers among the results are `like` these."""
    draft, count = graph.draft, len(graph.draft.data.nodes)
    draft.open_functions += 1
    try:
        params = [
            graph.op("Placeholder", name=draft.unique("arg"), shape=x.shape, dtype=x.dtype) for x in args
        ]
        returned = function(*params)
        items = returned if isinstance(returned, tuple | list) else [] if returned is None else [returned]
        types = itertools.chain((x.dtype for x in like), itertools.repeat(None))
        results = [x if isinstance(x, Tensor) else graph.constant(x, dtype) for x, dtype in zip(items, types)]
        facts = [graph.facts(x) for x in results]
    finally:
        draft.open_functions -= 1
    nodes = {node.name: node for node in draft.take_since(count)[len(params) :]}
    draft.retired.update([*nodes, *(x.node for x in params)])
    effects = tuple(name for name, node in nodes.items() if changes_state(node))
    signature = {Edge.parse(x): facts.dtype for x, facts in zip(params, args)}
    return _Traced(Function("", signature, nodes, tuple(map(Edge.parse, results)), effects), facts)
