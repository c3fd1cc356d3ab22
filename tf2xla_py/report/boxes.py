"""Groups entries into boxes that open, each with few enough inside to draw and to take in."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

from tf2xla_py.report.entries import Entry, place, without_calls

_MAX_CHILDREN = 120
_RUN = 60
"""A scope with more than `_MAX_CHILDREN` is cut into runs of about this many."""
_FLAT = 10
"""So few nodes are drawn together, whatever their scopes."""
_SPARSE = 4
"""Among so few boxes, a lone scope is not worth a click."""
_MAX_DEPTH = 32

Member = tuple[list[str], Entry]
"""An entry, after what is left of its name."""


@dataclasses.dataclass(eq=False)
class Box:
    """An entry, a scope, or both: a loop or a branch is a node that opens."""

    label: str
    entry: Entry | None = None
    children: list["Box"] = dataclasses.field(default_factory=list)
    hidden: list[Entry] = dataclasses.field(default_factory=list)
    """The entries in this scope that are not drawn."""
    layers: tuple[str, str] | None = None
    """For a run of boxes, its first and its last layer."""

    @property
    def opens(self) -> bool:
        return self.entry is None or bool(self.entry.bodies)

    @property
    def place(self) -> str:
        return place(path[-1].entry for path in self.walk() if path[-1].entry)

    def walk(self, above: tuple["Box", ...] = ()) -> Iterator[tuple["Box", ...]]:
        """The path to each box from this one, parents first."""
        yield (path := (*above, self))
        for child in self.children:
            yield from child.walk(path)


def tree(entries: Sequence[Entry], label: str = "") -> Box:
    """The box for one function's entries."""
    box = _scope(
        "", [(without_calls(e.node.name).split("/", _MAX_DEPTH), e) for e in entries if not e.is_end]
    )
    used = {source for e in entries if e.is_drawn and not _is_idle(e) for source in e.sources()}
    first, last = list[Box](), list[Box]()
    for end in (entry for entry in entries if entry.is_end):
        if _is_idle(end) or (end.node.op == "Argument" and end not in used):
            box.hidden.append(end)
        else:
            (last if end.inputs else first).append(Box(end.node.name, end))
    return Box(label, None, _in_runs([*first, *box.children, *last]), box.hidden)


def _is_idle(entry: Entry) -> bool:
    """Whether this is a body's result that no drawn node computes."""
    return entry.node.op == "Result" and all(source.is_end for source in entry.sources())


def _scope(label: str, members: Sequence[Member]) -> Box:
    groups: dict[object, list[Member]] = collections.defaultdict(list)
    for parts, entry in sorted(members, key=lambda member: not member[1].is_drawn):
        groups[parts[0] if parts else entry].append((parts, entry))
    box = Box(label)
    sizes = [size for group in groups.values() if (size := sum(entry.is_drawn for _, entry in group))]
    is_flat = len(sizes) > 1 and sum(sizes) <= _FLAT
    for part, group in groups.items():
        drawn = [(parts, entry) for parts, entry in group if entry.is_drawn]
        if len(drawn) > 1 and not is_flat:
            box.children.append(_scope(str(part), [(parts[1:], entry) for parts, entry in group]))
        else:
            box.children += [_node("/".join(parts) or label, entry) for parts, entry in drawn]
            box.hidden += [entry for _, entry in group if not entry.is_drawn]

    scopes = [child for child in box.children if child.entry is None]
    if len(scopes) == 1 and len(box.children) <= _SPARSE:
        lone, at = scopes[0], box.children.index(scopes[0])
        if len(box.children) == 1:
            box.label = f"{label}/{lone.label}"
        else:
            for child in lone.children:
                child.label = child.label if child.layers else f"{lone.label}/{child.label}"
        box.children[at : at + 1] = lone.children
        box.hidden += lone.hidden
    box.children = _in_runs(box.children)
    return box


def _node(label: str, entry: Entry) -> Box:
    """A loop opens straight to its body, beside which the condition is a scope."""
    box = Box(label, entry)
    for role, entries in entry.bodies.items():
        inner = tree(entries, role)
        if role == "body" or len(entry.bodies) == 1:
            box.children[:0], box.hidden = inner.children, inner.hidden
        else:
            box.children.append(inner)
    box.children = _in_runs(box.children)
    return box


def _in_runs(boxes: list[Box]) -> list[Box]:
    """The boxes are in the order that they run in, so neighbours mostly belong together."""
    while len(boxes) > _MAX_CHILDREN:
        count = math.ceil(len(boxes) / _RUN)
        cuts = [len(boxes) * part // count for part in range(count + 1)]
        runs = [boxes[start:stop] for start, stop in itertools.pairwise(cuts)]
        boxes = list(map(_run, runs))
    return boxes


def _run(boxes: list[Box]) -> Box:
    first, last = _layers(boxes[0])[0], _layers(boxes[-1])[1]
    return Box(first if first == last else f"{first} … {last}", None, boxes, layers=(first, last))


def _layers(box: Box) -> tuple[str, str]:
    """A label may go on past its layer, as in "conv1/Relu"."""
    layer = box.label.partition("/")[0]
    return box.layers or (layer, layer)
