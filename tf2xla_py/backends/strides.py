"""Moves a 1×1 convolution's stride to the layers before it, which then skip the pixels that it skips."""

import functools
from collections.abc import Iterator
from typing import Any

from jax import lax

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import primitives
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, Literal, Var

Strides = tuple[int, ...]
"""One for each axis of a value."""


def propagate_strides(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Takes a jaxpr without calls or dead code. It saves a tenth of ResNet50's work."""
    if not any(_reads_every(eqn, {}) for eqn in closed.jaxpr.eqns):
        return closed
    graph, thinned = jaxprs.DefUse(closed.jaxpr), dict[Any, Strides]()
    for eqn in reversed(closed.jaxpr.eqns):
        if _can_skip(eqn) and not graph.results[var := eqn.outvars[0]]:
            wanted = {
                _reads_every(r, thinned) if var not in _filters(r) else None for r in graph.readers[var]
            }
            if len(wanted) == 1 and (strides := wanted.pop()):
                thinned[var] = strides
    small = {var: Var(var.aval.update(shape=_thin(var.aval.shape, by))) for var, by in thinned.items()}

    def edit(eqn: JaxprEqn) -> Iterator[JaxprEqn | jaxprs.Inline]:
        operands: list[Any] = [x if isinstance(x, Literal) else small.get(x, x) for x in eqn.invars]
        result, params = eqn.outvars[0] if eqn.outvars else None, eqn.params
        if eqn.primitive is lax.conv_general_dilated_p:
            strides, space = _strides(eqn, thinned), params["dimension_numbers"].lhs_spec[2:]
            params = params | {"window_strides": (1,) * len(space) if operands != eqn.invars else strides}
        elif result in thinned and eqn.primitive is lax.broadcast_in_dim_p:
            params = params | {"shape": small[result].aval.shape}  # type: ignore[attr-defined]
        elif result in thinned:
            for place, x in enumerate(operands):
                if (shape := _thin(x.aval.shape, thinned[result])) != x.aval.shape and x is eqn.invars[place]:
                    operands[place] = Var(x.aval.update(shape=shape))
                    yield jaxprs.inline(_slicer(thinned[result]), [x], [operands[place]], eqn)
        yield eqn.replace(
            invars=operands, outvars=[small.get(var, var) for var in eqn.outvars], params=params
        )

    return jaxprs.rebuild(closed, (step for eqn in closed.jaxpr.eqns for step in edit(eqn)))


def _can_skip(eqn: JaxprEqn) -> bool:
    """Whether it can make some pixels of its result alone."""
    atoms: list[Any] = [*eqn.invars, *eqn.outvars]
    if not all(jaxprs.is_plain(atom.aval) and not atom.aval.sharding.mesh.axis_names for atom in atoms):
        return False
    if eqn.primitive is lax.conv_general_dilated_p:
        return _is_channels_last(eqn)
    if eqn.primitive is lax.broadcast_in_dim_p:  # Of what is the same in every pixel.
        sizes = zip(eqn.params["broadcast_dimensions"], atoms[0].aval.shape)
        return all(size == 1 or axis in (0, atoms[-1].aval.ndim - 1) for axis, size in sizes)
    return eqn.primitive.name in primitives.ELEMENTWISE


def _reads_every(eqn: JaxprEqn, thinned: dict[Any, Strides]) -> Strides | None:
    """The steps at which it reads its images, if it skips any pixels."""
    if eqn.primitive is not lax.conv_general_dilated_p:
        return thinned.get(eqn.outvars[0]) if eqn.primitive.name in primitives.ELEMENTWISE else None
    w: Any = eqn.invars[1]
    is_pointwise = all(w.aval.shape[axis] == 1 for axis in eqn.params["dimension_numbers"].rhs_spec[2:])
    is_plain = _is_channels_last(eqn) and set(eqn.params["padding"]) == {(0, 0)}
    return (1, *by, 1) if is_pointwise and is_plain and max(by := _strides(eqn, thinned)) > 1 else None


def _strides(convolution: JaxprEqn, thinned: dict[Any, Strides]) -> Strides:
    own = convolution.params["window_strides"]
    further = thinned.get(convolution.outvars[0])
    return tuple(a * b for a, b in zip(own, further[1:])) if further else own


def _is_channels_last(convolution: JaxprEqn) -> bool:
    images, _, results = convolution.params["dimension_numbers"]
    usual = (0, len(images) - 1, *range(1, len(images) - 1))
    return images == results == usual and set(convolution.params["lhs_dilation"]) == {1}


def _filters(eqn: JaxprEqn) -> list[Any]:
    return jaxprs.variables(eqn.invars[1:]) if eqn.primitive is lax.conv_general_dilated_p else []


def _thin(shape: tuple[int, ...], strides: Strides) -> tuple[int, ...]:
    return tuple(-(-size // stride) for size, stride in zip(shape, strides))


@functools.cache
def _slicer(strides: Strides) -> Any:
    return lambda x: lax.slice(x, (0,) * x.ndim, x.shape, strides)
