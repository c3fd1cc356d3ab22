"""Compiles ahead of time for all sizes within bounds, which JAX's symbols and their constraints give."""

import bisect
import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tf2xla_py.errors import DynamicShapeError, InvalidArgumentError, require
from tf2xla_py.registry import Value
from tf2xla_py.runtime.host import HostContext
from tf2xla_py.runtime.program import Inputs, Options, Results
from tf2xla_py.runtime.region import Region, SizedByData
from tf2xla_py.runtime.runner import Runner
from tf2xla_py.runtime.visits import run_on_shapes
from tf2xla_py.translator.control.counting import at_most
from tf2xla_py.translator.state import State

Point = Mapping[str, int]
"""A value for each symbol."""
Visit = Callable[[Region, Inputs], Results]
"""Gives the shapes of a region's results."""

_SYMBOL = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")
_FUNCTIONS = {"floordiv": operator.floordiv, "mod": operator.mod}
_LARGEST, _MAX_POINTS = (1 << 31) - 1, 1 << 14
_RUN = 16
"""So many sizes in a row are tried at each end, for the guards on small sizes and on remainders."""


def symbols_of(args: Sequence[Any]) -> dict[str, Any]:
    sizes = [size for x in args for size in x.shape if jax.export.is_symbolic_dim(size)]
    names = {name: size.scope for size in sizes for name in _SYMBOL.findall(str(size))}
    return {name: jax.export.symbolic_shape(name, scope=scope)[0] for name, scope in names.items()}


def warm(runner: Runner, args: list[Any], state: State, options: Options) -> None:
    require(runner.source.mesh is None, "On a mesh each shape has a program of its own, so give sizes")
    spans = {name: _span(symbol) for name, symbol in symbols_of(args).items()}
    points = _points(spans)
    # First the regions learn which of their sizes vary, and which go together.
    halves = [{**points[0], name: span[(len(span) - 1) // 2]} for name, span in spans.items()]
    for visit, chosen in (_survey, [points[0], *halves]), (_declare, points):
        errors = []
        for point in chosen:
            try:
                _visit_regions(runner, [_at(point, x) for x in args], state, options, visit)
            except InvalidArgumentError as error:  # A call on these sizes would be refused too.
                errors.append(error)
    if len(errors) == len(points):
        raise errors[0]


def _span(symbol: Any) -> range:
    hint = f"as in jax.export.symbolic_shape(..., constraints=['{symbol} <= 128'])"
    require(at_most(symbol, _LARGEST), f"The size {symbol} needs an upper bound, {hint}")
    low = bisect.bisect(range(_LARGEST), False, key=lambda n: not at_most(n + 1, symbol))
    return range(low, bisect.bisect(range(_LARGEST), False, key=lambda n: at_most(symbol, n)) + 1)


def _points(spans: Mapping[str, range]) -> list[Point]:
    """The largest come first, as their programs may do for smaller ones."""
    ladders = [
        sorted({span[0], span[-1], *(1 << k for k in range(31) if 1 << k in span)}) for span in spans.values()
    ]
    require(math.prod(map(len, ladders)) <= _MAX_POINTS, f"The sizes {[*spans]} have too many combinations")
    points = set(itertools.product(*ladders))
    for (axis, span), end in itertools.product(enumerate(spans.values()), (0, -1)):
        corner = [ladder[end] for ladder in ladders]
        points.update((*corner[:axis], n, *corner[axis + 1 :]) for n in (*span[:_RUN], *span[-_RUN:]))
    return [dict(zip(spans, x)) for x in sorted(points, key=lambda x: (math.prod(x), x), reverse=True)]


def _at(point: Point, x: Any) -> Any:
    if not isinstance(x, jax.ShapeDtypeStruct):
        return x
    shape = _SYMBOL.sub(lambda name: str(point[name[0]]), str(x.shape)).replace("^", "**")
    return jax.ShapeDtypeStruct(eval(shape, dict(_FUNCTIONS)), x.dtype)


def _visit_regions(runner: Runner, args: list[Any], state: State, options: Options, visit: Visit) -> None:
    if runner.plan.steps == [runner.whole]:
        try:
            visit(runner.whole, Inputs.of(args, state, options))
        except SizedByData as found:
            raise DynamicShapeError(f"Data decides a size, so compile needs arrays. {found.error}") from None
        return
    visited: set[Region] = set()
    try:
        run_on_shapes(runner, args, state, options, functools.partial(_Visitor, visit, visited))
    except DynamicShapeError:
        if not visited.issuperset(step for step in runner.plan.walk() if isinstance(step, Region)):
            raise


class _Visitor(HostContext):
    visits_regions = True

    def __init__(self, visit: Visit, visited: set[Region], *args: Any) -> None:
        super().__init__(*args)
        self._visit, self._visited = visit, visited

    def run_region(self, region: Region, args: list[Value]) -> list[Value]:
        shapes = self._visit(region, Inputs.of(args, region.state_for(args, self.state), self.options))
        self._visited.add(region)
        results, updates = jax.tree.map(
            lambda x: jnp.zeros(x.shape, x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x, shapes
        )
        self.state.update(updates)
        return results


def _survey(region: Region, inputs: Inputs) -> Results:
    with region.naming_nodes():
        program = region.programs.trace(inputs)
    region.varying.note(program, inputs)
    return program.result_shapes()


def _declare(region: Region, inputs: Inputs) -> Results:
    if not (program := region.programs.get(inputs)) and (call := region.varying.find(inputs, True)):
        return call.symbolic.result_shapes(call.sizes)
    program = program or region.add(inputs, patient=True)
    if not program.is_tiny:
        program.compile(inputs.leaves)
    return program.result_shapes()
