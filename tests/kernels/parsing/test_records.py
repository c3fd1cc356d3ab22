"""CSV, raw bytes, compressed strings, tensors and protos."""

import gzip
import tracemalloc
import zlib

import cramjam
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import descriptor_pb2

import tf2xla_py as tx
from oracle import bfloat16, compare, floats, graph, ints, op, raw, strings

columns = [strings(["none"]), np.int64([-1]), np.float32([])]
CSV = [
    op(
        "DecodeCSV",
        strings([["a\0,1,1e3", ',," 0x10"'], ['"x,""y""\n",-7,-inf', "\nNA,NA,.1"]]),
        columns,
        na_value="NA",
    ),
    op(
        "DecodeCSV",
        strings('"a|2|'),
        [strings(""), ints(0), np.float64(7)],
        field_delim="|",
        use_quote_delim=False,
    ),
    op("DecodeCSV", strings(['a,b,3,"unread']), columns[:2], select_cols=[0, 2]),
    op("DecodeCSV", strings([]), columns),
    op("DecodeCSV", strings(["a,1,2", "a,1"]), columns).refused("item 1: Expect 3 fields but have 2"),
    op("DecodeCSV", strings([""]), columns[:1]).refused("item 0: Expect 1 fields but have 0"),
    op("DecodeCSV", strings(["a,1,2", "a,1,"]), columns).refused("field 2, item 1: it is required"),
    op("DecodeCSV", strings(["a,,2", "a,1.5,2"]), columns).refused("field 1, item 1: .*1.5"),
    op("DecodeCSV", strings(["a", 'a"b']), columns[:1]).refused("item 1: Unquoted fields"),
    op("DecodeCSV", strings(["a", '"a"b']), columns[:1]).refused("item 1: a quoted field"),
]

sixteen = strings([[bytes(range(16))], [bytes(range(40, 56))]])
RAW = [
    *[
        op("DecodeRaw", sixteen, out_type=dtype, little_endian=is_little).exactly()
        for dtype, is_little in [
            (tf.int16, True),
            (tf.bfloat16, False),
            (tf.complex64, False),
            (tf.int8, False),
        ]
    ],
    op("DecodeRaw", strings(b"\1\0"), out_type=tf.bool),
    op("DecodeRaw", strings(["", ""]), out_type=tf.float32),
    op("DecodeRaw", strings(["ab", "a"]), out_type=tf.uint8).refused("item 1 has size 1"),
    op("DecodeRaw", strings("abc"), out_type=tf.int16).refused("not a multiple of 2"),
    op("DecodePaddedRaw", strings(["abc", "", "abcdefgh"]), ints(4), out_type=tf.int16, little_endian=False),
    op("DecodePaddedRaw", strings(["abc"]), ints(0), out_type=tf.uint8).refused("greater than zero"),
]

PACKERS = {"ZLIB": zlib.compress, "GZIP": gzip.compress, "ZSTD": lambda x: bytes(cramjam.zstd.compress(x))}
texts = [b"", b"abc\0" * 99, floats(5000).tobytes()]
COMPRESSED = [
    *[op("DecodeCompressed", strings(list(map(f, texts))), compression_type=k) for k, f in PACKERS.items()],
    *[
        op("DecodeCompressed", strings([f(b"a"), b"nonsense"]), compression_type=k).refused("item 1")
        for k, f in PACKERS.items()
    ],
    op("DecodeCompressed", strings(gzip.compress(b"ab") * 2), compression_type="GZIP"),
    op("DecodeCompressed", strings([zlib.compress(texts[1])[:-6]]), compression_type="ZLIB"),
    op("DecodeCompressed", strings(texts)),
]

