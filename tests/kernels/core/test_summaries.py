"""Summaries, which are not written."""

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, compare, covers, floats, graph, old_op, raw

X, STEP = floats(1, 2, 2, 1), np.int64(1)


def serialized(x):
    return [
        *raw("ScalarSummary", "a", x[0, 0, 0, 0]),
        *raw("HistogramSummary", "b", x),
        *raw("ImageSummary", "c", x),
        *raw("AudioSummaryV2", "d", x[0], 8000.0),
        *raw("TensorSummary", x),
        *raw("TensorSummaryV2", "e", x, ""),
    ]


def old_audio(x):
    return x * 2, old_op("AudioSummary", sample_rate=8000.0).function("f", x[0])[0].op


def waited_for(x, flag):
    y, summary = tf.cond(flag, lambda: (x * 2, *raw("MergeSummary", serialized(x))), lambda: (x, ""))
    with tf.control_dependencies([summary, *serialized(y)]):
        return y + 1


CASES = [
    graph("old audio", old_audio, X),
    graph("waited for", waited_for, X, np.True_),
    graph("in TF1", waited_for, X, np.True_).in_tf1(),
]
test_against_tensorflow = compare(CASES)


def test_a_summary_is_no_output():
    case = graph("", lambda x: serialized(x)[0], X)
    built, _, tensors = case.build()
    with pytest.raises(tx.UnsupportedOpError, match="string"):
        case.translate(built, tensors)(X)


@covers(
    "SummaryWriter",
    "CreateSummaryFileWriter",
    "CreateSummaryDbWriter",
    "FlushSummaryWriter",
    "CloseSummaryWriter",
    "WriteSummary",
    "WriteScalarSummary",
    "WriteHistogramSummary",
    "WriteImageSummary",
    "WriteAudioSummary",
    "WriteGraphSummary",
    "WriteRawProtoSummary",
    "ImportEvent",
)
def test_writers_write_nothing(tmp_path):
    """TensorFlow would write, so the value is compared with what the graph computes."""

    def logging(x):
        (writer,) = raw("SummaryWriter")
        return x * 2, [
            raw("CreateSummaryFileWriter", writer, str(tmp_path), 1, 1, ""),
            raw("CreateSummaryDbWriter", writer, str(tmp_path / "db"), "", "", ""),
            raw("WriteSummary", writer, STEP, x, "a", ""),
            raw("WriteScalarSummary", writer, STEP, "b", x[0, 0, 0, 0]),
            raw("WriteHistogramSummary", writer, STEP, "c", x),
            raw("WriteImageSummary", writer, STEP, "d", x, np.uint8([0])),
            raw("WriteAudioSummary", writer, STEP, "e", x[0], 8000.0),
            raw("WriteGraphSummary", writer, STEP, ""),
            raw("WriteRawProtoSummary", writer, STEP, serialized(x)[0]),
            raw("ImportEvent", writer, ""),
            raw("FlushSummaryWriter", writer),
            raw("CloseSummaryWriter", writer),
        ]

    case = graph("", logging, X)
    built, _, tensors = case.build()
    assert_same(*case.translate(built, tensors)(X).values(), X * 2)
    assert not list(tmp_path.iterdir())
