"""While."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from tf2xla_py.errors import DynamicShapeError, InvalidArgumentError, require
from tf2xla_py.graph import Function, FunctionRef, Tensor
from tf2xla_py.jaxprs.unstable import ClosedJaxpr
from tf2xla_py.registry import Value, register_op
from tf2xla_py.translator import Context, Variable, is_static
from tf2xla_py.translator.context import read
from tf2xla_py.translator.control import counting, frames
from tf2xla_py.translator.control.branches import to_bool
from tf2xla_py.translator.control.counting import Trips
from tf2xla_py.translator.control.forms import (
    Form,
    Growable,
    UnsizedError,
    form_of,
    hole,
    holes,
    is_array,
    open_form,
    same,
    take_each,
)
from tf2xla_py.translator.control.frames import Frame
from tf2xla_py.translator.control.induction import Size
from tf2xla_py.translator.control.scan import repeat
from tf2xla_py.translator.gradients import has_gradient
from tf2xla_py.translator.state import OK, RNG, STATUS, Key, State
from tf2xla_py.translator.values import SMALL, fits

_MAX_TRACES = 8
_MAX_PEELED = 1 << 23
"""Bytes. Beside steps that write more, a dispatch is nothing."""
_MAX_UNROLLED = 5000
"""Nodes, over all loops. Past that a loop in Python is quicker than a compile."""


@register_op(
    "While",
    "StatelessWhile",
    "XlaWhile",
    ignores=["output_shapes"],
    limit="Reverse-mode gradients need a bound on the number of steps that is known at compile time.",
)
def while_(
    ctx: Context, input: list[Value], *, cond: FunctionRef, body: FunctionRef, _peel: int = 0
) -> list[Value]:
    """With `_peel`, it stops after so many steps, and the host takes any others."""
    loop = Loop.of(ctx, input, cond, body)
    if _peel:
        return loop.in_xla(ctx, input, _peel)
    # Shapes that change from step to step may yet be known at each one, if the loop is unrolled.
    first, second = (loop.unrolled, loop.in_xla) if ctx.follows_feeds else (loop.in_xla, loop.unrolled)
    state = dict(ctx.state)
    try:
        outputs = first(ctx, input)
    except DynamicShapeError as error:
        ctx.state = state
        try:
            outputs = second(ctx, input)
        except DynamicShapeError:
            raise error from None
    frames.allow_folding(ctx, input, outputs, loop.in_python)
    return outputs


@dataclasses.dataclass(frozen=True)
class Loop:
    cond: Function
    body: Function

    @classmethod
    def of(cls, ctx: Context, values: Sequence[Value], cond: FunctionRef, body: FunctionRef) -> "Loop":
        loop = cls(ctx.resolve(cond, values), ctx.resolve(body, values))
        require(len(loop.cond.results) == 1, f"cond must have one result, but has {len(loop.cond.results)}")
        count = len(loop.body.results)
        require(
            count == len(values), f"body must return its {len(values)} loop variables, but returns {count}"
        )
        return loop

    @functools.cached_property
    def invariants(self) -> set[int]:
        return counting.invariants(self.body)

    def read_references(self, ctx: Context, values: Sequence[Value]) -> list[Value]:
        if Variable not in map(type, values):
            return list(values)
        return [
            frames.read_reference(ctx, x) if isinstance(x, Variable) and i not in self.invariants else x
            for i, x in enumerate(values)
        ]

    def goes_on(self, ctx: Context, values: Sequence[Value]) -> Value:
        return to_bool(ctx, ctx.call(self.cond, values)[0])

    def step(self, ctx: Context, values: Sequence[Value]) -> list[Value]:
        return self.read_references(ctx, ctx.call(self.body, values))

    def in_python(
        self, ctx: Context, values: Sequence[Value], before_step: Callable[[Value], None] = lambda _: None
    ) -> list[Value]:
        values, before = self.read_references(ctx, values), dict(ctx.state)
        while ctx.known(goes_on := self.goes_on(ctx, values), "the loop's condition"):
            before_step(goes_on)
            values = self.settled(ctx, before, ctx.call(self.body, values))
        return list(values)

    def settled(self, ctx: Context, before: State, results: Sequence[Value]) -> list[Value]:
        """The loop variables after a step in Python, of a loop that started with the state `before`."""
        values = self.read_references(ctx, results)
        if len(ctx.state) > len(before):
            frames.drop_temporaries(ctx, before, values)
        return values

    def unrolled(self, ctx: Context, values: Sequence[Value]) -> list[Value]:
        def before_step(goes_on: Value) -> None:
            ctx.follows_feeds |= not is_static(goes_on)
            ctx.unrolled += 1 + len(self.body.nodes)
            if ctx.unrolled > _MAX_UNROLLED:
                raise DynamicShapeError("the loop is too long to unroll")

        outer = ctx.follows_feeds
        try:
            return self.in_python(ctx, values, before_step)
        finally:
            ctx.follows_feeds = outer

    def in_xla(self, ctx: Context, values: Sequence[Value], peel: int = 0) -> list[Value]:
        values = self.read_references(ctx, values)
        first: dict[Tensor, Value] = dict(zip(self.cond.params, values))
        for node in self.cond.nodes.values():
            ctx.step(node, first)
        starts = to_bool(ctx, read(first, self.cond.results)[0])
        if is_static(starts) and not starts:
            return values
        trips = counting.count(ctx, self.cond, self.body, first, from_feeds=bool(peel))
        if peel:
            return self._repeat(ctx, values, starts, Trips(trips.counters, peel, is_peeled=True))
        try:
            return self._repeat(ctx, values, starts, trips)
        except UnsizedError as error:
            # A list's size is a shape, which is worth a program for each value of a feed.
            fed = counting.count(ctx, self.cond, self.body, first, from_feeds=True)
            if fed == trips:
                raise
            try:
                return self._repeat(ctx, values, starts, fed)
            except UnsizedError:
                raise DynamicShapeError(*error.args) from None

    def _repeat(self, ctx: Context, values: list[Value], starts: Value, trips: Trips) -> list[Value]:
        if trips.steps == 0:
            return values
        values = [x if has_gradient(x) else ctx.origins.peek(x) for x in values]
        entry = frames.enter(ctx, values)
        carry = _Carry(ctx, self, entry, trips)
        try:
            step = carry.settle()
        except InvalidArgumentError as error:
            if is_static(starts):
                raise
            frames.fail_if(ctx, starts, error)
            return values
        room = sum(x.size * x.dtype.itemsize for x in step.in_avals) if trips.is_peeled else 0
        if not counting.at_most(room, _MAX_PEELED):
            raise DynamicShapeError("the lists are too large to make room in for steps that may not come")
        arrays = take_each(map(entry.get, carry.forms), carry.forms.values())
        starts = starts if trips.is_exact else _unless_failed(ctx, starts)
        _, *arrays = repeat(ctx, step, [starts, *arrays], trips)
        return frames.leave(ctx, frames.fill_frame(carry.final_forms(), arrays))


class _Carry:
    """Works out what passes from step to step.

    The first guess is that only the loop's own arrays change. If the body turns out to write a variable, or
    to give a list its shape, it is traced again. The answer is remembered, so that an inner loop need not
    guess each time that an outer one is traced.
    """

    def __init__(self, ctx: Context, loop: Loop, entry: Frame, trips: Trips) -> None:
        self._ctx, self._loop, self._entry, self._trips = ctx, loop, entry, trips
        self._key = loop, trips.steps, trips.is_exact, tuple(entry), _signature(list(entry.values()))
        moving = [k for k in entry if k in (STATUS, RNG) or (isinstance(k, int) and k not in loop.invariants)]
        guess = {key: open_form(entry[key]) for key in moving if is_array(entry[key])}
        self._changed: Frame
        self._growth: dict[int | Key, Size]
        """How much longer a list gets with each step, once it has room for that."""
        self._changed, self._growth = ctx.carries.get(self._key, (guess, {}))

    @property
    def forms(self) -> Frame:
        return self._entry | self._changed

    def final_forms(self) -> Frame:
        forms = self.forms
        return forms | {key: forms[key].with_bound(forms[key].bound + n) for key, n in self._growth.items()}

    def settle(self) -> ClosedJaxpr:
        """One step, from whether to take it and the holes of `forms`, to the same for the next."""
        for _ in range(_MAX_TRACES):
            wider: Frame = {}
            step = jax.make_jaxpr(functools.partial(self._step, wider))(
                hole(np.array(True)), *holes(list(self.forms.values()))
            )
            if not wider:
                self._ctx.carries[self._key] = self._changed, self._growth
                return step
            self._widen(wider)
        raise DynamicShapeError("a loop variable's shape changes from step to step")

    def _step(self, wider: Frame, goes_on: jax.Array, *arrays: jax.Array) -> list[jax.Array]:
        """Puts into `wider` the forms that turn out too narrow."""
        ctx, forms, trips = self._ctx, self.forms, self._trips
        before = frames.fill_frame(forms, arrays)
        for position, counter in trips.counters.items() if trips.steps is not None else ():
            ctx.counters[id(before[position])] = before[position], counter.span(trips.steps)

        def advance(values: list[Value]) -> list[Value]:
            nonlocal goes_on
            values = self._loop.step(ctx, values)
            if not trips.is_exact:
                goes_on = ctx.array(_unless_failed(ctx, self._loop.goes_on(ctx, values)))
            return values

        after = frames.run(ctx, advance, before)
        if after[STATUS] is not before[STATUS]:  # The first failure is the one to report.
            after[STATUS] = lax.select(before[STATUS] == OK, after[STATUS], before[STATUS])
        for key, form in frames.join_frames(forms, after).items():
            old: Form = forms.get(key)
            if key in self._growth and counting.at_most(form.bound, old.bound + self._growth[key]):
                form = form.with_bound(old.bound)
            if not same(form, old) and not same(form := form_of(form), old):
                wider[key] = form
        return [] if wider else [goes_on, *frames.take_frame(ctx, after, forms)]

    def _widen(self, wider: Frame) -> None:
        forms, steps = self.forms, self._trips.steps
        growth = {
            key: form.bound - forms[key].bound
            for key, form in wider.items()
            if isinstance(form, Growable) and form.is_longer(forms.get(key))
        }
        # Only when all else has settled does one step's growth bound that of the others.
        if len(growth) < len(wider):
            self._changed, self._growth = self._changed | wider, {}
            return
        if steps is None:
            raise UnsizedError("a list grows with each step, and the number of steps depends on data")
        roomy = {k: forms[k].with_bound(forms[k].bound + (steps - 1) * n, spare=n) for k, n in growth.items()}
        self._changed, self._growth = self._changed | roomy, growth


def _unless_failed(ctx: Context, goes_on: Value) -> Value:
    """After a failed check the values are garbage, on which the condition might hold forever."""
    return goes_on if ctx.state[STATUS] is OK else goes_on & (ctx.state[STATUS] == OK)


def _signature(values: list[Value]) -> Hashable:
    def sign(x: Any) -> Hashable:
        return x.shape, x.dtype, repr(x.tolist()) if is_static(x) and fits(x.shape, SMALL) else None

    leaves, tree = jax.tree.flatten(values)
    return tree, tuple(map(sign, leaves))
