"""Copies as kernels, which take an epilogue and all threads. XLA concatenates on one thread."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jax import Array

from tf2xla_py import jaxprs
from tf2xla_py.backends.cpu.codegen import threads
from tf2xla_py.backends.cpu.codegen.call import Kernel, kernel_p
from tf2xla_py.backends.cpu.codegen.expressions import Step
from tf2xla_py.backends.cpu.codegen.nest import Axis, Nest
from tf2xla_py.backends.cpu.codegen.sweeps import Reducer
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn

MIN_COLUMNS = 16
_MAX_PIECES = threads.MAX_OPERANDS - 4
"""That leaves room for a batch norm's operands."""


def kernel(pieces: Sequence[Any], shape: Sequence[int], axis: int) -> Kernel:
    """Its sums are its first operands side by side. As any kernel has two, a single piece is given twice."""
    rows, columns = math.prod(shape[:axis]), math.prod(shape[axis:])
    widths = [x.size // rows for x in pieces]
    nests = [
        Nest((Axis(rows, x=width, y=columns),), start=Axis(y=start), source=place, columns=(start, width))
        for place, (width, start) in enumerate(zip(widths, itertools.accumulate(widths, initial=0)))
    ]
    return Kernel.of(nests, pieces[0], Reducer((Step("copy", (1,)),), "0"), shape, is_dense=False)


def concatenation(eqn: JaxprEqn) -> Callable[..., Array] | None:
    atoms: list[Any] = [*eqn.invars, *eqn.outvars]
    *pieces, y = (atom.aval for atom in atoms)
    axis = eqn.params["dimension"]
    is_wide = all(math.prod(x.shape[axis:]) >= MIN_COLUMNS for x in pieces)
    if not (is_wide and y.dtype == np.float32 and 2 <= len(pieces) <= _MAX_PIECES):
        return None
    return lambda *xs: kernel_p.bind(*xs, kernel=kernel(pieces, y.shape, axis))


def flatten_concatenations(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Takes the pieces of a piece. In a DenseNet, that leaves each with one reader, to be fused with."""

    def edit(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
        pieces: dict[tuple[int, int], list[Any]] = {}
        for eqn in jaxpr.eqns:
            if eqn.primitive.name == "concatenate":
                axis = eqn.params["dimension"]
                flat = [piece for x in eqn.invars for piece in pieces.get((id(x), axis), [x])]
                eqn = eqn.replace(invars=flat) if len(flat) <= _MAX_PIECES else eqn
                pieces[id(eqn.outvars[0]), axis] = eqn.invars
            yield eqn

    return jaxprs.rewrite(closed, edit)
