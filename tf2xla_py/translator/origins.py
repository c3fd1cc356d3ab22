"""Where each traced value came from, so that one that turns out to be needed at compile time can be had."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.passes.order import postorder
from tf2xla_py.registry.binding import Binding
from tf2xla_py.translator.values import concrete, fits, is_static

_MAX_RANK = 8
_JOINS = ("Pack", "ConcatV2")


@dataclasses.dataclass(eq=False)
class Step:
    """A run of a pure kernel, or of a loop or a conditional that comes with a function to fold it."""

    binding: Binding | Callable[[Sequence[np.ndarray]], list[np.ndarray]]
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    op: str | None = None


@dataclasses.dataclass(eq=False)
class Argument:
    """An argument of the program: a feed or a variable."""

    tracer: Any
    name: str
    value: Any
    """What the caller gave, which may be a tracer or only a shape."""
    is_size: bool = False
    """Whether the host has worked it out as a size, which a loop may then take for a constant."""
    is_needed: bool = False


class Origins:
    def __init__(self) -> None:
        # By id, as tracers are not hashable. Each origin holds on to its tracers, so that no id is reused.
        self._origins: dict[int, Step | Argument] = {}
        self._known: dict[int, np.ndarray] = {}
        self.is_specialized = False
        """Whether the value of an argument has been needed."""

    def add_argument(self, argument: Argument) -> None:
        self._origins[id(argument.tracer)] = argument

    def add_step(self, step: Step) -> None:
        for output in step.outputs:
            if not is_static(output) and id(output) not in map(id, step.inputs):
                self._origins.setdefault(id(output), step)

    def of(self, value: Any) -> Step | Argument | None:
        return self._origins.get(id(value))

    def peek(self, value: Any) -> Any:
        """`value` in NumPy if it has been worked out already, else as it is."""
        return self._known.get(id(value), value)

    def pieces(self, vector: Any) -> list[Any]:
        """The scalars and vectors that `vector` was joined from, in order."""
        step = self._origins.get(id(vector))
        if not (isinstance(step, Step) and step.op in _JOINS and isinstance(step.binding, Binding)):
            return [vector]
        parts = step.inputs if step.op == "Pack" else step.inputs[:-1]
        return [piece for x in parts for piece in self.pieces(x)]

    def compute(
        self, wanted: Any, what: str, fold: Callable[[Binding, Sequence[np.ndarray]], Any], from_feeds: bool
    ) -> np.ndarray:
        """Works out `wanted` from constants and, if `from_feeds`, from arguments that describe a shape."""

        def origin_of(value: Any) -> Step | Argument:
            origin = self._origins.get(id(value))
            if origin is None:
                raise DynamicShapeError(f"{what} must be known at compile time, but is computed at run time")
            if isinstance(origin, Argument):
                depends = f"{what} must be known at compile time, but depends on the"
                if not ((from_feeds or origin.is_size) and _describes_shape(value, wanted)):
                    raise DynamicShapeError(f"{depends} data in {origin.name}")
                if concrete(origin.value) is None:
                    raise DynamicShapeError(
                        f"{depends} value of {origin.name}; give that as a concrete array"
                    )
            return origin

        def needs(origin: Step | Argument) -> list[Step | Argument]:
            inputs = origin.inputs if isinstance(origin, Step) else ()
            return [
                origin_of(x)
                for x in inputs
                if not is_static(x) and (id(x) not in self._known or not from_feeds)
            ]

        for origin in postorder([origin_of(wanted)], needs):
            if isinstance(origin, Argument):
                origin.is_needed = self.is_specialized = True
                self._known[id(origin.tracer)] = np.asarray(concrete(origin.value))
            elif any(id(x) not in self._known for x in origin.outputs if not is_static(x)):
                how, inputs = origin.binding, list(map(self.peek, origin.inputs))
                results = fold(how, inputs) if isinstance(how, Binding) else how(inputs)
                if results is None:
                    raise DynamicShapeError(f"{what} cannot be worked out from symbolic dimensions")
                self._known.update(zip(map(id, origin.outputs), results))
        return self._known[id(wanted)]


def _describes_shape(argument: Any, wanted: Any) -> bool:
    """Specializing on an image, say, because a size is counted from it, would compile on every call."""
    is_like_shape = argument.dtype.kind in "iub" and argument.ndim <= 1 and fits(argument.shape, _MAX_RANK)
    return (
        argument is wanted
        or is_like_shape
        or (fits(wanted.shape, 1 << 30) and fits(argument.shape, max(wanted.size, 1)))
    )
