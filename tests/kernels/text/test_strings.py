import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import bfloat16, compare, each, floats, graph, ints, op, raw, strings

TEXTS = strings([" a,b  c ", "", ",,", "Straße ΟΔΟΣ\t😊", b"A\0B \xff\x80\xc3", "one"])
GRID = strings([["a", "", "c"], ["", b"\xff\0", "ü"]])
ODD = np.array([0, -0.0, 1.5, -2.5e10, 1e-7, np.nan, -np.nan, np.inf, -np.inf], np.float32)


def variants(name, *inputs, attrs):
    return graph(name, lambda *args: [raw(name, *args, **some) for some in attrs], *inputs)


def ngrams(splits, widths, pad_width, preserve=False):
    attrs = {"separator": "|", "left_pad": "<", "right_pad": ">", "preserve_short_sequences": preserve}
    return op("StringNGrams", TEXTS, splits, ngram_widths=widths, pad_width=pad_width, **attrs)


def number(texts, dtype):
    return op("StringToNumber", strings(texts), out_type=dtype).exactly()


FILLS = [{"fill": fill, "width": 7} for fill in ["", " ", "0", "+", "-", "#"]]
NOTATIONS = [{}, {"precision": 0}, {"scientific": True}, {"shortest": True, "precision": 3}]
FLOATS = [" 1.5\n", "-.5e1", "1e400", "-INF", "nan(1)", "0x1.8p1", "-0X.8", "0x1p9999", "1.", "16777217"]
NEAR_TIES = ["1.00000005960464477539062501", "1.0000001788139343261718749", "0x1.000001000000000001p0"]
PATTERNS = ["", "b*", r"\b", r"(a)|(\pL)", r"\s+$", r"\C", "(?i)ß|σ"]
CLASSES = [r"[,\[\]\\^!-]", "[[:punct:]b]", "[a][-]", "[^a]", r"[\W]", "[ß]", "[]a]", "[!-[:alpha:]]"]

