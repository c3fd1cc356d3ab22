"""Cuts a function into regions and the host steps between them.

Stages alternate: the even ones run on the host, and the odd ones are compiled. A node takes the first stage
that suits it. A light node is compiled only if it leads to a heavy one, or follows from one alone, so that no
region reads a size that it has no need of. Host work that a region does not wait for runs while that does.
"""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tf2xla_py.graph import IDENTITY_OPS, Function, Node, Tensor
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.order import postorder
from tf2xla_py.runtime.placement import Place, Placement

Edges = dict[str, set[str]]
_GATHER_OPS = "Gather", "GatherV2", "ResourceGather"


class Part(NamedTuple):
    nodes: list[Node]
    """In run order, with a copy of each node of constants and weights that they read."""
    is_region: bool
    copies: set[str]


def partition(function: Function, placement: Placement, library: Library) -> list[Part]:
    needs, copied = _dependencies(function, placement, library)
    stages = _overlapped(_stages(function, placement, needs), needs)
    order = {name: index for index, name in enumerate(function.nodes)}
    by_stage = collections.defaultdict(list)
    for name, stage in stages.items():
        by_stage[stage].append(name)

    def reads(name: str) -> Iterator[str]:
        return (t.node for t in function.nodes[name].inputs if t.node in copied and t not in function.params)

    groups = [
        (names, stage)
        for stage, members in sorted(by_stage.items())
        for names in (_regions(function, placement, needs, members) if stage % 2 else [members])
    ]
    groups.append(([t.node for t in function.results if t.node in copied and t not in function.params], 0))
    parts = []
    for names, stage in groups:
        nodes = [function.nodes[name] for name in sorted(postorder(names, reads), key=order.__getitem__)]
        if nodes:
            nodes = nodes if stage % 2 else _breadth_first(nodes, needs, awaited=by_stage[stage - 1])
            parts.append(Part(nodes, stage % 2 == 1, copied))
    return parts


def _overlapped(stages: dict[str, int], needs: Edges) -> dict[str, int]:
    """Moves each host node behind the next regions, unless they wait for it."""
    compiled = {stage for stage in stages.values() if stage % 2}
    deadlines: dict[str, int] = {}
    for name in reversed(needs):
        if stages[name] + 1 in compiled and deadlines.get(name, math.inf) > stages[name] + 1:
            stages[name] += 2
        deadlines |= {other: min(deadlines.get(other, stages[name]), stages[name]) for other in needs[name]}
    return stages


def _breadth_first(nodes: Sequence[Node], needs: Edges, awaited: Sequence[str]) -> list[Node]:
    """Puts the equal ops of parallel chains side by side, so that their code stays in the cache.

    What follows from the `awaited` nodes comes last.
    """
    depths = dict.fromkeys(awaited, len(nodes))
    for node in nodes:
        earlier = *needs.get(node.name, ()), *(tensor.node for tensor in node.inputs)
        depths[node.name] = max([depths.get(name, 0) for name in earlier], default=0) + (
            node.op not in IDENTITY_OPS
        )
    return sorted(
        nodes, key=lambda x: (depths[x.name], x.op in IDENTITY_OPS, x.op not in IDENTITY_OPS and x.op)
    )


def _dependencies(function: Function, placement: Placement, library: Library) -> tuple[Edges, set[str]]:
    """What each node waits for, and the nodes that are copied instead. State is used in the file's order."""
    nodes, params = function.nodes, function.params
    uses = {name: set() if x.op in IDENTITY_OPS else placement.resources(x) for name, x in nodes.items()}
    writers = {name for name, node in nodes.items() if uses[name] and library.has_effect(node)}
    written = {resource for name in writers for resource in uses[name]}
    needs: Edges = {}
    copied: Edges = {}
    last_write: dict[object, list[str]] = collections.defaultdict(list)
    reads_since: dict[object, list[str]] = collections.defaultdict(list)
    for name, node in nodes.items():
        earlier = [*(t.node for t in node.inputs if t not in params), *node.after]
        for resource in uses[name] & written:
            earlier += last_write[resource]
            if name in writers:
                earlier += reads_since.pop(resource, ())
                last_write[resource] = [name]
            else:
                reads_since[resource].append(name)
        is_weight = (
            all(placement[t].resource is not None if t in params else t.node in copied for t in node.inputs)
            and placement.places[name] is not Place.HOST
            and uses[name].isdisjoint(written)
            and library.is_repeatable(node)
        )
        (copied if is_weight else needs)[name] = {x for other in earlier for x in copied.get(other, [other])}
    return needs, set(copied)