short = tf.make_tensor_proto([1.0, 2.0], shape=[2, 2]).SerializeToString()
TENSORS = [
    *[
        graph("round-trip", lambda x: [y := tf.io.serialize_tensor(x), tf.io.parse_tensor(y, x.dtype)], array)
        for array in [floats(2, 3, dtype=bfloat16), ints(7), floats(0, 2), strings([["", "a\0"]])]
    ],
    op("ParseTensor", strings(short), out_type=tf.float32),
    op("ParseTensor", strings(short), out_type=tf.int32).refused("Type mismatch"),
    op("ParseTensor", strings(short[:-1]), out_type=tf.float32).refused("Could not parse"),
    op(
        "DecodeJSONExample",
        strings([["{}", '{"features": {"feature": {"s": {"bytesList": {"value": ["_-8"]}}}}}']]),
    ),
    op("DecodeJSONExample", strings(["{}", '{"x": 1}'])).refused("item 1: Error while parsing JSON"),
    op("DecodeJSONExample", strings(["[]"])).refused("item 0"),
]

file = descriptor_pb2.FileDescriptorProto(name="m.proto", package="t")
file.enum_type.add(name="E").value.add(name="A", number=3)
fields = file.message_type.add(name="M").field
fields.add(name="z", number=4, type="TYPE_SINT32", label="LABEL_REPEATED").options.packed = True
fields.add(name="s", number=2, type="TYPE_STRING", default_value="none")
fields.add(name="e", number=3, type="TYPE_ENUM", type_name=".t.E", label="LABEL_REPEATED")
fields.add(name="m", number=1, type="TYPE_MESSAGE", type_name=".t.M")
SCHEMA = {
    "message_type": "t.M",
    "field_names": ["z", "s", "e", "m"],
    "descriptor_source": b"bytes://" + descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString(),
}
DECODING = SCHEMA | {"output_types": [tf.int64, tf.string, tf.int32, tf.string]}
messages = strings([b"", b"\x20\x01\x12\x01a\x20\x04\x12\x00\x0a\x02\x18\x03\x78\x01"])
values = [ints([[-1, 5]] * 2), strings([["a"], ["b"]]), ints([[3], [3]]), strings([[b"\x18\x03"], [b""]])]
PROTOS = [
    op("DecodeProtoV2", messages, **DECODING),
    op("DecodeProtoV2", messages[None], sanitize=True, **DECODING),
    op("DecodeProtoV2", strings("z: [1, -2] m { e: A }"), message_format="text", **DECODING),
    op("DecodeProtoV2", strings([b"", b"\x12\x05a"]), **DECODING).refused("message 1"),
    op("DecodeProtoV2", messages, **SCHEMA, output_types=[tf.string] * 4).refused(
        "t.M.z must be int32 or int64"
    ),
    graph(
        "EncodeProto", lambda *x: raw("EncodeProto", *x, **SCHEMA), ints([[2, 1, 0, 1], [0, 0, 1, 1]]), values
    ),
    op("EncodeProto", ints([[3, 0, 0, 0]] * 2), values, **SCHEMA).refused("a size of z"),
]

CASES = CSV + RAW + COMPRESSED + TENSORS + PROTOS
test_against_tensorflow = compare(CASES)


@pytest.mark.parametrize("kind", PACKERS)
def test_decompression_stops_at_the_limit(kind, monkeypatch):
    bomb, small = PACKERS[kind](bytes(1 << 25)), PACKERS[kind](bytes(1 << 19))
    monkeypatch.setattr(tx.limits, "max_bytes", 1 << 20)
    tracemalloc.start()
    try:
        for items in [bomb], [small] * 3:
            with pytest.raises(tx.LimitError, match="decompressed"):
                tx.ops.DecodeCompressed(bytes=items, compression_type=kind)
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()


def test_descriptors_are_never_read_from_a_file(tmp_path):
    (path := tmp_path / "m.desc").write_bytes(SCHEMA["descriptor_source"].removeprefix(b"bytes://"))
    with pytest.raises(tx.UnsupportedOpError, match="must be in the graph"):
        tx.ops.DecodeProtoV2(bytes=messages, **DECODING | {"descriptor_source": str(path)})
