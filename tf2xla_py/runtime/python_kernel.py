"""A call of a kernel that is plain Python, without the work that a node's first run has done already."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2xla_py.graph import Node
from tf2xla_py.jaxprs.numpy_code import Code
from tf2xla_py.registry import Opaque, Value
from tf2xla_py.registry.binding import Binding, flatten
from tf2xla_py.registry.inputs import Mode
from tf2xla_py.registry.schema import group
from tf2xla_py.runtime.numpy_kernel import Specialization
from tf2xla_py.translator.context import CURRENT, strong

_AS_GIVEN = Mode.VALUE, Mode.STATIC, Mode.MAYBE_STATIC


def direct_call(
    node: Node, binding: Binding, inputs: Sequence[Value], constants: Sequence[bool]
) -> Specialization:
    """Does what `Context.run` does, for inputs of these types. Where the kernel wants arrays, for NumPy's."""
    code, kernel, names = Code(), binding.kernel, [f"x{position}" for position in range(len(inputs))]
    args: list[Any] = []
    for name, x, parameter, is_constant in zip(names, inputs, binding.parameters, constants):
        if not (is_constant and type(x) is np.ndarray):
            if parameter.mode is not Mode.VALUE:
                code.lines.append(f"if type({name}) is not np.ndarray: return None")
            elif parameter.kind:
                code.lines.append(f"if not isinstance({name}, {code.spell(parameter.kind)}): return None")
            code.lines.append(f"if {name}.dtype != {code.spell(x.dtype)}: return None")
        is_as_given = parameter.mode in _AS_GIVEN
        args.append(name if is_as_given else f"ctx.convert({name}, {code.define(parameter)}, False)")
    if kernel.takes_lists:
        grouped = group(kernel.schema.inputs, binding.attrs, args)
        args = [f"[{', '.join(x)}]" if isinstance(x, list) else x for x in grouped]
    if kernel.takes_any_attr:
        args.append(f"**{code.define(binding.keywords)}")
    else:
        args += [f"{name}={code.define(value)}" for name, value in binding.keywords.items()]
    call = f"{code.define(kernel.function)}({', '.join(['ctx'] * kernel.takes_context + args)})"
    code.lines += [
        f"ctx = {code.define(CURRENT.get)}()",
        "outer = ctx.node, ctx.inputs",
        f"ctx.node, ctx.inputs = {code.define(node)}, [{', '.join(names)}]",
        f"try: y = {call}",
        "except Exception as error: ctx.locate(error); raise",
        "finally: ctx.node, ctx.inputs = outer",
        f"if y is None or type(y) is np.ndarray or isinstance(y, {code.define(Opaque)}): return [y]",
    ]
    if (count := len(binding.output_types)) > 1:
        are_arrays = " is ".join(f"type(y[{port}])" for port in range(count))
        code.lines.append(f"if len(y) == {count} and {are_arrays} is np.ndarray: return [*y]")
    code.lines.append(f"return {code.define(_outputs)}(y)")
    return code.function(names)


def _outputs(result: Any) -> list[Any]:
    """Never empty, since that would ask for another run."""
    outputs = [x if type(x) is np.ndarray or isinstance(x, Opaque) else strong(x) for x in flatten(result)]
    return outputs or [None]
