"""TensorBoard's summaries. A model touches no file, so none is written."""

import functools
from typing import Any

import numpy as np

from tf2xla_py.registry import Value, register_op
from tf2xla_py.translator import Context, Variable
from tf2xla_py.translator.control.forms import Unused
from tf2xla_py.translator.state import Kind

_summary_op = functools.partial(register_op, read_only=True, limit="No summary is made, checked or written.")


@_summary_op("SummaryWriter")
def summary_writer(ctx: Context, **_: Any) -> Variable:
    return Variable(f"{ctx.node.name}#writer/", kind=Kind.TEMPORARY)


@_summary_op("CreateSummaryFileWriter", "CreateSummaryDbWriter", "FlushSummaryWriter", "CloseSummaryWriter")
@_summary_op("WriteSummary", "WriteScalarSummary", "WriteHistogramSummary", "WriteImageSummary")
@_summary_op("WriteAudioSummary", "WriteGraphSummary", "WriteRawProtoSummary", "ImportEvent")
def write(
    writer: Value, a: Value = None, b: Value = None, c: Value = None, d: Value = None, **_: Any
) -> None:
    pass


@_summary_op("ScalarSummary", "HistogramSummary", "ImageSummary", "AudioSummary", "AudioSummaryV2")
@_summary_op("TensorSummary", "TensorSummaryV2")
def summarize(a: Value, b: Value = None, c: Value = None, **_: Any) -> np.ndarray:
    """A stand-in, which loops and branches can pass along, but which is refused as a result."""
    return np.array(b"", object).view(Unused)


@_summary_op("MergeSummary")
def merge_summary(inputs: list[Value]) -> np.ndarray:
    return summarize(inputs)
