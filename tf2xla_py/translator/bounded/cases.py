"""Splits the values that some symbols can take into cases, for each of which one trace is right.

A trace holds only where its guards do, but data may give a size any value up to its bound. So the values
that no trace covers yet are traced in turn.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.jaxprs.padding import Bounds, Dim, evaluate
from tf2xla_py.jaxprs.padding.bounds import MAX_POINTS, WIDE, Span, symbols_in, without_not
from tf2xla_py.jaxprs.sizes import Piecewise, Size

T = TypeVar("T")
Points = dict[str, np.ndarray]

_MAX_CASES = 48
_SAMPLES = 1 << 13
_FAR = 1 << 40
"""Stands for all larger values, whose sums could overflow."""


class Case(NamedTuple, Generic[T]):
    bounds: Bounds
    guards: list[str]
    trace: T

    @property
    def condition(self) -> str:
        return " & ".join(f"({without_not(guard)})" for guard in self.guards) or "True"


def split(bounds: Bounds, reach: int, trace: Callable[[Callable[[Dim], int | Size]], T]) -> list[Case[T]]:
    """`trace` gets a function that turns an expression into a size.

    If there are too many values, a sample is tried. A symbol with no bound has it from within `reach`.
    """
    points = _points(bounds, reach)
    traced: list[tuple[np.ndarray, list[str], T]] = []
    is_left = np.ones(len(next(iter(points.values()), [0])), bool)
    while is_left.any():
        if len(traced) == _MAX_CASES:
            raise DynamicShapeError(f"its sizes, which depend on data, fall into over {_MAX_CASES} cases")
        example = {name: x[is_left.argmax()] for name, x in points.items()}
        with Piecewise() as scope:
            result = trace(functools.partial(_size, example, scope))
        guards = list(scope)
        covered = functools.reduce(np.logical_and, [evaluate(x, points) for x in guards], is_left | True)
        traced = [*(old for old in traced if (old[0] & ~covered).any()), (covered, guards, result)]
        is_left &= ~covered
    return [_case(bounds, reach, points, *found) for found in traced]


def are_complete(bounds: Bounds, cases: Sequence[Case[T]]) -> bool:
    """Whether some case is sure to apply. If each guard has one symbol, a few values stand for all others."""
    if bounds.can_try_all(bounds.symbols):
        return True
    guards = [guard for case in cases for guard in case.guards]
    if not all(len(names) == 1 and bounds.can_try_all(names) for names in map(symbols_in, guards)):
        return False
    axes = {}
    for name in frozenset[str]().union(*map(symbols_in, guards)):
        line = bounds.points(frozenset([name]))
        answers = [evaluate(guard, line) for guard in guards if name in symbols_in(guard)]
        axes[name] = line[name][np.unique(answers, axis=1, return_index=True)[1]]
    if math.prod(map(len, axes.values())) > MAX_POINTS:
        return False
    points = dict(zip(axes, np.meshgrid(*axes.values())))
    return bool(np.all(functools.reduce(np.logical_or, [evaluate(case.condition, points) for case in cases])))


def _size(example: Mapping[str, np.int64], scope: Piecewise, dim: Dim) -> int | Size:
    return Size(dim, int(evaluate(dim, example)), scope) if isinstance(dim, str) else dim


def _case(
    bounds: Bounds, reach: int, points: Points, covered: np.ndarray, guards: list[str], trace: T
) -> Case[T]:
    spans = dict(bounds.symbols)
    for name, (low, high) in bounds.symbols.items():
        if high - low >= WIDE:  # Its guards may give it a bound.
            steps, values = [x for x in (-reach, 0, reach) if low < x < high], points[name][covered]
            low = max(x for x in (low, *steps) if x <= values.min())
            high = min(x for x in (*steps, high) if x >= values.max())
            spans[name], guards = (low, high), [*guards, f"{name} >= {low}", f"{name} <= {high}"]
    needed: list[str] = []
    for guard in guards:  # Kernels and JAX ask one thing in several ways.
        if not Bounds(bounds.symbols, [*bounds.guards, *needed]).always(guard):
            needed.append(guard)
    return Case(Bounds(spans, [*bounds.guards, *guards]), needed, trace)


def _points(bounds: Bounds, reach: int) -> Points:
    """Large and unequal values come first, as their trace is likely to serve the others too."""
    random = np.random.default_rng(0)
    if bounds.can_try_all(bounds.symbols):
        points = bounds.points(frozenset(bounds.symbols))
    else:
        points = _passing(_samples(bounds.symbols, reach, random), bounds.guards)
    if not points:
        return points
    smallest = functools.reduce(np.minimum, points.values())
    order = random.permutation(len(smallest))
    order = order[np.argsort(-smallest[order].clip(-1, 9), kind="stable")]
    return {name: x[order] for name, x in points.items()}


def _samples(spans: Mapping[str, Span], reach: int, random: np.random.Generator) -> Points:
    """Guards mostly compare sizes with each other and with small numbers, so those values are many."""

    def draw(low: int, high: int) -> np.ndarray:
        near = (low, high) if high - low < WIDE else (max(low, -reach), min(high, reach))
        kinds = [random.integers(near[0], max(near) + 1, _SAMPLES), random.integers(-3, 9, _SAMPLES), shared]
        kinds.append(random.choice([low, high, *near], _SAMPLES).clip(-_FAR, _FAR))
        mixed = np.choose(random.integers(len(kinds), size=_SAMPLES), kinds)
        return np.concatenate([*kinds, mixed]).clip(low, high)

    shared = np.arange(_SAMPLES) % (reach + 1)
    return {name: draw(*span) for name, span in spans.items()}


def _passing(points: Points, guards: Iterable[str]) -> Points:
    for guard in filter(symbols_in, guards):
        passes = evaluate(guard, points)
        points = {name: x[passes] for name, x in points.items()}
    return points
