"""Layer fusion: kernels whose results would leave the cache run depth first, a band of rows at a time.

A band computes the rows of its halo again, so a rough cost decides which kernels are fused, and the bands.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tf2xla_py import cores, jaxprs
from tf2xla_py.backends.cpu.codegen import bands, sweeps, threads
from tf2xla_py.backends.cpu.codegen.call import Kernel, kernel_p
from tf2xla_py.backends.cpu.codegen.chain import PREVIOUS, Chain, Stage, chain_p
from tf2xla_py.backends.cpu.codegen.nest import count
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Var

CACHE = 1 << 19
"""The bytes that a core keeps at hand, of values and again of weights."""
_SPILL = 35
"""The multiply-adds that take as long as it does to write an element past that cache, and read it back."""
_MAX_STAGES, _MAX_BANDS = (threads.MAX_CODE - 1) // sweeps.CODE_WORDS, 256


def fuse_layers(closed: ClosedJaxpr) -> ClosedJaxpr:
    return jaxprs.rewrite(closed, _fused)


def _fused(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    graph, paths = jaxprs.DefUse(jaxpr), dict[Any, list[JaxprEqn]]()
    for eqn in jaxpr.eqns:
        kernel = eqn.params["kernel"] if eqn.primitive is kernel_p else None
        if kernel and all(nest.batch[0].size == 1 for nest in kernel.nests):
            x, reads = eqn.invars[0], 2 if kernel.reducer else 1
            is_next = kernel.pieces == 1 and isinstance(x, Var) and x in paths and graph.uses(x) == reads
            paths[eqn.outvars[0]] = [*(paths.pop(x) if is_next else ()), eqn]
    changed: dict[int, JaxprEqn | None] = {}
    for path in paths.values():
        for eqns, fused in _best_cuts(path):
            changed |= dict.fromkeys(map(id, eqns)) | {id(eqns[-1]): fused}
    return filter(None, (changed.get(id(eqn), eqn) for eqn in jaxpr.eqns))


def _best_cuts(path: Sequence[JaxprEqn]) -> list[tuple[Sequence[JaxprEqn], JaxprEqn]]:
    """By dynamic programming: the runs of it that save most, each with its one equation."""
    best: list[tuple[float, list[Any]]] = [(0, [])]
    for stop in range(1, len(path) + 1):
        options = [best[-1]]
        for start in range(max(stop - _MAX_STAGES, 0), stop - 1):
            eqns = path[start:stop]
            if _spills(eqns[0]) and _spills(eqns[-2]) and (found := _as_chain(eqns)):
                options.append((best[start][0] + found[0], [*best[start][1], (eqns, found[1])]))
        best.append(max(options, key=lambda option: option[0]))
    return best[-1][1]


def _aval(atom: Any) -> Any:
    return atom.aval


def _spills(eqn: JaxprEqn) -> bool:
    y = _aval(eqn.outvars[0])
    return y.size * y.dtype.itemsize > CACHE * cores.count()


def _as_chain(eqns: Sequence[JaxprEqn]) -> tuple[float, JaxprEqn] | None:
    """What fusing them saves, and the equation."""
    inside = {eqn.outvars[0] for eqn in eqns}
    atoms = {id(x): x for eqn in eqns for x in eqn.invars if not (isinstance(x, Var) and x in inside)}
    places = {key: place for place, key in enumerate(atoms)}
    kernels: list[Kernel] = [eqn.params["kernel"] for eqn in eqns]
    itemsize = kernels[0].tile.vector.itemsize
    if len(atoms) > threads.MAX_OPERANDS or sum(math.prod(x.w) for x in kernels) * itemsize > CACHE:
        return None
    sources = [tuple(places.get(id(x), PREVIOUS) for x in eqn.invars) for eqn in eqns]
    x_sizes = [tuple(_aval(x).size for x in eqn.invars[: k.pieces]) for eqn, k in zip(eqns, kernels)]
    most = math.gcd(*map(bands.slabs, kernels, x_sizes))
    whole = Chain(tuple(map(Stage, kernels, sources)), x_sizes[0], 1, 1)
    passed = [size for (size,) in x_sizes[1:]]
    widest = max(a + b for a, b in zip([0, *passed], [*passed, 0]))
    costs = {chain: _cost(chain) for chain in _splits(whole, most, -(-widest * itemsize // CACHE))}
    if not costs:
        return None
    chain = min(costs, key=costs.__getitem__)
    apart = sum(map(_work, kernels)) + _SPILL * sum(_aval(x.outvars[0]).size for x in eqns[:-1] if _spills(x))
    fused = eqns[-1].replace(primitive=chain_p, invars=list(atoms.values()), params={"chain": chain})
    return apart - costs[chain], fused


def _splits(whole: Chain, most_slabs: int, tasks: int) -> Iterator[Chain]:
    """A few ways to make about so many tasks."""
    tasks = -(-tasks // cores.count()) * cores.count()
    if most_slabs >= tasks:
        counts = (most_slabs // n for n in range(most_slabs // tasks, 0, -1) if most_slabs % n == 0)
        yield from (whole._replace(slabs=slabs) for slabs, _ in zip(counts, range(2)))
    elif (least := -(-tasks // most_slabs)) <= _MAX_BANDS:
        yield from (whole._replace(slabs=most_slabs, bands=least + extra) for extra in range(3))


def _cost(chain: Chain) -> float:
    """That of a middle band, for each task of the threads that have the most. Each also reads the weights."""
    band = chain.band(chain.bands // 2)
    itemsize = band[0][0].tile.vector.itemsize
    if not band[-1][1] or max(len(span) for _, span in band[:-1]) * itemsize > 2 * CACHE:
        return math.inf
    tasks = -(-chain.slabs * chain.bands // cores.count()) * cores.count()
    return tasks * sum(_work(kernel) + 4 * math.prod(kernel.w) + (1 << 16) for kernel, _ in band)


def _work(kernel: Kernel) -> int:
    """In multiply-adds. One that is channelwise loads both its operands."""
    return sum(
        (nest.terms * (1 if kernel.tile.is_dense else 3) + 16 * count([*nest.batch, *nest.rows]))
        * max(nest.columns[1] or kernel.columns, kernel.tile.width)
        for nest in kernel.nests
    )
