"""Edits and prints StableHLO modules."""

import functools
from collections.abc import Sequence

from tf2xla_py.inspection.scopes import Scopes
from tf2xla_py.jaxprs.unstable import ir


def relabel(module: ir.Module, scopes: Scopes) -> None:
    """Leaves each operation with its node's name as its location, in place of a Python traceback."""
    idle: list[ir.Operation] = []
    with module.context:
        unknown = ir.Location.unknown()

        @functools.cache
        def location(scope: str) -> ir.Location:
            found = scopes.find(scope)
            return ir.Location.name(found[0]) if found else unknown

        def visit(op: ir.Operation) -> ir.WalkResult:
            op.location = location(_scope(op.location))
            for region in op.regions:
                for block in region:
                    for argument in block.arguments:
                        argument.set_location(unknown)
            if op.name.startswith("sdy.") and _is_about_no_mesh(op):
                idle.append(op)
            return ir.WalkResult.ADVANCE

        module.operation.walk(visit)
        for op in idle:
            for result, operand in zip(op.results, op.operands):
                result.replace_all_uses_with(operand)
            op.erase()


def _scope(location: ir.Location) -> str:
    while isinstance(location, ir.NameLoc) and location.name_str.endswith(":"):  # The primitive's name.
        location = location.child_loc
    return location.name_str if isinstance(location, ir.NameLoc) else ""


def _is_about_no_mesh(op: ir.Operation) -> bool:
    """JAX pins each random key to an empty mesh, in a dialect that other compilers do not read."""
    return any("empty_mesh" in str(op.attributes[k]) for k in ("sharding", "sym_name") if k in op.attributes)


def name_ends(module: ir.Module, arguments: Sequence[str], results: Sequence[str]) -> None:
    """Names the last arguments of `main`, since JAX puts its own first, and the results."""
    with module.context:
        main = ir.SymbolTable(module.operation)["main"]
        for argument, name in zip(list(main.arguments)[::-1], arguments[::-1]):
            argument.set_location(ir.Location.name(name))
        attrs = [
            {**{entry.name: entry.attr for entry in old}, "jax.result_info": ir.StringAttr.get(name)}
            for old, name in zip(main.result_attrs, results)
        ]
        main.result_attrs = ir.ArrayAttr.get([ir.DictAttr.get(entries) for entries in attrs])


def text(module: ir.Module, elide_above: int | None = None) -> str:
    """With each location on its operation's line. `elide_above` counts the elements of a constant."""
    return module.operation.get_asm(
        enable_debug_info=True, use_local_scope=True, large_elements_limit=elide_above
    )
