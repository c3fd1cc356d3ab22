"""Which equations treat each row of a batch apart from the others. The batch is the first axis."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tf2xla_py import jaxprs
from tf2xla_py.jaxprs import primitives
from tf2xla_py.jaxprs.unstable import JaxprEqn, Literal, Primitive, Var


def _spares_window(*, window_dimensions: Any, window_strides: Any, padding: Any, **_: Any) -> bool:
    return window_dimensions[0] == window_strides[0] == 1 and not any(padding[0])


def _spares_gather(*, dimension_numbers: Any, **_: Any) -> bool:
    numbers = dimension_numbers
    indexed = (*numbers.start_index_map, *numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    return numbers.offset_dims[:1] == (0,) and 0 not in indexed


# Whether the parameters leave the first axis alone, given that it keeps its size.
_ON_ALL_OPERANDS: dict[str, Callable[..., bool]] = {
    **dict.fromkeys([*primitives.ELEMENTWISE, "slice"], lambda **_: True),
    **dict.fromkeys(["reduce_max", "reduce_min", "reduce_sum"], lambda axes, **_: 0 not in axes),
    "concatenate": lambda dimension: dimension != 0,
    "pad": lambda padding_config: not any(padding_config[0]),
    "reduce_window": _spares_window,
    "reduce_window_max": _spares_window,
    "reduce_window_sum": _spares_window,
    "split": lambda axis, **_: axis != 0,
    "squeeze": lambda dimensions: 0 not in dimensions,
    "transpose": lambda permutation: permutation[0] == 0,
}
_ON_FIRST_OPERAND: dict[str, Callable[..., bool]] = {
    "broadcast_in_dim": lambda broadcast_dimensions, **_: broadcast_dimensions[:1] == (0,),
    "conv_general_dilated": lambda dimension_numbers, **_: (
        dimension_numbers.lhs_spec[0] == dimension_numbers.out_spec[0] == 0
    ),
    "dot_general": lambda dimension_numbers, **_: (
        0 not in dimension_numbers[0][0] and not dimension_numbers[1][0]
    ),
    "gather": _spares_gather,
    "reshape": lambda dimensions, **_: dimensions is None,
}
_SIZES = ("shape", "new_sizes", "limit_indices", "slice_sizes")


def row_operands(eqn: JaxprEqn, batch: int) -> list[int] | None:
    """The places of the operands whose row i, alone, makes row i of the results. None if rows mix."""

    def has_batch(atom: Any) -> bool:
        return getattr(atom.aval, "shape", ())[:1] == (batch,)

    if any(isinstance(atom, Literal) and has_batch(atom) for atom in eqn.invars):
        return None
    name, places = eqn.primitive.name, [place for place, atom in enumerate(eqn.invars) if has_batch(atom)]
    if not (eqn.outvars and all(map(has_batch, eqn.outvars))):
        return None
    if name in _ON_ALL_OPERANDS:
        return places if places and _ON_ALL_OPERANDS[name](**eqn.params) else None
    if name in _ON_FIRST_OPERAND and places[:1] == [0] and _ON_FIRST_OPERAND[name](**eqn.params):
        return [0]
    return [] if name == "broadcast_in_dim" else None


def followers(
    eqns: Sequence[JaxprEqn], batch: int, sources: Iterable[Var] = (), starts: Primitive | None = None
) -> tuple[list[JaxprEqn], set[Var]]:
    """The equations that follow row by row from `sources` or from each `starts`, and what mixes rows."""
    layers, rows, mixed = [], set(sources), set[Var]()
    for eqn in eqns:
        places = {place for place, x in enumerate(eqn.invars) if not isinstance(x, Literal) and x in rows}
        if not mixed.isdisjoint(jaxprs.variables(eqn.invars)):
            mixed.update(eqn.outvars)
        elif places or eqn.primitive is starts:
            by_row = row_operands(eqn, batch)
            if by_row is not None and places.issubset(by_row):
                layers.append(eqn)
                rows.update(eqn.outvars)
            elif places:
                mixed.update(eqn.outvars)
    return layers, mixed


def feeders(before: Sequence[JaxprEqn], layers: Sequence[JaxprEqn], batch: int) -> list[JaxprEqn]:
    """What makes the layers' inputs, such as a broadcast of weights, as far as that goes by row too."""
    wanted = {eqn.invars[place] for eqn in layers for place in row_operands(eqn, batch) or ()}
    found = []
    for eqn in reversed(before):
        if not wanted.isdisjoint(eqn.outvars) and (places := row_operands(eqn, batch)) is not None:
            found.append(eqn)
            wanted.update(eqn.invars[place] for place in places)
    return found[::-1]


class Resized:
    """Equations that go row by row, for `size` rows in place of `batch`."""

    def __init__(self, eqns: Sequence[JaxprEqn], batch: int, size: int) -> None:
        self.eqns: list[JaxprEqn] = []
        self.parts: dict[Any, Var] = {}
        """What stands for each variable that has the rows."""
        self.sliced: list[Any] = []
        """Those of them that come from outside."""
        self.shared: dict[Any, None] = {}
        """The other variables from outside."""
        for eqn in eqns:
            places = row_operands(eqn, batch) or ()
            rows = [eqn.invars[i] for i in places]
            others = [x for i, x in enumerate(eqn.invars) if i not in places]
            self.shared |= dict.fromkeys(jaxprs.variables(others))
            self.sliced += dict.fromkeys(var for var in rows if var not in self.parts)
            self.parts |= {var: _part(var, size) for var in [*rows, *eqn.outvars] if var not in self.parts}
            invars = [self.parts[x] if place in places else x for place, x in enumerate(eqn.invars)]
            sizes = {key: (size, *value[1:]) for key, value in eqn.params.items() if key in _SIZES}
            outvars = [self.parts[var] for var in eqn.outvars]
            self.eqns.append(eqn.replace(invars=invars, outvars=outvars, params=eqn.params | sizes))


def _part(var: Any, size: int) -> Var:
    return Var(var.aval.update(shape=(size, *var.aval.shape[1:])))
