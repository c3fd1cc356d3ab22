"""Lowers a jaxpr for a platform, and explains what JAX cannot do."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tf2xla_py.errors import DynamicShapeError, UnsupportedOpError, require
from tf2xla_py.inspection import PLATFORMS
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.unstable import InconclusiveDimensionOperation, Jaxpr, Primitive, eval_context, mlir


@contextlib.contextmanager
def lowering_for(platforms: Sequence[str]) -> Iterator[None]:
    """The scope to trace and lower in. What JAX cannot do for a platform becomes an error of ours."""
    for platform in platforms:
        require(platform in PLATFORMS, f"platform must be one of {PLATFORMS}, got {platform!r}")
    try:
        with tracing(), eval_context(), symbolic_sizes():
            yield
    except (NotImplementedError, ValueError) as error:
        raise UnsupportedOpError(f"JAX cannot lower the model for {', '.join(platforms)}: {error}") from error


@contextlib.contextmanager
def symbolic_sizes() -> Iterator[None]:
    """Explains a trace that stops because it needs to know more about a symbolic dimension."""
    try:
        yield
    except InconclusiveDimensionOperation as error:
        cause = " ".join([str(error).splitlines()[0], *getattr(error, "__notes__", ())])
        raise DynamicShapeError(
            f"{cause}. Give that dimension a size, or a form that settles this, such as 'n+8' or '32*n'"
        ) from error


def as_traced(jaxpr: Jaxpr, *args: Any) -> list[Any]:
    """Calls a jaxpr without tracing its equations again. The call can be lowered, but not transformed."""
    return _traced_p.bind(*args, jaxpr=jaxpr)


def _lower(ctx: mlir.LoweringRuleContext, *args: Any, jaxpr: Jaxpr) -> Any:
    results, tokens = mlir.jaxpr_subcomp(
        ctx.module_context,
        jaxpr,
        ctx.name_stack,
        ctx.tokens_in,
        [],
        *args,
        dim_var_values=ctx.dim_var_values,
        const_lowering=ctx.const_lowering,
        outer_traceback=None,
    )
    ctx.set_tokens_out(tokens)
    return results


_traced_p = Primitive("traced")
_traced_p.multiple_results = True
_traced_p.def_effectful_abstract_eval(lambda *_, jaxpr: ([x.aval for x in jaxpr.outvars], jaxpr.effects))
mlir.register_lowering(_traced_p, _lower, cacheable=False)
