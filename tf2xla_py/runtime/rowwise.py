"""Which equations treat each row of a batch apart from the others. The batch is the first axis."""

from collections.abc import Callable
from typing import Any

from jax.extend.core import JaxprEqn

_ELEMENTWISE = """abs add and clamp convert_element_type div eq erf erfc exp expm1 ge gt integer_pow le log
    log1p logistic lt max min mul ne neg not or pow reduce_precision rsqrt select_n sqrt square stop_gradient
    sub tanh"""


def _spares_window(*, window_dimensions: Any, window_strides: Any, padding: Any, **_: Any) -> bool:
    return window_dimensions[0] == window_strides[0] == 1 and not any(padding[0])


def _spares_gather(*, dimension_numbers: Any, **_: Any) -> bool:
    numbers = dimension_numbers
    indexed = (*numbers.start_index_map, *numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    return numbers.offset_dims[:1] == (0,) and 0 not in indexed


# Whether the parameters leave the first axis alone, given that it keeps its size.
_ON_ALL_OPERANDS: dict[str, Callable[..., bool]] = {
    **dict.fromkeys([*_ELEMENTWISE.split(), "slice"], lambda **_: True),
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

    name, places = eqn.primitive.name, [place for place, atom in enumerate(eqn.invars) if has_batch(atom)]
    if not (eqn.outvars and all(map(has_batch, eqn.outvars))):
        return None
    if name in _ON_ALL_OPERANDS:
        return places if places and _ON_ALL_OPERANDS[name](**eqn.params) else None
    if name in _ON_FIRST_OPERAND and places[:1] == [0] and _ON_FIRST_OPERAND[name](**eqn.params):
        return [0]
    return [] if name == "broadcast_in_dim" else None


def with_rows(eqn: JaxprEqn, count: int) -> JaxprEqn:
    """The parameters of such an equation, for a batch of another size."""
    sizes = {key: (count, *value[1:]) for key, value in eqn.params.items() if key in _SIZES}
    return eqn.replace(params=eqn.params | sizes)
