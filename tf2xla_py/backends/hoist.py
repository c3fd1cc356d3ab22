"""Constant folding on weights: what depends on them alone, such as a batch norm's scale, is computed once."""

import functools
import weakref
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import jax
import numpy as np

from tf2xla_py import jaxprs
from tf2xla_py.backends import precision
from tf2xla_py.jaxprs import numpy_code
from tf2xla_py.jaxprs.unstable import (
    ClosedJaxpr,
    JaxprEqn,
    default_device,
    device_put,
    eval_context,
    jaxpr_as_fun,
)

Values = Mapping[Any, Any]
"""Arrays, by their variable in a jaxpr."""

# XLA fuses these into their users at no cost, so their results are not worth storing.
_FREE = frozenset({"broadcast_in_dim", "convert_element_type", "copy", "iota", "reshape", "squeeze"})
MAX_ELEMENTS = 1 << 22
"""A larger weight is left alone: a second copy of it would cost more than the work saved."""
_MAX_TABLE = 1 << 20
"""A matmul of up to this size is kept however few weights it comes from, as in a table of positions."""
_PRECOMPUTED = weakref.WeakValueDictionary[Hashable, jax.Array]()


class Weights:
    """A jaxpr's constants and those arguments that seldom change, and what passes have made of them."""

    def __init__(self, arguments: Values) -> None:
        self.values = arguments
        self._latest = self.once = jaxprs.assemble([], [], [])
        """From weights to the arguments that `precompute` added."""
        self._decisions: list[tuple[Callable[[Values], Any], Any]] = []

    def of(self, closed: ClosedJaxpr) -> Values:
        return {**dict(zip(closed.jaxpr.constvars, closed.consts)), **self.values}

    def derived(self, closed: ClosedJaxpr) -> Collection[Any]:
        """The weights that are small enough to work on once, and the values that can be made from them."""
        # The number of weights that each value is made from.
        weights = self.of(closed)
        mass = {var: var.aval.size for var in weights if var.aval.size <= MAX_ELEMENTS}
        spread = set()  # Broadcasts and the like: too large to keep, though a weight's readers may take them.
        for eqn in closed.jaxpr.eqns:
            operands = jaxprs.variables(eqn.invars)
            if _narrows(eqn) and operands and operands[0] in weights:
                mass[eqn.outvars[0]] = operands[0].aval.size
            elif (
                not eqn.effects
                and all(var in mass for var in operands)
                and (_narrows(eqn) or numpy_code.can_evaluate_equation(eqn))
            ):
                total = min(sum(mass[var] for var in operands), MAX_ELEMENTS)
                size = max(var.aval.size for var in operands + jaxprs.variables(eqn.outvars))
                if jaxprs.is_matmul(eqn) and size <= _MAX_TABLE:
                    total = max(total, size)
                if size <= min(max(2 * total, 4096), MAX_ELEMENTS):
                    mass.update(dict.fromkeys(eqn.outvars, total))
                elif size <= _MAX_TABLE or eqn.primitive is jax.lax.broadcast_in_dim_p:
                    mass.update(dict.fromkeys(eqn.outvars, total))
                    spread.update(eqn.outvars)
        return mass.keys() - spread

    def decide(self, closed: ClosedJaxpr, question: Callable[[Values], Any]) -> Any:
        """The answer for today's values. The program is good only for values that give the same."""
        self._decisions.append((question, answer := question(self.of(closed))))
        return answer

    def update(self, values: Values) -> Values | None:
        """All weights and what is made from them, given some new ones. None if those need another program."""
        old, once = self.values, self.once.jaxpr
        new = {**old, **values}
        changed = [var for var in old if new[var] is not old[var]]
        if changed and any(question(new) != answer for question, answer in self._decisions):
            return None
        stale = jaxprs.dependents(once.eqns, changed)
        wanted = [var for var in once.outvars if var in stale or var not in old]
        if wanted != self._latest.jaxpr.outvars:  # The same part needs no new compile on an accelerator.
            self._latest = jaxprs.assemble(once.invars, once.eqns, wanted)
        made = evaluate(self._latest, new)
        self.values = new = new | dict(zip(wanted, map(_shared, made)))
        return new


def precompute(closed: ClosedJaxpr, weights: Weights) -> ClosedJaxpr:
    """Makes further arguments of the values that `weights.once` computes."""
    jaxpr, known = closed.jaxpr, weights.derived(closed)
    needed, stored = set(jaxprs.variables(jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        outputs = [var for var in eqn.outvars if var in needed]
        if outputs and outputs[0] in known and (eqn.primitive.name not in _FREE or _narrows(eqn)):
            stored += outputs
        elif outputs or eqn.effects:
            needed.update(jaxprs.variables(eqn.invars))
    weights.once, rest = jaxprs.split(jaxpr, stored)
    return ClosedJaxpr(jaxpr.replace(invars=[*jaxpr.invars, *stored], eqns=rest.jaxpr.eqns), closed.consts)


def _narrows(eqn: JaxprEqn) -> bool:
    """Whether it is a cast whose result takes less reading than its operand."""
    x: Any = eqn.invars[0] if eqn.primitive is jax.lax.convert_element_type_p else None
    if x is None or x.aval.dtype.itemsize <= (new := eqn.params["new_dtype"]).itemsize:
        return False
    is_halving = x.aval.dtype == np.float32 and new in precision.HALF_TYPES.values()
    return is_halving or numpy_code.can_evaluate_equation(eqn)


def evaluate(closed: ClosedJaxpr, values: Values) -> list[Any]:
    """On the accelerator that holds the weights. On the CPU in NumPy, which takes no compile."""
    args = [values[var] for var in closed.jaxpr.invars]
    return _compiled(closed)(*args) if any(map(_is_remote, args)) else numpy_code.evaluate(closed, args)


def _is_remote(array: Any) -> bool:
    return isinstance(array, jax.Array) and any(device.platform != "cpu" for device in array.devices())


@functools.lru_cache(32)
def _compiled(closed: ClosedJaxpr) -> Callable[..., list[Any]]:
    return jax.jit(jaxpr_as_fun(closed))


def _shared(array: Any) -> jax.Array:
    """The programs for different shapes precompute the same values, and hold one copy of each."""
    run: Any = jax.jit if _is_remote(array) else _in_numpy
    key = array.shape, array.dtype, np.asarray(run(_sample)(array)).tobytes(), default_device()
    if (found := _PRECOMPUTED.get(key)) is None or not run(_have_equal_bits)(found, array):
        _PRECOMPUTED[key] = found = array if _is_remote(array) else device_put(np.asarray(array, order="C"))
    return found


def _in_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arrays: function(*map(np.asarray, arrays))


def _sample(array: Any) -> Any:
    return array.ravel()[:: array.size // 16 + 1]


def _have_equal_bits(a: Any, b: Any) -> Any:
    return (a.ravel().view(np.uint8) == b.ravel().view(np.uint8)).all()


def on_device(arrays: Collection[Any]) -> list[jax.Array]:
    with jax.enable_x64(True), eval_context():
        return jax.device_put(list(arrays))
