"""All that the page shows, as data for JSON. Nodes, boxes and kernels refer to each other by position."""

import collections
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.graph import FunctionRef, Node
from tf2xla_py.inspection import hlo
from tf2xla_py.inspection.translation import Translation
from tf2xla_py.model import Model
from tf2xla_py.registry import schema_of
from tf2xla_py.report import boxes, costs, fusions, layout, profile, trace
from tf2xla_py.report.call import Launch, launches
from tf2xla_py.report.entries import Entries, Entry, place
from tf2xla_py.runtime.visits import Visit

_MAX_TEXT = 1000


def contents(model: Model, feeds: Any, is_timed: bool = False) -> dict[str, Any]:
    entries = Entries(model.runner.main, model.runner.source.library, [*model.inputs], [*model.outputs])
    found = _Programs(model, launches(model, feeds, entries), entries)
    paths = list(boxes.tree(entries.main).walk())
    numbers = {path[-1]: number for number, path in enumerate(paths)}
    edges = layout.edges_by_scope(paths)
    homes = {entry: number for box, number in numbers.items() for entry in [box.entry, *box.hidden]}
    # Nodes in two branches may share a name, which is all that optimized HLO has.
    names = {entry.name: entry.index for entry in entries.all if not entry.is_end}
    timed = profile.measure(model, feeds, entries) if is_timed else profile.Profile(0, {})
    seconds = _seconds_by_node(timed, found, entries, names)
    return {
        "nodes": [
            _node(entry, found.costs[entry.index])
            | {
                "shortName": short_name,
                "box": homes[entry],
                "hloKey": None if entry.is_end else names[entry.name],
                "seconds": seconds.get(entry.index, 0),
                "hlo": list(map(_cut, found.hlo.get(entry.index, ()))),
            }
            for entry, short_name in zip(entries.all, entries.short_names())
        ],
        "boxes": [
            {
                "label": box.label,
                "place": box.place,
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
                "lines": [(_cut(x.text), names.get(_full_name(part, x))) for x in lines],
                "seconds": timed.seconds.get(part, 0),
            }
            for part, kernel, lines in found.kernels
        ],
        "profile": {"call": timed.call, "timed": sum(timed.seconds.values())} if is_timed else None,
        "memory": found.memory,
        "regions": found.regions,
        "platform": jax.export.default_export_platform(),
    }


class _Programs:
    """What the programs of one call add up to. A region that runs on several shapes shows its first HLO."""

    def __init__(self, model: Model, launched: Sequence[Launch], entries: Entries) -> None:
        self.costs = collections.defaultdict[int | None, costs.Cost](costs.Cost)
        self.hlo: dict[int, list[str]] = {}
        self.kernels: list[tuple[profile.Part, fusions.Instruction, list[fusions.Instruction]]] = []
        self.memory = {"arguments": 0, "results": 0, "temporaries": 0}
        programs = [x.visit.program for x in launched if x.visit.region is not model.runner.whole]
        numbers = {program: number for number, program in enumerate(dict.fromkeys(programs))}
        self.regions = len(numbers)
        shown = set()
        for visit, caller, times in launched:
            is_first = (visit.region, caller) not in shown
            shown.add((visit.region, caller))
            if is_first:
                kernels = fusions.kernels(_optimized_hlo(model, visit))
                self.kernels += [
                    (profile.Part(visit.region, caller, x.name), x, lines) for x, lines in kernels
                ]
            marked = trace.trace(model, visit, caller, numbers.get(visit.program), entries)
            costs.add_costs(self.costs, marked.jaxpr, times)
            if is_first:
                self.hlo |= trace.hlo_lines(marked)
            self.memory = max(self.memory, _memory(visit), key=lambda sizes: sum(sizes.values()))


def _full_name(part: profile.Part, line: fusions.Instruction) -> str:
    return f"{part.caller.name}/{line.node}" if part.caller and line.node else line.node or ""


def _seconds_by_node(
    timed: profile.Profile, found: _Programs, entries: Entries, names: dict[str, int]
) -> dict[int, float]:
    """The nodes of a fusion share its time by their FLOPs. So do those of a region that ran in NumPy."""
    owners = {part: {names.get(_full_name(part, x)) for x in lines} for part, _, lines in found.kernels}
    compiled = {x._replace(kernel=None) for x in timed.seconds if isinstance(x, profile.Part) and x.kernel}
    seconds = collections.defaultdict[int, float](float)
    for subject, time in timed.seconds.items():
        if isinstance(subject, Entry):
            indices = [subject.index]
        elif subject.kernel or subject in compiled:
            indices = [index for index in owners.get(subject, ()) if index is not None]
        else:
            inner = (
                entries.inner.get((subject.caller, node)) for node in subject.region.function.nodes.values()
            )
            indices = [entry.index for entry in inner if entry and entry.is_drawn]
        weights = [found.costs[index].flops or 1 for index in indices]
        for index, weight in zip(indices, weights):
            seconds[index] += time * weight / sum(weights)
    return seconds


def _optimized_hlo(model: Model, visit: Visit) -> str:
    function = visit.region.function
    inputs = [*model.inputs] if function is model.runner.main else [*map(str, function.params)]
    translation = Translation(
        model.runner.source, function, visit.program, visit.leaves, inputs, [], [*model.variables]
    )
    return hlo.text(translation, "optimized_hlo", None, None)


def _node(entry: Entry, cost: costs.Cost) -> dict[str, Any]:
    return {
        "name": entry.name,
        "op": entry.node.op,
        "isEnd": entry.is_end,
        "isOnHost": entry.is_on_host and not entry.regions,
        "place": place([entry]),
        "isKnown": entry.is_known,
        "attributes": _attributes(entry.node) if not entry.is_end else {},
        "inputs": [(source.index, port) for source, port in entry.inputs],
        "after": [source.index for source in entry.after],
        "outputs": {port: _cut(text) for port, text in entry.outputs.items()},
        "flops": cost.flops,
        "bytes": cost.bytes,
        "runs": cost.runs or entry.host_runs,
        "isPartial": cost.is_partial,
        "hasMatmul": cost.has_matmul,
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


def _memory(visit: Visit) -> dict[str, int]:
    """The buffers that XLA sets aside for the program that `model(...)` runs."""
    stats: Any = visit.program.executable.lower(visit.leaves).compile().memory_analysis()
    return {
        "arguments": stats.argument_size_in_bytes,
        "results": stats.output_size_in_bytes - stats.alias_size_in_bytes,
        "temporaries": stats.temp_size_in_bytes,
    }
