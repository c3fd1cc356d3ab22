"""Decodes the serialized messages that the `Xla*` ops, and a quantized one, carry as attributes."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory
from jax import lax

from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError, require

# Each message's fields by number, as in XLA and TensorFlow. All hold integers; a star marks a list.
_FIELDS = {
    "ConvolutionDimensionNumbers": {
        3: "kernel_input_feature_dimension",
        4: "kernel_output_feature_dimension",
        6: "*kernel_spatial_dimensions",
        7: "input_batch_dimension",
        8: "input_feature_dimension",
        9: "output_batch_dimension",
        10: "output_feature_dimension",
        11: "*input_spatial_dimensions",
        12: "*output_spatial_dimensions",
    },
    "UniformQuantizedConvolutionDimensionNumbersAttr": {
        1: "input_batch_dimension",
        2: "input_feature_dimension",
        3: "*input_spatial_dimensions",
        4: "kernel_input_feature_dimension",
        5: "kernel_output_feature_dimension",
        6: "*kernel_spatial_dimensions",
        7: "output_batch_dimension",
        8: "output_feature_dimension",
        9: "*output_spatial_dimensions",
    },
    "DotDimensionNumbers": {
        1: "*lhs_contracting_dimensions",
        2: "*rhs_contracting_dimensions",
        3: "*lhs_batch_dimensions",
        4: "*rhs_batch_dimensions",
    },
    "GatherDimensionNumbers": {
        1: "*offset_dims",
        2: "*collapsed_slice_dims",
        3: "*start_index_map",
        4: "index_vector_dim",
        5: "*operand_batching_dims",
        6: "*start_indices_batching_dims",
    },
    "ScatterDimensionNumbers": {
        1: "*update_window_dims",
        2: "*inserted_window_dims",
        3: "*scatter_dims_to_operand_dims",
        4: "index_vector_dim",
        5: "*input_batching_dims",
        6: "*scatter_indices_batching_dims",
    },
    "PrecisionConfig": {1: "*operand_precision", 2: "algorithm"},
}
_PRECISIONS = (lax.Precision.DEFAULT, lax.Precision.HIGH, lax.Precision.HIGHEST)


def conv_dimensions(
    serialized: str, rank: int, kind: str = "ConvolutionDimensionNumbers"
) -> lax.ConvDimensionNumbers:
    m = _parse(kind, serialized)
    numbers = lax.ConvDimensionNumbers(
        (m.input_batch_dimension, m.input_feature_dimension, *m.input_spatial_dimensions),
        (m.kernel_output_feature_dimension, m.kernel_input_feature_dimension, *m.kernel_spatial_dimensions),
        (m.output_batch_dimension, m.output_feature_dimension, *m.output_spatial_dimensions),
    )
    require(
        all(sorted(axes) == list(range(rank)) for axes in numbers),
        f"dimension_numbers must name each of {rank} axes once, got {numbers}",
    )
    return numbers


def dot_dimensions(serialized: str) -> lax.DotDimensionNumbers:
    m = _parse("DotDimensionNumbers", serialized)
    return (
        (tuple(m.lhs_contracting_dimensions), tuple(m.rhs_contracting_dimensions)),
        (tuple(m.lhs_batch_dimensions), tuple(m.rhs_batch_dimensions)),
    )


def gather_dimensions(serialized: str) -> tuple[lax.GatherDimensionNumbers, int]:
    """JAX's form of the numbers, and the `index_vector_dim`, which JAX takes to be the last axis."""
    m = _parse("GatherDimensionNumbers", serialized)
    fields = (tuple(getattr(m, name)) for name in lax.GatherDimensionNumbers._fields)
    return lax.GatherDimensionNumbers(*fields), m.index_vector_dim


def scatter_dimensions(serialized: str) -> tuple[lax.ScatterDimensionNumbers, int]:
    """JAX's form of the numbers, and the `index_vector_dim`, which JAX takes to be the last axis."""
    m = _parse("ScatterDimensionNumbers", serialized)
    numbers = lax.ScatterDimensionNumbers(
        tuple(m.update_window_dims),
        tuple(m.inserted_window_dims),
        tuple(m.scatter_dims_to_operand_dims),
        tuple(m.input_batching_dims),
        tuple(m.scatter_indices_batching_dims),
    )
    return numbers, m.index_vector_dim


def precision(serialized: str) -> tuple[lax.Precision, lax.Precision]:
    """The precision of each operand: the highest, unless the message names another."""
    m = _parse("PrecisionConfig", serialized)
    levels = list(m.operand_precision) or [2, 2]
    require(
        len(levels) == 2 and all(level in range(3) for level in levels),
        f"precision_config must hold two precisions from 0 to 2, got {levels}",
    )
    if m.algorithm:
        raise UnsupportedOpError(f"algorithm {m.algorithm} of precision_config is not implemented")
    return _PRECISIONS[levels[0]], _PRECISIONS[levels[1]]


def _parse(kind: str, serialized: str) -> Any:
    data = serialized.encode("utf-8", "surrogateescape")
    try:
        return message_factory.GetMessageClass(_pool().FindMessageTypeByName(kind)).FromString(data)
    except message.DecodeError:
        raise InvalidArgumentError(f"{data!r} is not a serialized {kind}") from None


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="xla_data.proto", syntax="proto3")
    for kind, fields in _FIELDS.items():
        add = file.message_type.add(name=kind).field.add
        for number, name in fields.items():
            label = Field.LABEL_REPEATED if name.startswith("*") else Field.LABEL_OPTIONAL
            add(name=name.lstrip("*"), number=number, type=Field.TYPE_INT64, label=label)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
