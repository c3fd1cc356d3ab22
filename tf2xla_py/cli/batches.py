"""`run --batch-size`: only one batch of inputs and of results is in memory at a time."""

import contextlib
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tf2xla_py.cli import terminal
from tf2xla_py.cli.request import Request
from tf2xla_py.cli.results import Result
from tf2xla_py.errors import require
from tf2xla_py.formats.files import about
from tf2xla_py.graph import TensorSpec

_ADVICE = "Choose other outputs with --output, or leave out --batch-size"


def run(request: Request, size: int) -> dict[str, Result]:
    model, feeds, out = request.model, request.rows, request.args.out
    split = [
        name
        for name, x in feeds.items()
        if request.is_given(name) and _has_batch(model.inputs[name], x.shape)
    ]
    total = _count_rows(request, split, size)
    fixed = {name: x[:] if x.shape else x for name, x in feeds.items() if name not in split}
    if total <= size:
        return {name: Result.of(x) for name, x in model(fixed | {k: feeds[k][:] for k in split}).items()}
    if all((model.inputs[name].shape or [None])[0] is None for name in split):
        for name, spec in model.outputs.items():
            require(spec.shape is None or spec.shape[:1] == (None,), _no_batch_axis(name, f"is {spec}"))

    # Beside the file to write, since the usual temporary folder may be in memory.
    folder = out.parent if out and (out.is_file() or not out.exists()) else None
    spools = {
        name: request.files.enter_context(contextlib.closing(_Spool(name, folder))) for name in model.outputs
    }
    spans = (range(start, min(start + size, total)) for start in range(0, total, size))
    for span in terminal.counted(total, ((len(span), span) for span in spans)):
        batch = {name: feeds[name][span.start : span.stop] for name in split}
        with about(f"In rows {span.start:,} to {span.stop - 1:,}"):
            results = model(fixed | batch)
        for name, result in results.items():
            spools[name].add(np.asarray(result), len(span))
    return {name: spool.result(total) for name, spool in spools.items()}


def _has_batch(spec: TensorSpec, shape: tuple[int, ...]) -> bool:
    """An input of a fixed first size is split only if it is given more rows than that."""
    return bool(shape) and spec.shape != () and (spec.shape or [None])[0] != shape[0]


def _count_rows(request: Request, split: list[str], size: int) -> int:
    counts = {name: request.rows[name].shape[0] for name in split}
    require(
        len(set(counts.values())) < 2,
        f"For --batch-size, the inputs must have as many rows, but have {counts}",
    )
    total = max(counts.values(), default=0)
    for name in split:
        spec = request.model.inputs[name]
        if (rows := (spec.shape or [None])[0]) is not None:
            require(size == rows, f"Input {name!r} is {spec}, so --batch-size must be {rows}")
            require(total % rows == 0, f"Input {name!r} is {spec}, so its {total:,} rows leave a batch short")
    if not split:
        terminal.note("no input has rows to split, so --batch-size changes nothing")
    return total


def _no_batch_axis(name: str, evidence: str) -> str:
    return f"Output {name!r} {evidence}, so it has no batch axis along which to join its parts. {_ADVICE}"


class _Spool:
    """The parts of one output, in a file that has no name."""

    def __init__(self, name: str, folder: Path | None) -> None:
        self._name, self._count = name, 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.close = self._file.close
        self._row: np.ndarray | None = None

    def add(self, part: np.ndarray, rows: int) -> None:
        require(
            part.shape[:1] == (rows,), _no_batch_axis(self._name, f"is {TensorSpec.of(part)} for {rows} rows")
        )
        self._row = row = part[:0].copy() if self._row is None else self._row
        require(
            part.shape[1:] == row.shape[1:],
            f"Output {self._name!r} has rows of shape {row.shape[1:]} in one batch and {part.shape[1:]} "
            f"in another, which cannot be joined. {_ADVICE}",
        )
        pickle.dump(part, self._file)
        self._count += 1

    def result(self, total: int) -> Result:
        def parts() -> Iterator[np.ndarray]:
            self._file.seek(0)
            return (pickle.load(self._file) for _ in range(self._count))

        assert self._row is not None
        return Result((total, *self._row.shape[1:]), self._row.dtype, parts)
