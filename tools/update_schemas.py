"""Rewrites tf2xla_py/registry/schemas.json from the installed TensorFlow's op registry."""

import inspect
import json
import pathlib

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla  # noqa: F401  (registers the Xla* ops)
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import op_def_registry

from tf2xla_py import dtypes

TARGET = pathlib.Path(__file__).parents[1] / "tf2xla_py" / "registry" / "schemas.json"
# Grappler writes these into graphs, but the registry's listing hides names that start with "_".
INTERNAL = [
    "_FusedConv2D",
    "_FusedConv3D",
    "_FusedMatMul",
    "_FusedDepthwiseConv2dNative",
    "_FusedBatchNormEx",
    "_SwitchN",
    "_UnaryOpsComposition",
]


def type_name(number):
    return dtypes.name(dtypes.from_enum(number))


def plain(kind, value):
    if kind.startswith("list("):
        field = {"string": "s", "int": "i", "float": "f", "bool": "b"}.get(kind[5:-1], kind[5:-1])
        return [scalar(field, item) for item in getattr(value.list, field)]
    field = value.WhichOneof("value")
    return scalar(field, getattr(value, field))


def scalar(field, value):
    match field:
        case "s":
            return value.decode()
        case "type":
            return type_name(value)
        case "shape":
            return None if value.unknown_rank else [dim.size for dim in value.dim]
        case "func":
            return value.name
        case "tensor":
            return tf.make_ndarray(value).tolist() if value.dtype not in (0, tf.string) else None
    return value


def describe_arg(arg):
    fields = {
        "name": arg.name,
        "dtype": arg.type and type_name(arg.type),
        "type_attr": arg.type_attr or arg.type_list_attr,
        "count_attr": arg.number_attr,
        "is_list": bool(arg.number_attr or arg.type_list_attr),
        "is_ref": arg.is_ref,
    }
    return {key: value for key, value in fields.items() if value}


def describe_attr(attr):
    fields = {"name": attr.name, "kind": attr.type}
    if attr.HasField("default_value"):
        fields["default"] = plain(attr.type, attr.default_value)
    if attr.HasField("allowed_values"):
        kind = attr.type if attr.type.startswith("list(") else f"list({attr.type})"
        fields["allowed"] = list(dict.fromkeys(plain(kind, attr.allowed_values)))
    if attr.has_minimum:
        fields["minimum"] = attr.minimum
    return fields


def keywords(op):
    """What tf.raw_ops calls an input or an attribute, where that is not the op's own name for it."""
    if not hasattr(tf.raw_ops, op.name):
        return {}
    parameters = list(inspect.signature(getattr(tf.raw_ops, op.name)).parameters)[:-1]
    inferred = {name for arg in op.input_arg for name in (arg.type_attr, arg.type_list_attr, arg.number_attr)}
    attrs = sorted((a for a in op.attr if a.name not in inferred), key=lambda a: a.HasField("default_value"))
    names = [arg.name for arg in [*op.input_arg, *attrs]]
    renamed = [new for new in parameters if new not in names], [old for old in names if old not in parameters]
    return dict(zip(*renamed, strict=True))


def describe(op):
    optional = {"keywords": keywords(op), "removed_in": op.deprecation.version}
    return {
        "inputs": [describe_arg(arg) for arg in op.input_arg],
        "outputs": [describe_arg(arg) for arg in op.output_arg],
        "attrs": [describe_attr(attr) for attr in op.attr],
        "stateful": op.is_stateful,
    } | {key: value for key, value in optional.items() if value}


def main():
    listing = op_def_pb2.OpList.FromString(
        pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    )
    ops = {op.name: op for op in listing.op if not op.name.startswith("_")}
    ops |= {name: op_def_registry.get(name) for name in INTERNAL}
    lines = [f'"{name}":{json.dumps(describe(ops[name]), separators=(",", ":"))}' for name in sorted(ops)]
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
