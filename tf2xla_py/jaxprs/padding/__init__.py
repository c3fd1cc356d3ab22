"""The padding pass: from a jaxpr with symbolic sizes, to a static one that takes the sizes at run time.

    with Guards() as guards:
        closed = jax.make_jaxpr(f)(jax.ShapeDtypeStruct((Size("n", 5, guards), 3), np.float32))
    bounds = Bounds({"n": (0, 8)}, guards)  # Each symbol's least and greatest value.
    static = pad(closed, bounds)            # Takes (n, x): an int32 scalar, and float32[8, 3].

Each operand and result has the shape `bounds.shape(aval.shape)`. Its elements come first along each axis, and
`evaluate(size, {"n": 6})` says how many there are. The rest is padding, which may hold anything and reaches
nothing, gradients included. The result is right for all values that pass the guards.

XLA's DynamicPadder does the same to HLO.
"""

from tf2xla_py.jaxprs.padding import contractions, control, elementwise, indexing, layout, reductions
from tf2xla_py.jaxprs.padding.arrays import Padded, Sizes, fit
from tf2xla_py.jaxprs.padding.bounds import Bounds, Dim, evaluate
from tf2xla_py.jaxprs.padding.interpreter import NoRuleError, call, pad

__all__ = ["Bounds", "Dim", "NoRuleError", "Padded", "Sizes", "call", "evaluate", "fit", "pad"]