CASES = [
    each("StringLength StringStrip StringLower StringUpper EncodeBase64", TEXTS),
    each("StringLength StringStrip StringLower AsString", strings(b" A\0")),
    each("StringLower StringUpper", TEXTS, encoding="utf-8"),
    op("StringLower", TEXTS, encoding="latin1").refused("encoding"),
    op("StringLength", TEXTS, unit="UTF8_CHAR"),
    *[
        variants("StringSplit", TEXTS, strings(x), attrs=[{"skip_empty": True}, {"skip_empty": False}])
        for x in ["", ",", " ,"]
    ],
    *[
        variants("StringSplitV2", TEXTS, strings(x), attrs=[{"maxsplit": n} for n in (-1, 0, 1, 2)])
        for x in ["", ",", "  "]
    ],
    op("StringSplitV2", strings([]), ","),
    op("StringSplitV2", GRID, ",").refused("vector"),
    *[
        variants("Substr", TEXTS[[0, 3, 4]], *span, attrs=[{"unit": "BYTE"}, {"unit": "UTF8_CHAR"}])
        for span in [(1, 3), (-3, 9), (2, -1), (ints([[0], [-2]]), ints([[2], [1]]))]
    ],
    op("Substr", TEXTS, ints(1), 1).refused("item 1: pos 1 is out of range"),
    op("Substr", TEXTS[:1], -2, -1, unit="UTF8_CHAR").refused("negative"),
    op("StringJoin", [GRID, strings("x"), GRID], separator="\0"),
    op("StringJoin", [GRID, TEXTS]).refused("one shape"),
    *[op("ReduceJoin", GRID, ints(axes), separator="-") for axes in [-1, [0], [0, 1], [1, 0], []]],
    op("ReduceJoin", GRID[:, :0], 1, keep_dims=True),
    op("ReduceJoin", GRID, ints([0, -2])).refused("repeat"),
    op("UnsortedSegmentJoin", GRID, ints([2, 2]), ints(3), separator="-"),
    op("UnsortedSegmentJoin", GRID, ints([[0, 1, 0], [0, 1, 1]]), 2, separator="-"),
    op("UnsortedSegmentJoin", GRID, ints([0, 2]), 2).refused("segment_ids"),
    ngrams(ints([0, 0, 1, 6]), [1, 3], -1),
    ngrams(ints([0, 0, 1, 6], np.int64), [5], 1, preserve=True),
    ngrams(ints([0, 2]), [2], 0).refused("data_splits"),
    variants(
        "StaticRegexReplace",
        TEXTS,
        attrs=[
            {"pattern": pattern, "rewrite": rewrite, "replace_global": is_global}
            for pattern in PATTERNS
            for rewrite in ["-", r"<\0\\>", r"\2", r"a\nb"]
            for is_global in (True, False)
        ],
    ),
    variants(
        "StaticRegexReplace",
        strings(["a-b, [ß]!", b"a]\xff\\^", ""]),
        attrs=[{"pattern": pattern, "rewrite": ""} for pattern in CLASSES],
    ),
    variants("StaticRegexFullMatch", TEXTS, attrs=[{"pattern": x} for x in [*PATTERNS, ".*", "o|one"]]),
    op("RegexReplace", GRID, strings("(.)"), strings(r"\1\1")),
    op("RegexFullMatch", GRID, strings(r"\pL")),
    op("RegexFullMatch", GRID, strings("(?=a)")).refused("invalid pattern"),
    variants("AsString", ODD, attrs=[fill | notation for fill in FILLS for notation in NOTATIONS]),
    *[variants("AsString", ints([0, 5, 100], dtype), attrs=FILLS) for dtype in (np.int8, np.uint64, bool)],
    *[op("AsString", floats(2, dtype=dtype)) for dtype in (np.float16, bfloat16, np.complex64)],
    op("AsString", GRID, width=3, fill="-"),
    op("AsString", ints(1), precision=2).refused("precision"),
    op("AsString", ODD, fill="x").refused("fill"),
    variants(
        "StringFormat",
        [ODD, floats(3, 5, 2, dtype=np.float64), TEXTS, ints(3), floats(2, 0), floats(3, dtype=np.complex64)],
        attrs=[{"template": "{} " * 6, "placeholder": "{}", "summarize": n} for n in (-1, 0, 1, 3)],
    ),
    *[op("StringFormat", [ints([0, 1], bool)], summarize=n) for n in (0, 1)],
    number(FLOATS + NEAR_TIES, tf.float32),
    number(FLOATS, tf.float64),
    graph("denormal", lambda x: tf.bitcast(tf.strings.to_number(x), tf.int32), strings(["1e-40", "7.1e-46"])),
    graph("denormal", lambda x: tf.bitcast(tf.strings.to_number(x, tf.float64), tf.int64), strings("1e-310")),
    op("StringFormat", [np.float32([1e-40])]),
    *[op("AsString", np.array([x]), scientific=True) for x in (np.float32(1e-40), 1e-310)],
    number([" -2147483648", "+007\t"], tf.int32),
    number("18446744073709551615", tf.uint64),
    *[number(["1", text], tf.float32).refused("item 1") for text in ["", "1_0", "1e", "0x", "1\0", "abc"]],
    *[number(["1", text], tf.uint32).refused("item 1") for text in ["-0", "4294967296", "1.0", "1_0"]],
    op("EncodeBase64", TEXTS, pad=True),
    op("DecodeBase64", strings(["", "YQ", "YQ==", "YWI=", "YR", "-_-_"])),
    *[op("DecodeBase64", strings(["YQ", x])).refused("item 1") for x in ["Y", "YQ=", "+/+/", "YQ==YQ=="]],
]
test_against_tensorflow = compare(CASES)


def test_a_template_must_fit_the_inputs():
    with pytest.raises(tx.InvalidArgumentError, match="2 placeholders"):
        tx.ops.StringFormat(inputs=[1], template="%s %s")


def test_padding_past_the_limit_is_refused():
    with pytest.raises(tx.LimitError, match="max_bytes"):
        tx.ops.AsString(input=np.zeros(2000, np.int32), width=1_000_000)
