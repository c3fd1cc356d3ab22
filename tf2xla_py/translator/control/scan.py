"""Repeats a traced step with `lax.scan` or `lax.while_loop`.

A step that reads or writes an array's rows one after the other does so through the scan's inputs and outputs.
If the array were carried, each step of the gradient would copy all of it.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, Literal, eval_jaxpr, max_dim
from tf2xla_py.registry import Value
from tf2xla_py.translator import Context, dtype_of, is_static, static_ints
from tf2xla_py.translator.control.counting import Trips, at_most
from tf2xla_py.translator.control.induction import Affine, Counter, Definition, Size, affine
from tf2xla_py.translator.gradients import refuse_gradient
from tf2xla_py.translator.values import is_traced


class _Stream(NamedTuple):
    """A `dynamic_slice` or `dynamic_update_slice` of another row at each step."""

    eqn: JaxprEqn
    start: Size
    backward: bool

    def rows(self, array: Array, steps: Size) -> Array:
        rows = lax.slice_in_dim(array, self.start, self.start + steps)
        return lax.expand_dims(lax.rev(rows, [0]) if self.backward else rows, [1])

    def place(self, array: Array, rows: Array) -> Array:
        rows = lax.squeeze(lax.rev(rows, [0]) if self.backward else rows, [1])
        return (
            rows if rows.shape == array.shape else lax.dynamic_update_slice_in_dim(array, rows, self.start, 0)
        )


def repeat(ctx: Context, step: ClosedJaxpr, entry: Sequence[Value], trips: Trips) -> list[Value]:
    """The values after the last step. The first of them says whether to take another."""
    jaxpr, steps = step.jaxpr, trips.steps
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*step.consts, *entry]))
    following = {var: out for var, out in zip(jaxpr.invars, jaxpr.outvars) if out is not var}
    counters = _Counters(jaxprs.DefUse(jaxpr), following, values)
    is_scan = steps is not None and not trips.is_peeled
    reads, writes = ([], []) if not is_scan else _streams(jaxpr, following, values, counters, steps)

    written = [stream.eqn.invars[0] for stream in writes]
    carried = [var for var in following if var not in written]
    fixed = [var for var in jaxpr.invars if var not in following]
    dropped = {id(stream.eqn) for stream in (*reads, *writes)}
    lean = jaxpr.replace(
        invars=[*fixed, *carried, *(stream.eqn.outvars[0] for stream in reads)],
        eqns=[eqn for eqn in jaxpr.eqns if id(eqn) not in dropped],
        outvars=[*map(following.get, carried), *(stream.eqn.invars[1] for stream in writes)],
    )
    constants = [ctx.array(values[var]) for var in fixed]

    def advance(carry: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        results = eval_jaxpr(lean, step.consts, *constants, *carry, *rows)
        return results[: len(carried)], results[len(carried) :]

    def rows_of(streams: Sequence[_Stream]) -> list[Array]:
        return [stream.rows(ctx.array(values[stream.eqn.invars[0]]), steps) for stream in streams]

    carry, rows = [ctx.array(values[var]) for var in carried], list[Array]()
    if steps is None:
        carry = lax.while_loop(lambda carry: carry[0], lambda carry: advance(carry, [])[0], carry)
        carry = refuse_gradient(carry, reverse=_no_gradient(ctx.node.name))
    elif trips.is_peeled:
        _, carry = lax.while_loop(
            lambda x: x[1][0] & (x[0] < steps), lambda x: (x[0] + 1, advance(x[1], [])[0]), (0, carry)
        )
    elif trips.is_exact:
        carry, rows = _scan(advance, carry, rows_of(reads), steps)
    else:
        # Without this, the gradient would keep a copy of the weights for each step.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def advance_or_wait(carry: list[Array], rows: tuple[list[Array], list[Array]]) -> Any:
            return lax.cond(carry[0], lambda: advance(carry, rows[0]), lambda: (carry, rows[1]))

        carry, rows = _scan(advance_or_wait, carry, (rows_of(reads), rows_of(writes)), steps)

    finals = dict(zip(carried, carry))
    finals |= {var: stream.place(ctx.array(values[var]), x) for var, stream, x in zip(written, writes, rows)}
    if trips.is_exact:
        finals |= {var: x for var in carried if (x := counters.final(ctx, var, steps)) is not None}
        finals |= _final_masks(step, values, following, writes, steps)
    return [finals.get(var, values[var]) for var in jaxpr.invars]


def _final_masks(
    step: ClosedJaxpr,
    values: dict[Any, Value],
    following: dict[Any, Any],
    writes: Sequence[_Stream],
    steps: Size,
) -> dict[Any, np.ndarray]:
    """The lists' masks of written rows, where constants fill them, so that no later read needs a check."""
    pairs = zip(step.jaxpr.constvars, step.consts)
    constants = {id(var): np.asarray(x) for var, x in pairs if var.aval.dtype == bool and not is_traced(x)}
    masks = {
        var: constants[id(x)] for var, x in following.items() if id(x) in constants and at_most(1, steps)
    }
    for stream in writes:
        var, row = stream.eqn.invars[:2]
        if id(row) in constants and is_static(values[var]) and isinstance(stream.start + steps, int):
            masks[var] = values[var].copy()
            masks[var][stream.start : stream.start + steps] = constants[id(row)]
    return masks


