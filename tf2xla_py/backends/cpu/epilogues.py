"""Fuses into a kernel the elementwise equations after it: a bias, a batch norm, an activation, a residual."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax import lax

from tf2xla_py import jaxprs
from tf2xla_py.backends.cpu import copies
from tf2xla_py.backends.cpu.codegen import expressions, threads
from tf2xla_py.backends.cpu.codegen.call import Kernel, kernel_p
from tf2xla_py.backends.cpu.codegen.epilogue import Epilogue
from tf2xla_py.jaxprs.primitives import COMPARISONS
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

RESHAPES = ("broadcast_in_dim", "copy", "reshape", "squeeze", "stop_gradient")
_SIGNATURES = dict.fromkeys(COMPARISONS, "ffb") | {"and": "bbb", "or": "bbb", "select_n": "bfff"}
_SIGNATURES["convert_element_type"] = "bb"  # It only drops a weak type.
"""Whether the operands and the result are floats or booleans, where not all are floats."""
_MAX_STEPS = 32
_MIN_IMAGE = 1 << 16


def fuse(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Leaves dead code."""
    return jaxprs.rewrite(closed, _fused)


def _fused(jaxpr: Jaxpr) -> Iterator[JaxprEqn | jaxprs.Inline]:
    graph, places = jaxprs.DefUse(jaxpr), {id(eqn): place for place, eqn in enumerate(jaxpr.eqns)}
    changed: dict[int, list[Any]] = {}

    def chain_of(call: JaxprEqn, first: Sequence[JaxprEqn], unread: int) -> list[JaxprEqn]:
        return _chain(call, {places[id(eqn)]: eqn for eqn in first}, unread, graph, places, changed)

    def take(call: JaxprEqn, chain: list[JaxprEqn]) -> None:
        changed.update({id(eqn): [] for eqn in chain})
        changed[id(chain[-1])] = _with_epilogue(call, chain, graph)

    # Of two kernels whose results are added, the later one takes the sum, while its own is in the cache.
    for call in (eqn for eqn in reversed(jaxpr.eqns) if eqn.primitive is kernel_p):
        if chain := chain_of(call, graph.readers[y := call.outvars[0]], graph.uses(y)):
            changed[id(call)] = []
            take(call, chain)
    # Between two kernels, one that only copies is quicker to start than XLA's loop, and needs no compile.
    made = {eqn.outvars[0] for eqn in jaxpr.eqns if eqn.primitive.name in (kernel_p.name, "concatenate")}
    made.update(steps[-1].outvars[0] for steps in changed.values() if steps)
    for eqn in jaxpr.eqns:
        stored = (x for x in jaxprs.variables(eqn.invars) if x in made or not graph.producer(x))
        x = next((x for x in stored if _gains_by_a_copy(x.aval, x in made)), None)
        chain = chain_of(call := _copy(x, eqn), [eqn], 0) if x and is_fusible(eqn, x.aval.dtype) else []
        computes = any(step.primitive.name not in RESHAPES for step in chain)
        if computes and any(reader.primitive is kernel_p for reader in graph.readers[chain[-1].outvars[0]]):
            take(call, chain)
    return (step for eqn in jaxpr.eqns for step in changed.get(id(eqn), [eqn]))


def _gains_by_a_copy(aval: Any, is_from_kernel: bool) -> bool:
    """Also on an image of few channels, where XLA's loop is not vectorized. A line is then a row."""
    if not (jaxprs.is_plain(aval) and aval.dtype == np.float32 and aval.ndim > 1):
        return False
    if aval.shape[-1] >= copies.MIN_COLUMNS:
        return is_from_kernel
    return aval.size >= _MIN_IMAGE and aval.shape[-1] > 1 and copies.MIN_COLUMNS <= aval.shape[-2] <= 1024


def _copy(x: Any, source: JaxprEqn) -> JaxprEqn:
    """A kernel whose sums are `x` itself."""
    kernel = copies.kernel([x.aval], x.aval.shape, axis=-1 if x.aval.shape[-1] >= copies.MIN_COLUMNS else -2)
    return source.replace(primitive=kernel_p, invars=[x, x], outvars=[x], params={"kernel": kernel})


def _chain(
    call: JaxprEqn, pending: dict[int, JaxprEqn], unread: int, graph: jaxprs.DefUse, places: Any, taken: Any
) -> list[JaxprEqn]:
    """The most equations after it, in order, of whose results only the last is read by any other.

    `pending` has the first readers by their places, and `unread` counts the reads that must be in the chain.
    """
    sums: Any = call.outvars[0]
    inside, chain, length = {sums}, list[JaxprEqn](), 0
    counted, operands = {sums} if unread else set(), set[Any]()
    while pending and len(chain) < _MAX_STEPS:
        eqn = pending.pop(min(pending))
        if id(eqn) in taken or not is_fusible(eqn, sums.aval.dtype) or _size(eqn) != sums.aval.size:
            break
        atoms, result = jaxprs.variables(eqn.invars), eqn.outvars[0]
        found = [_operand(atom, call, eqn, graph) for atom in atoms if atom not in inside]
        operands |= {pair for pair in found if pair and not isinstance(pair[0], Literal)}
        if None in found or len(operands) > threads.MAX_OPERANDS - len(call.invars):
            break
        chain.append(eqn)
        unread -= sum(atom in counted for atom in atoms)
        if not unread and getattr(result.aval, "dtype", None) == sums.aval.dtype:
            length = len(chain)
        unread += graph.uses(result)
        inside.add(result)
        counted.add(result)
        pending |= {places[id(reader)]: reader for reader in graph.readers[result]}
    return chain[:length]


