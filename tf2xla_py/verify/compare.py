"""Compares a model with TensorFlow, and finds the node where they part."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tf2xla_py import dtypes, formats
from tf2xla_py.errors import require
from tf2xla_py.graph import VARIABLE_OPS, GraphData, Node, Tensor, TensorSpec
from tf2xla_py.model import Model
from tf2xla_py.passes.initializers import needed_initializers
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.order import postorder
from tf2xla_py.passes.tf1 import enclosed
from tf2xla_py.verify.reference import Reference

_TOLERANCE = {"float64": 1e-8, "complex128": 1e-8, "float32": 1e-4, "complex64": 1e-4, "float16": 1e-2}
_COARSE_TOLERANCE = 4e-2
_TOLERANCE_BY_PRECISION = {"tensorfloat32": 1e-2, "float16": 1e-2, "bfloat16": 8e-2}
_STATEFUL_RANDOM = re.compile(r"Random(?!.*Grad)|Multinomial|(Parameterized)?TruncatedNormal")


@dataclasses.dataclass(frozen=True)
class Comparison:
    agrees: bool
    summary: str
    overflows: bool = False
    """Whether we have an infinity or a NaN where TensorFlow has a number."""

    def __str__(self) -> str:
        return self.summary


def compare(ours: np.ndarray, theirs: np.ndarray, tolerance: float | None = None) -> Comparison:
    """Sums cancel, so a float's error is measured against the largest value in its tensor."""
    spec = TensorSpec.of(ours)
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return Comparison(False, f"{spec}, but TensorFlow has {TensorSpec.of(theirs)}")
    wrong, error = ours != theirs, "exact"
    overflows = False
    if dtypes.is_inexact(ours.dtype):
        if tolerance is None:
            tolerance = _TOLERANCE.get(ours.dtype.name, _COARSE_TOLERANCE)
        x, y = (array.astype(complex if ours.dtype.kind == "c" else float) for array in (ours, theirs))
        finite = np.isfinite(x) & np.isfinite(y)
        overflows = bool((np.isfinite(y) & ~finite).any())
        largest, scale = (
            np.abs(x[finite] - y[finite]).max(initial=0),
            np.abs(y[finite]).max(initial=0) or 1e-3,
        )
        wrong = ~np.isclose(x, y, rtol=0, atol=tolerance * scale, equal_nan=True)
        error = f"error {largest:.1e}, {largest / scale:.1e} of the largest value"
    if not wrong.any():
        return Comparison(True, f"{spec}, {error}")
    at = tuple(np.argwhere(wrong)[0].tolist())
    pair = f"{ours[at]!s:.200} against {theirs[at]!s:.200}"
    where = f"{wrong.sum():,} of {wrong.size:,} differ; at {list(at)}, {pair}"
    summary = f"{spec}, {where}" if error == "exact" else f"{spec}, {error}; {where}"
    return Comparison(False, summary, overflows)


class Verifier:
    """`graph` was read from `path` with `tags`, and `model` was made from it. The model is left as it is."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        tags: Collection[str] | str | None,
        graph: GraphData,
        model: Model,
        feeds: Mapping[str, Any],
        tolerance: float | None = None,
    ) -> None:
        self._graph, self._model = graph, model
        self._tolerance = (
            _TOLERANCE_BY_PRECISION.get(model.options.precision) if tolerance is None else tolerance
        )
        self._main = model.runner.main
        self._feeds = dict(zip(self._main.params, map(np.asarray, model.arguments(feeds))))
        init = needed_initializers(self._main, model.runner.source.library, Library(graph))
        self._reference = Reference(formats.read_graph_def(path, tags, graph), graph, init.effects)

    def outputs(self) -> dict[str, Comparison]:
        require(self._main.results, "The model has no output to compare")
        tensors = dict(zip(self._model.outputs, map(_as_in_file, self._main.results)))
        found = self._compare(list(tensors.values()))
        return {name: found[tensor] for name, tensor in tensors.items()}

    def first_to_differ(self) -> tuple[Node, Comparison] | None:
        return self._first(lambda found: not found.agrees)

    def first_to_overflow(self) -> tuple[Node, Comparison] | None:
        """The outputs may hide it, as a `Tanh` does."""
        return self._first(lambda found: found.overflows)

    @functools.cached_property
    def _every_tensor(self) -> dict[Tensor, Comparison]:
        """Runs each side once more, with them all as outputs."""
        nodes = self._main.nodes
        used = {*self._main.results, *(tensor for node in nodes.values() for tensor in node.inputs)}
        place = {name: index for index, name in enumerate(nodes)}
        # TensorFlow cannot give out what is inside a TF1 loop or branch, such as the constants there.
        hidden = enclosed(self._graph.nodes) | {k for k, node in nodes.items() if node.op in VARIABLE_OPS}
        made = [tensor for tensor in used if tensor not in self._feeds and tensor.node not in hidden]
        return self._compare(sorted(made, key=lambda tensor: (place[tensor.node], tensor.port)))

    def _first(self, is_faulty: Callable[[Comparison], bool]) -> tuple[Node, Comparison] | None:
        """A loop or a branch counts as one node."""
        nodes, found = self._main.nodes, self._every_tensor

        def unseen_sources(name: str) -> list[str]:
            return [t.node for t in nodes[name].inputs if t not in found and t not in self._feeds]

        for tensor, result in found.items():
            if is_faulty(result):
                # What a loop returns may have no value to compare, as when it is a list.
                suspects = [nodes[name] for name in postorder([tensor.node], unseen_sources)]
                return next((node for node in suspects if any(node.functions())), nodes[tensor.node]), result
        return None

    def _compare(self, tensors: Sequence[Tensor]) -> dict[Tensor, Comparison]:
        # The two sides draw different random numbers, so ours is fed TensorFlow's.
        draws = [Tensor(name) for name, node in self._main.nodes.items() if _STATEFUL_RANDOM.match(node.op)]
        theirs = self._reference.run(self._feeds, [*tensors, *draws])
        feeds = self._feeds | {tensor: theirs[tensor] for tensor in draws if tensor in theirs}
        outputs = {str(tensor): tensor for tensor in tensors if tensor in theirs}
        inputs = {str(tensor): tensor for tensor in feeds}
        checks, tune, precision, *_ = self._model.options
        model = Model(
            self._graph, inputs=inputs, outputs=outputs, checks=checks, tune=tune, precision=precision
        )
        ours = model(dict(zip(inputs, feeds.values())))
        return {t: compare(np.asarray(ours[name]), theirs[t], self._tolerance) for name, t in outputs.items()}


def _as_in_file(tensor: Tensor) -> Tensor:
    """Inlining moves the outputs of a call to nodes of its own making."""
    call, mark, port = tensor.node.rpartition("/return_")
    return Tensor(call, int(port)) if mark and port.isdecimal() else tensor