def _stages(function: Function, placement: Placement, needs: Edges) -> dict[str, int]:
    places, stages = dict(placement.places), dict[str, int]()
    sizers = {name: {t.node for t in tensors} & needs.keys() for name, tensors in placement.sizes.items()}
    places |= {name: Place.HOST for name in itertools.chain(*sizers.values()) if places[name] is Place.EITHER}
    for name, others in needs.items():
        after_sizes = [stages[other] + stages[other] % 2 for other in sizers.get(name, ())]
        first = max([0, *map(stages.__getitem__, others), *after_sizes])
        stages[name] = {Place.HOST: first + first % 2, Place.REGION: first | 1}.get(places[name], first)

    leads_to_heavy = {name for name in needs if places[name] is Place.REGION}
    on_host, embeddings = set[str](), _embeddings(function, placement, needs)
    for name in reversed(needs):
        is_light = places[name] is Place.EITHER and (
            name in placement.opaque or name in embeddings or not _varies(function, placement, name)
        )
        if is_light and name in leads_to_heavy and name not in on_host:
            stages[name] |= 1
        for other in needs[name]:
            if stages[other] == stages[name] and stages[name] % 2 == 0:
                on_host.add(other)
            elif name in leads_to_heavy and stages[other] | 1 == stages[name]:
                leads_to_heavy.add(other)

    for name, others in needs.items():
        stage = stages[name] = max([stages[name], *map(stages.__getitem__, others)])
        if stage % 2 and name not in leads_to_heavy:
            varying = [t for t in function.nodes[name].inputs if placement[t].varies]
            stages[name] += name in sizers or any(stages.get(t.node) != stage for t in varying)
    return stages


def _embeddings(function: Function, placement: Placement, needs: Edges) -> set[str]:
    """Lookups in weights, and what follows from those alone. Their ids are far less to hand over."""

    def is_weight(x: Tensor) -> bool:
        return placement[x].resource is not None if x in function.params else x.node not in needs

    found: set[str] = set()
    for name, node in function.nodes.items():
        varying = [tensor for tensor in node.inputs if placement[tensor].varies]
        is_lookup = node.op in _GATHER_OPS and is_weight(node.inputs[0])
        is_light = placement.places[name] is Place.EITHER and name not in placement.sizes
        if varying and is_light and (is_lookup or {tensor.node for tensor in varying} <= found):
            found.add(name)
    return found


def _regions(
    function: Function, placement: Placement, needs: Edges, members: Sequence[str]
) -> list[list[str]]:
    """One for the nodes of fixed sizes, and one for each connected group whose sizes vary."""
    neighbours: Mapping[str, list[str]] = {name: [] for name in members}
    for name in members:
        for other in needs[name] & neighbours.keys():
            neighbours[name].append(other)
            neighbours[other].append(name)
    regions: list[list[str]] = [[]]
    seen: set[str] = set()
    for name in (name for name in members if name not in seen):
        seen.update(group := postorder([name], neighbours.__getitem__))
        if any(_varies(function, placement, member) for member in group):
            regions.append(group)
        else:
            regions[0] += group
    return regions


def _varies(function: Function, placement: Placement, name: str) -> bool:
    return name in placement.sizes or any(placement[t].varies for t in function.nodes[name].inputs)
