"""Finds the sizes that vary between the calls of a region, and traces it with symbols for them."""

import collections
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax

from tf2xla_py.errors import DynamicShapeError, InvalidArgumentError, LimitError
from tf2xla_py.jaxprs.numpy_code import Code
from tf2xla_py.jaxprs.sizes import Guards, Size
from tf2xla_py.runtime.cache import Cache
from tf2xla_py.runtime.classes import Call, Numbers, SizeClasses
from tf2xla_py.runtime.padded import PREFIX, Sizes, SymbolicProgram
from tf2xla_py.runtime.program import Inputs, Program
from tf2xla_py.translator.values import SMALL, concrete, is_traced, static_ints

FEW = 3
"""So many of a model's shapes get exact programs first. A part of a plan expects more, and waits for one."""
MAX_TRACES = 16

Match = Callable[..., Any]
"""From numbers to the symbols' values, or to False if a guard fails."""


class _Family:
    """The calls that differ only in their numbers."""

    def __init__(self, integers: Sequence[int]) -> None:
        self.integers = integers
        """The leaves whose entries are among the numbers."""
        self.history: collections.deque[Numbers] = collections.deque(maxlen=32)
        self.programs: dict[SymbolicProgram, Match] = {}
        self.refusals: collections.deque[Match] = collections.deque(maxlen=MAX_TRACES)
        self.classes = SizeClasses()
        self.lock = threading.RLock()

    def matches(self, numbers: Numbers) -> dict[SymbolicProgram, Sizes]:
        return {program: sizes for program, match in self.programs.items() if (sizes := match(*numbers))}


class VaryingSizes:
    """Those of one region."""

    def __init__(self, trace: Callable[[Inputs], Program], whole: bool) -> None:
        self._trace, self._patience = trace, FEW if whole else 1
        self._needed: Cache[set[int]] = Cache(64)
        """By the inputs' ranks and types, the leaves whose values some program is specialized to."""
        self._families: Cache[_Family] = Cache(16)

    def note(self, program: Program, inputs: Inputs) -> None:
        """Takes note of inputs that have got an exact program."""
        self._needed.put(_kinds(inputs), set()).update(program.needed)
        if found := self._family(inputs):
            family, numbers = found
            with family.lock:
                family.history.append(numbers)

    def find(self, inputs: Inputs, is_declared: bool = False) -> Call | None:
        """None if these inputs need an exact program. For sizes that the user has declared, raises why."""
        if not (found := self._family(inputs)) or not (
            is_declared or len(found[0].history) >= self._patience
        ):
            return None
        family, numbers = found
        guards, matches = Guards(), {}
        try:
            with family.lock:
                matches = family.matches(numbers)
                if not matches and (is_declared or not any(match(*numbers) for match in family.refusals)):
                    matches = self._add_trace(family, numbers, inputs, guards)
                pure = not is_declared and any(map(is_traced, inputs.leaves))
                call = family.classes.choose(matches, numbers, pure, is_declared) if matches else None
            if call and call.size_class and not pure:  # Other threads go on with their classes meanwhile.
                call.size_class.compile(inputs.leaves)
            return call
        except Exception as error:  # Not all kernels take symbols. A real refusal will come again.
            if is_declared and isinstance(error, InvalidArgumentError | LimitError):
                raise
            if is_declared:
                cause = " ".join([str(error), *getattr(error, "__notes__", ())[:1]])
                raise DynamicShapeError(f"Each shape needs a program of its own: {cause}") from error
            with family.lock:
                refused = [family.programs.pop(x) for x in matches if x in family.programs]
                family.refusals += refused or [_match(guards, ["True"], len(numbers))]
            return None

    def _family(self, inputs: Inputs) -> tuple[_Family, Numbers] | None:
        if (needed := self._needed.get(kinds := _kinds(inputs))) is None:
            return None
        numbers, key, integers = [n for x in inputs.leaves for n in x.shape], [kinds], []
        for index in sorted(needed):
            if (x := concrete(inputs.leaves[index])) is None:
                return None
            if is_size := x.dtype.kind == "i" and x.size <= SMALL:
                numbers += x.ravel().tolist()
                integers.append(index)
            key += index, x.shape, is_size or x.tobytes()
        family = self._families.get(tuple(key)) or self._families.put(tuple(key), _Family(integers))
        return family, tuple(numbers)

    def _add_trace(
        self, family: _Family, numbers: Numbers, inputs: Inputs, guards: Guards
    ) -> dict[SymbolicProgram, Sizes]:
        sizes, symbols = _with_symbols(numbers, family.history, guards)
        if not symbols:
            return {}
        if len(family.programs) >= MAX_TRACES:
            raise DynamicShapeError(f"the sizes have failed the guards of {MAX_TRACES} traces")
        rest, leaves = iter(sizes), list(inputs.leaves)
        for index, x in enumerate(inputs.leaves):
            if Size in map(type, shape := [next(rest) for _ in x.shape]):
                leaves[index] = jax.ShapeDtypeStruct(shape, x.dtype)
        for index in family.integers:
            x = leaves[index]
            leaves[index] = static_ints([next(rest) for _ in range(x.size)], x.dtype).reshape(x.shape)
        with guards:
            program = self._trace(inputs._replace(leaves=leaves))
        needed = self._needed.put(_kinds(inputs), set())
        if not needed >= program.needed:  # These inputs belong to another family.
            needed.update(program.needed)
            return {}
        symbolic = SymbolicProgram(program, symbols, guards)
        family.programs[symbolic] = _match(guards, symbols, len(numbers))
        family.history.append(numbers)
        return family.matches(numbers)


def _kinds(inputs: Inputs) -> Hashable:
    return inputs.tree, inputs.options, *[(len(x.shape), x.dtype) for x in inputs.leaves]


def _with_symbols(
    numbers: Numbers, history: Sequence[Numbers], guards: Guards
) -> tuple[list[Any], list[str]]:
    """A symbol for each number that has changed. Those that have changed in step share one."""
    symbols: dict[Numbers, Size] = {}
    sizes: list[Any] = list(numbers)
    for index, (number, *earlier) in enumerate(zip(numbers, *history)):
        name, changes = f"{PREFIX}{index}", tuple(n - number for n in earlier)
        if number > 1 and any(changes):  # With 1 for its example, a symbol would be broadcast.
            symbol = symbols.setdefault(changes, Size(name, number, guards))
            sizes[index] = symbol + (number - symbol.example)
            guards[f"{sizes[index]} >= 1"] = None
        guards[f"{name} == {sizes[index]}"] = None
    return sizes, list(map(str, symbols.values()))


def _match(guards: Guards, symbols: Sequence[str], count: int) -> Match:
    code = Code()
    code.lines.append(f"return {' and '.join(guards)} and ({', '.join(symbols)},)")
    return code.function([f"{PREFIX}{index}" for index in range(count)])
