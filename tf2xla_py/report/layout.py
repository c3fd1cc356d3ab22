"""Has Graphviz place what is in each box. It gets numbers and sizes, and never a name."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

from tf2xla_py.errors import Error
from tf2xla_py.report.boxes import Box

try:
    import pygraphviz
except ImportError as error:
    raise Error(
        f"The report needs pygraphviz ({error}). In a clone of tf2xla_py: pip install '.[report]'"
    ) from None

_SETTINGS = """
    graph [nodesep=0.28 ranksep=0.36 nslimit=4 mclimit=0.5]
    node [shape=box fixedsize=true label=""]
    edge [arrowhead=none]
"""
_INCH = 72
_MAX_NEIGHBOURS = 12
"""How many boxes from outside a scope are drawn around it."""
_MAX_SPAN = 1200
"""Graphviz's time grows with the rows that all edges cross. Past this many, the longest are left out."""

Edge = tuple[Box, Box]


def edges_by_scope(paths: Sequence[tuple[Box, ...]]) -> dict[Box, list[Edge]]:
    """An edge shows in the scope that holds both of its ends, and in each one that it leaves or enters."""
    path_to = {path[-1].entry: path for path in paths if path[-1].entry}
    edges: dict[Box, dict[Edge, None]] = collections.defaultdict(dict)
    for entry, head in path_to.items():
        for tail in filter(None, map(path_to.get, entry.sources())):
            fork = next(depth for depth, (a, b) in enumerate(zip(tail, head)) if a is not b)
            edges[head[fork - 1]][tail[fork], head[fork]] = None
            for scope, inner in itertools.pairwise(tail[fork:]):
                edges[scope][inner, head[fork]] = None
            for scope, inner in itertools.pairwise(head[fork:]):
                edges[scope][tail[fork], inner] = None
    return {scope: list(found) for scope, found in edges.items()}


def picture(scope: Box, edges: Sequence[Edge], numbers: dict[Box, int]) -> dict[str, Any]:
    """Where the scope's boxes, their neighbours outside it and their edges go, in pixels."""
    inside = set(scope.children)
    # A neighbour that both feeds the scope and reads from it is drawn above it and again below.
    names = {
        (tail, head): (
            f"{'n' if tail in inside else 'i'}{numbers[tail]}",
            f"{'n' if head in inside else 'o'}{numbers[head]}",
        )
        for tail, head in edges
    }
    outside = {name: box for edge in edges for box, name in zip(edge, names[edge]) if box not in inside}
    boxes = {f"n{numbers[box]}": box for box in scope.children}
    boxes |= dict(itertools.islice(outside.items(), _MAX_NEIGHBOURS))
    drawn = _shortest([pair for pair in names.values() if pair[0] in boxes and pair[1] in boxes], list(boxes))

    lines = [_SETTINGS]
    for name, box in boxes.items():
        width, height = _size(box, is_inside=name[0] == "n")
        lines.append(f"{name} [width={width / _INCH:.3f} height={height / _INCH:.3f}]")
    lines += [f"{tail} -> {head}" for tail, head in drawn]
    graph = pygraphviz.AGraph(string="digraph {" + "\n".join(lines) + "}")
    plain = graph.draw(format="plain", prog="dot").decode().replace("\\\n", "")
    return _read_plain(plain) | {"omitted": len(edges) - len(drawn)}


def _size(box: Box, is_inside: bool) -> tuple[float, int]:
    """The page cuts off text that turns out wider than this."""
    text = 8.0 * min(cell_len(box.label), 72 if box.layers else 36)
    entry = box.entry
    if not is_inside or (entry and entry.node.op in ("Argument", "Result")):
        return max(0.9 * text + 26, 60), 26
    detail = len(entry.node.op) + len(entry.outputs.get(0, "float32[0,000]")) + 2 if entry else 34
    text += 6 * len(box.place) + 10 * bool(box.place)
    return max(text, 6.3 * min(detail, 46)) + (52 if box.opens else 34), 48


def _shortest(edges: list[tuple[str, str]], names: list[str]) -> list[tuple[str, str]]:
    """As many edges as fit in `_MAX_SPAN`, in their order."""
    order = {name: ("ino".index(name[0]), place) for place, name in enumerate(names)}
    row = dict.fromkeys(names, 0)
    for tail, head in sorted(edges, key=lambda edge: order[edge[1]]):
        if order[tail] < order[head]:
            row[head] = max(row[head], row[tail] + 1)
    spans = sorted((max(abs(row[head] - row[tail]), 1), place) for place, (tail, head) in enumerate(edges))
    totals = itertools.accumulate(span for span, _ in spans)
    return [edges[place] for place in sorted(p for (_, p), total in zip(spans, totals) if total <= _MAX_SPAN)]


def _read_plain(text: str) -> dict[str, Any]:
    """Graphviz measures in inches, from the bottom up, to the middle of a box."""
    (_, _, *size), *rows = map(str.split, text.splitlines())
    width, height = map(_pixels, size)
    boxes, edges = [], []
    for kind, *words in rows:
        if kind == "node":
            x, y, w, h = map(_pixels, words[1:5])
            boxes.append([int(words[0][1:]), x - w / 2, height - y - h / 2, w, h])
        elif kind == "edge":
            points = list(map(_pixels, words[3 : 3 + 2 * int(words[2])]))
            start, *rest = (f"{x},{height - y}" for x, y in zip(points[::2], points[1::2]))
            edges.append([int(words[0][1:]), int(words[1][1:]), f"M{start}C{' '.join(rest)}"])
    return {"width": width, "height": height, "boxes": boxes, "edges": edges}


def _pixels(inches: str) -> int:
    return round(float(inches) * _INCH)