def _size(eqn: JaxprEqn) -> int:
    result: Any = eqn.outvars[0]
    return result.aval.size


def is_fusible(eqn: JaxprEqn, dtype: np.dtype) -> bool:
    """Whether it works on floats of this type alone, or on what comparing them gives."""
    name, atoms = eqn.primitive.name, [*eqn.invars, *eqn.outvars]
    rules = expressions.RULES | expressions.FLOAT32_RULES if dtype == np.float32 else expressions.RULES
    if not (name in rules or (name in RESHAPES and _keeps_order(eqn))):
        return False
    types = [dtype if kind == "f" else bool for kind in _SIGNATURES.get(name, "f" * len(atoms))]
    has_flag = any(isinstance(atom, Literal) and kind is bool for atom, kind in zip(atoms, types))
    return [getattr(atom.aval, "dtype", None) for atom in atoms] == types and not has_flag


def _keeps_order(eqn: JaxprEqn) -> bool:
    axes = list(eqn.params.get("dimensions") or ()) if eqn.primitive.name == "reshape" else []
    return (axes := axes or list(eqn.params.get("broadcast_dimensions", ()))) == sorted(axes)


def _operand(atom: Any, call: JaxprEqn, reader: JaxprEqn, graph: jaxprs.DefUse) -> tuple[Any, str] | None:
    """What holds its values before any broadcast, and their kind. None if the epilogue cannot index them."""
    result: Any = reader.outvars[0]
    kernel: Kernel = call.params["kernel"]
    shape, source, view = atom.aval.shape, atom, atom
    while (eqn := graph.producer(view, *RESHAPES)) and _keeps_order(eqn):
        inner: Any = eqn.invars[0]
        if inner.aval.size == 1 and (view.aval.size > 1 or isinstance(inner, Literal)):
            source = inner
        elif inner.aval.size < view.aval.size and view.aval.shape == shape:
            sizes = dict(zip(eqn.params["broadcast_dimensions"], inner.aval.shape))
            shape, source = tuple(sizes.get(axis, 1) for axis in range(len(shape))), inner
        elif inner.aval.size < view.aval.size:
            return None
        view = inner
    if source.aval.dtype != call.outvars[0].aval.dtype:  # type: ignore[attr-defined]
        return None
    if source.aval.size in (1, result.aval.size):
        return source, "scalar" if source.aval.size == 1 else "element"
    groups = kernel.nests[0].batch[1]
    trailing = tuple(itertools.dropwhile(lambda size: size == 1, shape))
    is_by_column = groups.size == 1 or groups.y == kernel.columns
    fits = trailing == result.aval.shape[-len(trailing) :] and _channels(kernel) % source.aval.size == 0
    return (source, "column") if is_by_column and fits else None


def _channels(kernel: Kernel) -> int:
    return kernel.nests[0].batch[1].size * kernel.columns


def _with_epilogue(call: JaxprEqn, chain: Sequence[JaxprEqn], graph: jaxprs.DefUse) -> list[Any]:
    """The kernel comes last, after what repeats an operand that has fewer values than it has columns."""
    inside = {eqn.outvars[0] for eqn in (call, *chain)}
    outside: dict[Any, Any] = {
        atom: _operand(atom, call, eqn, graph)
        for eqn in chain
        for atom in jaxprs.variables(eqn.invars)
        if atom not in inside
    }
    operands = list(dict.fromkeys(pair for pair in outside.values() if not isinstance(pair[0], Literal)))
    names = {
        atom: x if isinstance(x, Literal) else 1 + operands.index((x, k)) for atom, (x, k) in outside.items()
    }
    steps = expression(chain, {call.outvars[0]: 0} | names, 1 + len(operands))
    result: Any = chain[-1].outvars[0]
    epilogue = Epilogue(steps, tuple(kind for _, kind in operands))
    kernel = call.params["kernel"]._replace(shape=result.aval.shape, epilogue=epilogue)
    invars, repeats = list(call.invars), []
    for x, kind in operands:
        if kind == "column" and x.aval.size < _channels(kernel):
            repeated = Var(x.aval.update(shape=(_channels(kernel),)))
            repeats.append(jaxprs.inline(_repeater(_channels(kernel)), [x], [x := repeated], call))
        invars.append(x)
    return [*repeats, call.replace(invars=invars, outvars=[result], params={"kernel": kernel})]


@functools.cache
def _repeater(size: int) -> Any:
    return lambda x: lax.broadcast(x, [size // x.size]).ravel()


def expression(eqns: Sequence[JaxprEqn], arguments: dict[Any, Any], count: int) -> expressions.Expression:
    """`arguments` gives each variable's place among `count` arguments, or the literal that it is."""
    names, steps = dict(arguments), []

    def name(atom: Any) -> int | str:
        atom = atom if isinstance(atom, Literal) else names[atom]
        return atom if isinstance(atom, int) else float(np.asarray(atom.val, atom.aval.dtype)).hex()

    for eqn in eqns:
        if eqn.primitive.name in RESHAPES:
            names[eqn.outvars[0]] = (
                eqn.invars[0] if isinstance(eqn.invars[0], Literal) else names[eqn.invars[0]]
            )
        else:
            steps.append(expressions.Step(eqn.primitive.name, tuple(map(name, eqn.invars))))
            names[eqn.outvars[0]] = count + len(steps) - 1
    return tuple(steps)
