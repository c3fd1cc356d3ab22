"""Reads a call in the style of `tf.raw_ops` as a node's inputs and attributes."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.buffers import snapshot
from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError, require, suggestion
from tf2xla_py.registry.kernel import KERNELS, schema_of
from tf2xla_py.registry.schema import Arg, Attr, Schema, tensorflow_ops

_PYTHON_TYPES = {
    "b": ["bool"],
    "i": ["int32", "int64"],
    "u": ["uint64"],
    "f": ["float32"],
    "c": ["complex128"],
}


@dataclasses.dataclass
class Arguments:
    inputs: list[Any]
    attrs: dict[str, Any]
    output_types: list[list[np.dtype]]
    """For each of the schema's outputs."""
    schema: Schema

    def package(self, outputs: Sequence[Any]) -> Any:
        """Shapes a node's flat outputs as `tf.raw_ops` does: one, a list, a named tuple of these, or None."""
        rest = iter(outputs)
        grouped = [
            [next(rest) for _ in types] if arg.is_list else next(rest)
            for arg, types in zip(self.schema.outputs, self.output_types)
        ]
        if len(grouped) > 1:
            return _outputs_type(tuple(arg.name for arg in self.schema.outputs))(*grouped)
        return grouped[0] if grouped else None


@functools.cache
def _outputs_type(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Outputs", names, rename=True)


def read_arguments(
    op: str, args: Sequence[Any], kwargs: Mapping[str, Any], dtype_of: Callable[[Any], np.dtype | None]
) -> Arguments:
    """Checks the call against the op's schema. What has no `dtype_of` becomes an array of the wanted type."""
    if (schema := schema_of(op)) is None:
        raise UnsupportedOpError(
            f"There is no op named {op!r}{suggestion(op, [*KERNELS, *tensorflow_ops()])}"
        )
    try:
        return _read(schema, args, kwargs, dtype_of)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{op}: {error}") from None


def _read(
    schema: Schema, args: Sequence[Any], kwargs: Mapping[str, Any], dtype_of: Callable[[Any], np.dtype | None]
) -> Arguments:
    names = [arg.name for arg in schema.inputs]
    require(len(args) <= len(names), f"takes {len(names)} inputs ({', '.join(names)}), got {len(args)}")
    given = dict(zip(names, args))
    attrs = {}
    for keyword, value in kwargs.items():
        name = schema.keywords.get(keyword, keyword)
        require(name not in given, f"input {name!r} is given twice")
        if name in names:
            given[name] = value
        elif name not in schema.attrs and schema.is_open:
            attrs[name] = Attr(name, "any").parse(value)
        elif name not in schema.attrs:
            raise InvalidArgumentError(
                f"has no attribute {name!r}{suggestion(name, [*names, *schema.attrs])}"
            )
        elif value is not None:
            parsed = schema.attrs[name].parse(value)
            attrs[name] = snapshot(parsed) if isinstance(parsed, np.ndarray) else parsed

    operands: list[tuple[Arg, Any]] = []
    for arg in schema.inputs:
        require(arg.name in given, f"input {arg.name!r} is missing")
        items = given[arg.name] if arg.is_list else [given[arg.name]]
        require(isinstance(items, list | tuple), f"input {arg.name!r} must be a list of tensors")
        operands += [(arg, item) for item in items]
        if arg.count_attr:
            count = attrs.setdefault(arg.count_attr, len(items))
            require(count == len(items), f"{arg.name} must hold {count} tensors, got {len(items)}")

    # Typed inputs come first, so that they decide the type of the Python numbers beside them.
    inputs = [value for _, value in operands]
    for index in sorted(range(len(inputs)), key=lambda i: dtype_of(inputs[i]) is None):
        arg, value = operands[index]
        inputs[index] = _settle_type(schema, arg, value, dtype_of, attrs)
    for arg in schema.inputs:
        if arg.type_attr and arg.is_list and not arg.count_attr:
            attrs[arg.type_attr] = tuple(
                dtype_of(x) for (owner, _), x in zip(operands, inputs) if owner is arg
            )
        elif arg.type_attr and given[arg.name] is not None:
            attrs.setdefault(arg.type_attr, dtypes.UNKNOWN)
    complete = schema.complete(attrs)
    return Arguments(inputs, attrs, [arg.types(complete) for arg in schema.outputs], schema)


def _settle_type(
    schema: Schema, arg: Arg, value: Any, dtype_of: Callable[[Any], np.dtype | None], attrs: dict[str, Any]
) -> Any:
    type_attr = arg.type_attr if arg.count_attr or not arg.is_list else None
    wanted = attrs.get(type_attr) if type_attr else dtypes.as_dtype(arg.dtype) if arg.dtype else None
    if dtype_of(value) is None or (arg.dtype and isinstance(value, np.ndarray | np.generic)):
        if wanted is None:
            wanted = natural_dtype(value, schema.attrs[type_attr].allowed if type_attr else ())
        value = dtypes.convert(value, wanted, arg.name)
    got = dtype_of(value)
    if got is not None and got != dtypes.UNKNOWN:
        if wanted is not None and wanted != got:
            raise InvalidArgumentError(f"{arg.name} must be {dtypes.name(wanted)}, got {dtypes.name(got)}")
        if type_attr:
            attrs[type_attr] = got
    return value


def natural_dtype(value: Any, allowed: Sequence[str] = ()) -> np.dtype:
    """The type that TensorFlow gives to Python numbers, among those `allowed`."""
    array = np.asarray(value)
    usual = _PYTHON_TYPES.get(array.dtype.kind, ["string"])
    if array.dtype.kind == "i" and np.any(array != array.astype(np.int32)):
        usual = usual[1:]
    choices = [name for name in [*usual, "float32", "int32"] if not allowed or name in allowed]
    return dtypes.as_dtype((choices or allowed)[0])
