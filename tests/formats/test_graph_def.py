"""Nodes, attributes, constants and functions."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from tf2xla_py import dtypes, formats
from tf2xla_py.bounds import limits
from tf2xla_py.errors import LimitError, ModelFileError, UnsupportedOpError
from tf2xla_py.graph import FunctionRef, Tensor

TYPES = """float16 bfloat16 float32 float64 complex64 complex128 bool int8 int16 int32 int64 uint8 uint16
    uint32 uint64 float8_e5m2 float8_e4m3fn int4 uint4""".split()  # noqa: SIM905


def convert(text):
    return formats.convert(text_format.Parse(text, tf.compat.v1.GraphDef()))


def constant(tensor):
    graph_def = tf.compat.v1.GraphDef()
    value = graph_def.node.add(name="c", op="Const").attr["value"].tensor
    text_format.Parse(tensor, value) if isinstance(tensor, str) else value.CopyFrom(tensor)
    return formats.convert(graph_def).nodes["c"].attrs["value"]


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("values", [3, [[-2, 0, 3], [1, 1, 6]], []], ids=["scalar", "matrix", "empty"])
def test_constants_of_every_type(name, values):
    dtype = dtypes.as_dtype(name)
    array = (np.array(values) * (1 - 2j if dtype.kind == "c" else 1)).astype(dtype)
    np.testing.assert_array_equal(constant(tf.make_tensor_proto(array)), array, strict=True)


@pytest.mark.parametrize(
    "fields",
    [
        "dtype: DT_FLOAT",
        "dtype: DT_FLOAT float_val: [1.5, -2]",
        "dtype: DT_HALF half_val: [15360, 49152]",
        "dtype: DT_UINT64 uint64_val: 18446744073709551615",
        "dtype: DT_COMPLEX64 scomplex_val: [1, 2, 3, 4]",
        "dtype: DT_STRING",
        r"dtype: DT_STRING string_val: ['a\000', '\377']",
        r"dtype: DT_STRING tensor_content: '\001\000\002\001abcd'",
    ],
)
def test_short_lists_are_filled_as_by_tensorflow(fields):
    proto = text_format.Parse(
        f"{fields} tensor_shape {{ dim {{ size: 4 }} }}", tf.make_tensor_proto(0).__class__()
    )
    expected = tf.io.parse_tensor(proto.SerializeToString(), proto.dtype).numpy()
    np.testing.assert_array_equal(constant(proto), expected, strict=True)


def test_a_repeated_value_takes_no_memory():
    value = constant("dtype: DT_FLOAT float_val: 2 tensor_shape { dim { size: 1000000000000 } }")
    assert (value.shape, value.strides, value[-1]) == ((10**12,), (0,), 2)


def test_padded_constants_share_one_limit(monkeypatch):
    monkeypatch.setattr(limits, "max_bytes", 1000)
    value = "tensor { dtype: DT_INT32 int_val: [1, 2] tensor_shape { dim { size: 200 } } }"
    graph = convert(
        "".join(f"node {{ name: '{n}' op: 'Const' attr {{ key: 'v' value {{ {value} }} }} }}" for n in "ab")
    )
    assert graph.nodes["a"].attrs["v"].sum() == 399
    with pytest.raises(LimitError, match=r"node 'b'.*max_bytes"):
        graph.nodes["b"].attrs["v"]


@pytest.mark.parametrize(
    ("tensor", "error", "message"),
    [
        ("dtype: DT_FLOAT tensor_content: 'abc'", ModelFileError, "needs 4 bytes, not 3"),
        ("dtype: DT_FLOAT tensor_shape { dim { size: -1 } }", ModelFileError, r"shape \[-1\]"),
        (
            "dtype: DT_INT8 tensor_shape { dim { size: 0 } dim { size: 9223372036854775807 } }",
            ModelFileError,
            "shape",
        ),
        ("dtype: DT_COMPLEX64 scomplex_val: 1", ModelFileError, "1 real and imaginary"),
        (r"dtype: DT_STRING tensor_content: '\005a'", ModelFileError, "need 6 bytes, not 2"),
        ("dtype: DT_VARIANT", UnsupportedOpError, "variant"),
    ],
)
def test_a_damaged_attribute_fails_only_when_read(tensor, error, message):
    node = convert(f"""node {{ name: 'c' op: 'Const' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }}
        attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }} }}""").nodes["c"]
    assert node.attrs["dtype"] == np.float32
    with pytest.raises(error, match=f"attribute 'value' of node 'c'.*{message}") as raised:
        node.attrs["value"]
    assert raised.value.node == "c"


def test_attributes_and_edges_are_plain_values():
    node = convert(r"""node { name: 'n' op: 'Mine' input: ['a', 'b:2', '^c'] device: '/job:ps'
        attr { key: 's' value { s: 'caf\303\251\377' } }
        attr { key: 'ints' value { list { i: [1, -2] } } }
        attr { key: 'none' value { list {} } }
        attr { key: 'types' value { list { type: [DT_INT64, DT_FLOAT_REF] } } }
        attr { key: 'dims' value { list { shape: [{ unknown_rank: true }, { dim { size: -1 } }, {}] } } }
        attr { key: 'f' value { func { name: 'g' attr { key: 'b' value { b: false } } } } }
        attr { key: '_XlaSharding' value { s: '' } }
        attr { key: '_class' value { list { s: 'loc:@a' } } }
        attr { key: '_output_shapes' value { list { shape {} } } } }""").nodes["n"]
    assert (node.inputs, node.after) == ((Tensor("a", 0), Tensor("b", 2)), ("c",))
    assert node.attrs == {
        "s": "café\udcff",
        "ints": (1, -2),
        "none": (),
        "types": (np.int64, np.float32),
        "dims": (None, (None,), ()),
        "f": FunctionRef("g", {"b": False}),
        "_XlaSharding": "",
    }
    assert node.attrs["f"].attrs == {"b": False}


@pytest.mark.parametrize(("producer", "shape"), [(0, None), (21, None), (22, ())])
def test_an_old_placeholders_empty_shape_is_unknown(producer, shape):
    node = "node { name: 'x' op: 'Placeholder' attr { key: 'shape' value { shape {} } } }"
    assert convert(f"{node} versions {{ producer: {producer} }}").nodes["x"].attrs["shape"] == shape


def test_duplicate_nodes_are_named():
    with pytest.raises(ModelFileError, match="two nodes are named 'a'") as raised:
        convert("node { name: 'a' op: 'NoOp' } node { name: 'a' op: 'Const' }")
    assert raised.value.node == "a"


LIBRARY = """node { name: 'n' op: 'NoOp' } library {
    function {
        signature { name: 'pair' output_arg { name: 'first' } output_arg { name: 'second' } }
    }
    function {
        signature { name: 'f' input_arg { name: 'x' type: DT_INT32 } input_arg { name: 'call' type: DT_BOOL }
                    output_arg { name: 'out' } }
        node_def { name: 'unique' op: 'Unique' input: ['x', '^x'] }
        node_def { name: 'split' op: 'SparseSplit' attr { key: 'num_split' value { i: 3 } } }
        node_def { name: 'call' op: 'pair' input: 'call' }
        node_def { name: 'mine' op: 'Mine' input: '^unique' }
        node_def { name: 'all' op: 'IdentityN'
                   input: ['unique:idx:0', 'split:output_shape:1', 'call:second:0', 'mine:any:4'] }
        ret { key: 'out' value: 'all:output:2' }
        control_ret { key: 'effect' value: 'mine' }
    }
    gradient { function_name: 'f' gradient_func: 'pair' }
}"""


def test_named_outputs_become_ports():
    graph = convert(LIBRARY)
    function = graph.functions["f"]
    assert function.params == {Tensor("x"): np.int32, Tensor("call_1"): np.bool_}
    assert function.nodes["all"].inputs == (("unique", 1), ("split", 7), ("call", 1), ("mine", 4))
    assert function.nodes["call"].inputs == (Tensor("call_1"),)
    assert (function.nodes["unique"].after, function.nodes["mine"].after) == ((), ("unique",))
    assert (function.results, function.effects) == ((Tensor("all", 2),), ("mine",))
    assert graph.gradients == {"f": "pair"}
    assert graph.functions["f"] is function


def test_a_broken_function_fails_only_when_looked_up():
    functions = convert(LIBRARY.replace("unique:idx", "unique:nope")).functions
    assert "pair" in functions and list(functions) == ["pair", "f"]
    with pytest.raises(ModelFileError, match="function 'pair': no tensor is given for its result 'first'"):
        functions["pair"]
    with pytest.raises(ModelFileError, match="'unique:nope:0' is not an output of node 'unique'"):
        functions["f"]


def test_two_functions_of_one_name_are_refused():
    with pytest.raises(ModelFileError, match="two functions are named 'f'"):
        convert(LIBRARY.replace("name: 'pair'", "name: 'f'"))
