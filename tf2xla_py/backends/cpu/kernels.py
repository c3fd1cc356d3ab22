"""Hands convolutions, matmuls, pooling and concatenation to generated kernels, where those are the faster."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tf2xla_py import jaxprs
from tf2xla_py.backends import hoist, loops
from tf2xla_py.backends.cpu import convolution, copies, epilogues, matmul, pooling, reductions
from tf2xla_py.backends.cpu.codegen import call, chain, targets
from tf2xla_py.jaxprs import dataflow, primitives
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, JaxprEqn

MIN_TERMS = {"conv_general_dilated": 1 << 13, "dot_general": 1 << 16, "reduce_window": 1 << 15}
MIN_TERMS["concatenate"] = 1 << 14
"""Less work is left to XLA, which spares a small graph the loading of LLVM."""
_STEPS = 16
"""How often a loop's body counts."""


def generate(closed: ClosedJaxpr, weights: hoist.Weights | None = None) -> ClosedJaxpr:
    """Given the weights, it leaves work on those alone for constant folding, and starts the compile."""
    if not call.is_available():
        return closed

    def in_loops(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
        edit = functools.partial(jaxprs.substitute, replacement=functools.partial(_replacement, times=_STEPS))
        return (
            jaxprs.map_bodies(eqn, edit) if eqn.primitive.name in loops.LOOPS else eqn for eqn in jaxpr.eqns
        )

    closed = pooling.fold_pads(copies.flatten_concatenations(closed), _replacement)
    closed = jaxprs.rewrite(closed, in_loops)
    folded = weights.derived(closed) if weights else ()
    closed = jaxprs.substitute(
        closed, lambda eqn: None if eqn.outvars and eqn.outvars[0] in folded else _replacement(eqn)
    )
    closed = reductions.fuse(dataflow.eliminate_dead_code(epilogues.fuse(closed)))
    if weights and any(eqn.primitive is call.kernel_p for eqn in closed.jaxpr.eqns):
        chain.task()  # With that, LLVM has all the code, and can work while the weights are packed.
        targets.compile_ahead(closed)
    return closed


def _replacement(eqn: JaxprEqn, times: int = 1) -> Callable[..., Array] | None:
    name = "reduce_window" if eqn.primitive.name in pooling.WINDOWS else eqn.primitive.name
    avals: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    if name not in MIN_TERMS or not all(map(_is_float, avals)):
        return None
    result = avals[-1]
    if name == "concatenate":
        return copies.concatenation(eqn) if result.size >= MIN_TERMS[name] else None
    terms = np.prod(eqn.params.get("window_dimensions") or primitives.contraction_size(eqn))
    if terms < 2 or times * terms * result.size < MIN_TERMS[name]:
        return None
    if name == "reduce_window":
        return pooling.as_kernel(eqn)
    if name == "conv_general_dilated" and not 3 <= result.ndim <= 5:
        return None
    product = functools.partial(matmul.multiply if name == "dot_general" else convolution.convolve, eqn)
    wide = np.float64 if any(x.dtype == np.float64 for x in avals) else np.float32
    return lambda x, w: product(x.astype(wide), w.astype(wide)).astype(result.dtype)


def _is_float(aval: Any) -> bool:
    return jaxprs.is_plain(aval) and jnp.issubdtype(aval.dtype, jnp.floating) and aval.dtype.itemsize > 1
