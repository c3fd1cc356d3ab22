"""Makes the ops of an update rule: on references and on resources, dense and sparse."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from tf2xla_py.errors import require
from tf2xla_py.kernels.state.variables import read_like, read_variable, updated
from tf2xla_py.registry import register_op
from tf2xla_py.translator import Context, Variable, check

Slot = Annotated[Array, "slot"]
"""The value of a variable. A rule returns the new value of each, in order."""
Rule = Callable[..., Sequence[Array]]
Check = Callable[..., None]
R = TypeVar("R", bound=Rule)


def update_rule(
    name: str, *, sparse: bool = False, references: bool = True, checks: Mapping[str, Check] | None = None
) -> Callable[[R], R]:
    """Registers `Apply<name>` and its kin. The rule's inputs other than slots and `grad` are scalars.

    Args:
        sparse: There are also ops that update only some rows. Their `indices` follow `grad`.
        references: There are ops for TF1's references, as well as for resources.
        checks: For the form "" or "Sparse", what checks the scalars and attributes, given by name.
    """

    def register(rule: R) -> R:
        for form in ("", "Sparse")[: 1 + sparse]:
            ops = [f"{kind}{form}Apply{name}" for kind in ("Resource", "")[: 1 + references]]
            register_op(*ops, heavy=True)(_kernel(rule, bool(form), (checks or {}).get(form)))
        return rule

    return register


def _kernel(rule: Rule, sparse: bool, check_scalars: Check | None) -> Callable[..., Variable | None]:
    parameters = list(inspect.signature(rule).parameters.values())
    slots = [p.name for p in parameters if p.annotation is Slot]
    parameters = [p.replace(annotation=Variable) if p.name in slots else p for p in parameters]
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    if sparse:
        parameters.insert(
            [p.name for p in parameters].index("grad") + 1, inspect.Parameter("indices", positional)
        )

    def kernel(ctx: Context, *inputs: Any, **attrs: Any) -> Variable | None:
        named = dict(zip((p.name for p in parameters), inputs))
        variables = [named.pop(slot) for slot in slots]
        grad, indices = named.pop("grad"), named.pop("indices", None)
        for name, scalar in named.items():
            require(scalar.ndim == 0, f"{name} must be a scalar, got shape {scalar.shape}")
        if check_scalars:
            check_scalars(**named, **attrs)

        def step(values: Sequence[Array]) -> Sequence[Array]:
            return rule(*values, grad=grad, **named, **attrs)

        like = read_variable(ctx, variables[0], dtype=grad.dtype) if sparse else grad
        values = [read_like(ctx, variable, like) for variable in variables]
        for variable, value in zip(
            variables, _on_rows(step, values, grad, indices) if sparse else step(values)
        ):
            ctx.write(variable, value)
        return updated(variables[0])

    kernel.__signature__ = inspect.Signature([inspect.Parameter("ctx", positional), *parameters])  # type: ignore[attr-defined]
    return kernel


def _on_rows(step: Rule, values: list[Array], grad: Array, indices: Array) -> list[Array]:
    """Steps the rows at `indices`. A row that is named twice takes two steps, one after the other."""
    shape = values[0].shape
    require(shape, "var must have at least 1 dimension")
    require(indices.ndim == 1, f"indices must be a vector, got shape {indices.shape}")
    wanted = (*indices.shape, *shape[1:])
    require(grad.shape == wanted, f"grad must have shape {wanted}, got {grad.shape}")
    if not grad.size:
        return values
    require(shape[0], "var has no rows")
    check((indices >= 0) & (indices < shape[0]), f"an index is not in [0, {shape[0]})")
    turns = _repeats(indices)

    def take_turn(turn: Array, values: list[Array]) -> list[Array]:
        rows = step([value[indices] for value in values])
        targets = jnp.where(turns == turn, indices, shape[0])
        return [value.at[targets].set(row, mode="drop") for value, row in zip(values, rows)]

    return lax.fori_loop(jnp.int32(0), turns.max() + 1, take_turn, values)


def _repeats(indices: Array) -> Array:
    """How many equal indices come before each."""
    positions = lax.iota(jnp.int32, len(indices))
    ordered, origins = lax.sort_key_val(indices, positions)
    starts = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1), positions, 0))
    return jnp.zeros_like(positions).at[origins].set(positions - starts)