def _scan(advance: Any, carry: list[Array], rows: Any, steps: Size) -> tuple[list[Array], list[Array]]:
    if isinstance(steps, int):
        return lax.scan(advance, carry, rows, length=steps)
    return lax.scan(lambda carry, xs: advance(carry, xs[0]), carry, (rows, lax.iota(np.int32, steps)))


def _no_gradient(node: str) -> str:
    return (
        f"The number of steps of loop {node!r} depends on data, so it has no reverse-mode gradient. "
        "Give tf.while_loop a constant maximum_iterations of at most 10,000, or use jax.jvp"
    )


class _Counters:
    """The integers in a step that change by a constant with each step."""

    def __init__(self, graph: jaxprs.DefUse, following: dict[Any, Any], values: dict[Any, Value]) -> None:
        self.graph, self._following, self._values = graph, following, values

    def _define(self, atom: Any) -> Definition:
        if atom.aval.shape or not jnp.issubdtype(atom.aval.dtype, np.signedinteger):
            return None
        if isinstance(atom, Literal):
            return Affine(int(atom.val), {})
        if eqn := self.graph.producer(atom, "add", "sub", "mul"):
            return eqn.primitive.name, eqn.invars
        return Affine.of(atom) if atom in self._following else None

    def _stride(self, var: Any) -> int | None:
        after = affine(self._following[var], self._define)
        return after.stride(var) if after else None

    def __getitem__(self, atom: Any) -> Counter | None:
        if not (form := affine(atom, self._define)) or len(form.factors) != 1:
            return None
        ((var, n),) = form.factors.items()
        start, stride = self._values[var], self._stride(var)
        if stride is None or not is_static(start):
            return None
        return Counter(form.constant + n * start.item(), n * stride)

    def final(self, ctx: Context, var: Any, steps: Size) -> Value | None:
        """A carried value after `steps`, if that needs no loop."""
        start, after = self._values[var], self._following[var]
        if (stride := self._stride(var)) is not None:
            if is_static(start):
                return _wrapped(start.item() + steps * stride, dtype_of(start))
            return lax.add(start, ctx.array(_wrapped(steps * stride, start.dtype)))
        # The length of a list that is written at a counter.
        kept, index = eqn.invars if (eqn := self.graph.producer(after, "max")) else (None, None)
        if kept is var and is_static(start) and (counter := self[index]) and at_most(1, steps):
            return _wrapped(max_dim(start.item(), counter.span(steps)[1]), dtype_of(start))
        return None


def _wrapped(number: Size, dtype: np.dtype) -> np.ndarray:
    return static_ints((number + 2**63) % 2**64 - 2**63 if isinstance(number, int) else number, dtype)


def _streams(
    jaxpr: Any, following: dict[Any, Any], values: dict[Any, Value], counters: _Counters, steps: Size
) -> tuple[list[_Stream], list[_Stream]]:
    """The reads of arrays that never change, and the writes to arrays that nothing reads."""
    uses = counters.graph.uses
    reads, writes = [], []
    for eqn in jaxpr.eqns:
        if eqn.primitive.name not in ("dynamic_slice", "dynamic_update_slice"):
            continue
        is_read, array, result = eqn.primitive.name == "dynamic_slice", eqn.invars[0], eqn.outvars[0]
        row, shape = (result if is_read else eqn.invars[1]).aval.shape, array.aval.shape
        if not shape or row != (1, *shape[1:]) or isinstance(array, Literal) or array not in values:
            continue
        counter = counters[eqn.invars[1 if is_read else 2]]
        if counter is None or abs(counter.stride) != 1:
            continue
        low, high = counter.span(steps)
        if at_most(0, low) and at_most(high + 1, shape[0]):
            if is_read and array not in following:
                reads.append(_Stream(eqn, low, counter.stride < 0))
            elif not is_read and following.get(array) is result and uses(array) == uses(result) == 1:
                writes.append(_Stream(eqn, low, counter.stride < 0))
    return reads, writes
