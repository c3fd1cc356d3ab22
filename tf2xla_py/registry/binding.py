"""Matches a node's attributes and input types to its kernel."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import UnsupportedOpError, require
from tf2xla_py.registry.inputs import Parameter
from tf2xla_py.registry.kernel import Kernel
from tf2xla_py.registry.schema import Schema, group

# Attributes about scheduling and devices, which change no result in any op.
HINTS = frozenset(
    {"use_cudnn_on_gpu", "use_locking", "grad_a", "grad_b", "grad_x", "grad_y", "parallel_iterations"}
)
_SPELLED = (int, float, complex, tuple, np.number)

AttrsKey = tuple[tuple[str, Any, str | bool], ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Binding:
    kernel: Kernel
    attrs: Mapping[str, Any]
    """All of the op's attributes."""
    keywords: Mapping[str, Any]
    """Those that the kernel takes."""
    parameters: Sequence[Parameter]
    """For each of the node's inputs, the parameter that it goes to."""
    output_types: Sequence[np.dtype]

    def __call__(self, context: object, inputs: Sequence[Any]) -> list[Any]:
        """Runs the kernel on a node's flat inputs, and flattens what it returns."""
        if self.kernel.takes_lists:
            inputs = group(self.kernel.schema.inputs, self.attrs, inputs)
        return flatten(self.kernel.function(*[context] * self.kernel.takes_context, *inputs, **self.keywords))


def flatten(result: Any) -> list[Any]:
    """What a kernel returns, as one output for each port."""
    if not isinstance(result, (tuple, list)):
        return [] if result is None else [result]
    return [x for output in result for x in (output if isinstance(output, (tuple, list)) else [output])]


def bind(kernel: Kernel, attrs: Mapping[str, Any], input_types: tuple[np.dtype, ...]) -> Binding:
    key = attrs_key({name: value for name, value in attrs.items() if name[:1] != "_" or name in kernel.attrs})
    try:
        hash(key)
    except TypeError:
        return _bind.__wrapped__(kernel, key, input_types)
    return _bind(kernel, key, input_types)


def attrs_key(attrs: Mapping[str, Any]) -> AttrsKey:
    """Tells apart the values that Python takes for equal, such as 1 and 1.0, or 0.0 and -0.0."""
    return tuple([(name, x, isinstance(x, _SPELLED) and repr(x)) for name, x in attrs.items()])


@functools.lru_cache(4096)
def _bind(kernel: Kernel, key: AttrsKey, input_types: tuple[np.dtype, ...]) -> Binding:
    schema = kernel.schema
    given = {name: value for name, value, _ in key}
    infer_types(schema, given, input_types)
    attrs = schema.complete(given)
    parameters = []
    for index, (arg, actual) in enumerate(zip(schema.inputs, group(schema.inputs, attrs, input_types))):
        for wanted, got in zip(arg.types(attrs), actual if isinstance(actual, list) else [actual]):
            source = f" ({arg.type_attr})" if arg.type_attr else ""
            message = f"{arg.name} must be {dtypes.name(wanted)}{source}, got {dtypes.name(got)}"
            require(wanted == got or wanted == dtypes.UNKNOWN, message)
            parameters.append(kernel.inputs[index])
    output_types = [dtype for arg in schema.outputs for dtype in arg.types(attrs)]
    return Binding(kernel, attrs, _keywords(kernel, given | attrs), parameters, output_types)


def infer_types(schema: Schema, attrs: dict[str, Any], input_types: Sequence[np.dtype]) -> None:
    """Fills in the lengths and types that were not known when the node was made."""
    args = schema.inputs
    for arg in args:
        if arg.count_attr and arg.count_attr not in schema.defaults:
            attrs.setdefault(arg.count_attr, len(input_types) - len(args) + 1)
    position = 0
    for arg in args:
        is_type_list = arg.is_list and not arg.count_attr
        declared = attrs.get(arg.type_attr or "", schema.defaults.get(arg.type_attr or ""))
        if is_type_list:
            count = len(input_types) - len(args) + 1 if declared is None else len(declared)
        else:
            count = attrs.get(arg.count_attr, 0) if arg.count_attr else 1
        actual = tuple(input_types[position : position + count])
        if arg.type_attr and is_type_list and (declared is None or dtypes.UNKNOWN in declared):
            attrs[arg.type_attr] = actual
        elif arg.type_attr and actual and (declared is None or declared == dtypes.UNKNOWN):
            attrs[arg.type_attr] = actual[0]
        position += count


def _keywords(kernel: Kernel, attrs: Mapping[str, Any]) -> dict[str, Any]:
    schema = kernel.schema
    implied = {name for arg in schema.inputs + schema.outputs for name in (arg.type_attr, arg.count_attr)}
    keywords = {}
    for name, value in attrs.items():
        if name in kernel.attrs:
            keywords[name] = value
        elif name in implied or name in HINTS or name in kernel.ignores:
            continue
        elif name not in schema.attrs and not schema.is_open:
            if not (kernel.is_custom and isinstance(value, np.dtype)):
                raise UnsupportedOpError(f"attribute {name!r} is not one that this version knows")
        elif kernel.takes_any_attr:
            keywords[name] = value
        elif name in schema.defaults and value != schema.defaults[name]:
            raise UnsupportedOpError(f"{name}={value!r} is not implemented")
    return keywords
