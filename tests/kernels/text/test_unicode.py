import numpy as np
import pytest

import tf2xla_py as tx
from oracle import compare, each, graph, ints, op, raw, strings

DECODERS = "UnicodeDecode UnicodeDecodeWithOffsets"
MIXED = strings(["aé中😊", "", b"\x01\xff\xe4\xb8a\xed\xa0\x80\xf0\x9f", "\ufffd"])
BYTES = [bytes([x]) for x in range(256)]
UNITS = {
    "16": [b"\0a", b"a\0", b"\xd8\x01", b"\x01\xd8", b"\xdc\xdc", b"\xfe\xff", b"\xff\xfe", b"a"],
    "32": [b"\0\0\0a", b"a\0\0\0", b"\0\0\xfe\xff", b"\xff\xfe\0\0", b"\0\1\1\0", b"\0\0\xd8\0", b"\0"],
}
ONE_BYTE = ["US-ASCII", "latin1", "KOI8-R", *[f"ISO-8859-{n}" for n in (*range(1, 11), 13, 14, 15)]]
ONE_BYTE += [f"windows-125{n}" for n in range(9)]
POINTS = ints([65, 0, 0x1F600, -1, 0xD800, 0xFFFF, 0x110000])


def decode(items, *names):
    def build(x):
        return [raw("UnicodeDecodeWithOffsets", x, input_encoding=name) for name in names]

    return graph(names[0], build, strings(items))


def jumble(units):
    random = np.random.default_rng(0)
    return [b"".join(units[i] for i in random.integers(len(units), size=n % 4)) for n in range(400)]


CASES = [
    *[
        each(DECODERS, MIXED, input_encoding="UTF-8", errors=errors, replace_control_characters=controls)
        for errors in ("replace", "ignore")
        for controls in (True, False)
    ],
    op(
        "UnicodeDecode",
        strings("\1é"),
        input_encoding="utf8",
        errors="strict",
        replace_control_characters=True,
    ),
    op("UnicodeDecode", MIXED, input_encoding="UTF-8", errors="strict").refused("item 2"),
    op("UnicodeDecode", MIXED, input_encoding="nonsense").refused("nonsense"),
    op("UnicodeDecode", MIXED, input_encoding="UTF-8", replacement_char=-1).refused("replacement_char"),
    decode(BYTES, *ONE_BYTE),
    decode(BYTES + [a + b for a in BYTES[128:] for b in BYTES], "Shift-JIS", "euc_kr"),
    *[decode(jumble(x), f"UTF-{n}", f"UTF-{n}-BE", f"UTF-{n}LE") for n, x in UNITS.items()],
    *[
        case
        for name in ("UTF-8", "UTF-16-BE", "UTF-32-BE")
        for attrs in ({"errors": "ignore"}, {"replacement_char": 0xD800}, {})
        for case in (
            op(
                "UnicodeTranscode", MIXED.reshape(2, 2), input_encoding="UTF-8", output_encoding=name, **attrs
            ),
            op("UnicodeEncode", POINTS, ints([0, 3, 3, 7]), output_encoding=name, **attrs),
        )
    ],
    op("UnicodeEncode", POINTS, ints([0, 3, 7]), output_encoding="UTF-8", errors="strict").refused("item 1"),
    op("UnicodeEncode", POINTS, ints([0, 3]), output_encoding="UTF-8").refused("input_splits"),
    op("UnicodeScript", np.arange(-2, 0x110002, dtype=np.int32)),
    op("UnicodeScript", ints(0x10D4A)),
]
test_against_tensorflow = compare(CASES)


def test_an_encoding_whose_table_we_lack_is_refused_by_name():
    with pytest.raises(tx.UnsupportedOpError, match="big5"):
        tx.ops.UnicodeDecode(input=["a"], input_encoding="big5")
