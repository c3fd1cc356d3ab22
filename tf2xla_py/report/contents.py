"""All that the page shows, as data for JSON. Nodes, boxes and kernels refer to each other by position."""

from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.graph import FunctionRef, Node
from tf2xla_py.model import Model
from tf2xla_py.registry import schema_of
from tf2xla_py.report import boxes, costs, fusions, layout, trace
from tf2xla_py.report.entries import Entries, Entry

_MAX_TEXT = 1000


def contents(model: Model, feeds: Any) -> dict[str, Any]:
    kernels = fusions.kernels(model.hlo(feeds, "optimized_hlo"))
    entries = Entries(model.runner.main, model.runner.source.library, [*model.inputs], [*model.outputs])
    marked = trace.trace(model, feeds, entries)
    counted, hlo = costs.costs(marked.jaxpr), trace.hlo_lines(marked)
    paths = list(boxes.tree(entries.main).walk())
    numbers = {path[-1]: number for number, path in enumerate(paths)}
    edges = layout.edges_by_scope(paths)
    homes = {entry: number for box, number in numbers.items() for entry in [box.entry, *box.hidden]}
    # Nodes in two branches may share a name, which is all that optimized HLO has.
    names = {entry.name: entry.index for entry in entries.all if not entry.is_end}
    return {
        "nodes": [
            _node(entry, counted[entry.index])
            | {
                "shortName": short_name,
                "box": homes[entry],
                "hloKey": None if entry.is_end else names[entry.name],
                "hlo": list(map(_cut, hlo[entry.index])),
            }
            for entry, short_name in zip(entries.all, entries.short_names())
        ],
        "boxes": [
            {
                "label": box.label,
                "node": box.entry.index if box.entry else None,
                "parent": numbers[above[-1]] if above else None,
                "picture": layout.picture(box, edges.get(box, []), numbers) if box.opens else None,
            }
            for *above, box in paths
        ],
        "kernels": [
            {
                "name": kernel.name,
                "opcode": kernel.opcode,
                "lines": [(_cut(x.text), names.get(x.node or "")) for x in parts],
            }
            for kernel, parts in kernels
        ],
        "memory": _memory(model, feeds),
        "platform": jax.export.default_export_platform(),
    }


def _node(entry: Entry, cost: costs.Cost) -> dict[str, Any]:
    return {
        "name": entry.name,
        "op": entry.node.op,
        "isEnd": entry.is_end,
        "isKnown": entry.is_known,
        "attributes": _attributes(entry.node) if not entry.is_end else {},
        "inputs": [(source.index, port) for source, port in entry.inputs],
        "after": [source.index for source in entry.after],
        "outputs": {port: _cut(text) for port, text in entry.outputs.items()},
        "flops": cost.flops,
        "bytes": cost.bytes,
        "runs": cost.runs,
        "isPartial": cost.is_partial,
        "hasProduct": cost.has_matmul,
    }


def _attributes(node: Node) -> dict[str, str]:
    """With the defaults, and without TensorFlow's notes to itself."""
    attrs = {**getattr(schema_of(node.op), "defaults", {}), **node.attrs}
    return {key: _cut(_text(value)) for key, value in sorted(attrs.items()) if not key.startswith("_")}


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "…"


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return trace.summary(value)
    if isinstance(value, np.dtype):
        return dtypes.name(value)
    if isinstance(value, tuple):
        return f"[{', '.join('?' if item is None else _text(item) for item in value)}]"
    if isinstance(value, float):
        return f"{value:.7g}"
    return value.name if isinstance(value, FunctionRef) else str(value)


def _memory(model: Model, feeds: Any) -> dict[str, int]:
    """The buffers that XLA sets aside for the program that `model(...)` runs."""
    program, leaves = model.program(feeds)
    stats: Any = program.executable.lower(leaves).compile().memory_analysis()
    return {
        "arguments": stats.argument_size_in_bytes,
        "results": stats.output_size_in_bytes - stats.alias_size_in_bytes,
        "temporaries": stats.temp_size_in_bytes,
    }
