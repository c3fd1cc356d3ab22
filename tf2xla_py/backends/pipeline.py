"""The passes between a translated jaxpr and XLA, in order, for each platform."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tf2xla_py import jaxprs
from tf2xla_py.backends import hoist, legalization, loops, norms, pads, precision, strides
from tf2xla_py.backends.cpu import chains, fusion, kernels, memory, options, packing, pooling, views
from tf2xla_py.backends.cpu.codegen import targets
from tf2xla_py.backends.gpu import cudnn, unrolling
from tf2xla_py.backends.gpu import options as gpu_options
from tf2xla_py.jaxprs import dataflow, rounding
from tf2xla_py.jaxprs.unstable import ClosedJaxpr


class When(enum.IntEnum):
    WITH_PRECISION = enum.auto()
    """Always. Such a pass is also given the model's precision."""
    ALWAYS = enum.auto()
    TUNED = enum.auto()
    WITH_WEIGHTS = enum.auto()
    """Local. Such a pass is also given the weights, or None."""
    LOCAL = enum.auto()
    """Tuned, for one device of this process: not for an export or a mesh."""
    SPECIALIZED = enum.auto()
    """Tuned, in `model(...)` on one device. Such a pass is also given the weights."""


class Backend(NamedTuple):
    passes: Sequence[tuple[When, Callable[..., ClosedJaxpr]]]
    compiler_options: Callable[[ClosedJaxpr], dict[str, Any]] = lambda _: {}
    rematerializes: bool = False
    """Whether a gradient's cheap residuals cost less to compute again than to keep."""
    compile_ahead: Callable[[ClosedJaxpr], None] = lambda _: None
    """Starts on what XLA does not compile itself."""


def _round_each_result(closed: ClosedJaxpr, mode: str) -> ClosedJaxpr:
    """Barriers in mixed precision would keep a bias and an activation out of cuDNN's convolution."""
    return rounding.round_each_result(closed, mode not in precision.HALF_TYPES, rounding.corrected_quotient)


CPU = Backend(
    [
        (When.ALWAYS, jaxprs.inline_calls),
        (When.SPECIALIZED, norms.fold_batch_norms),
        (When.TUNED, pads.fold_pads),
        (When.TUNED, pads.fold_crops),
        (When.TUNED, dataflow.eliminate_dead_code),  # The next passes count a value's readers.
        (When.TUNED, strides.propagate_strides),
        (When.TUNED, memory.rematerialize),
        (When.TUNED, loops.hoist_matmuls),
        (When.WITH_PRECISION, precision.reduce_precision),
        (When.WITH_WEIGHTS, kernels.generate),
        (When.LOCAL, packing.pack_before_loops),
        (When.TUNED, fusion.share_values),
        (When.ALWAYS, rounding.round_each_result),
        (When.TUNED, pooling.unroll_windows),
        (When.TUNED, fusion.drop_small_barriers),
        (When.SPECIALIZED, packing.pack_weights),
        (When.LOCAL, views.read_in_place),
        (When.LOCAL, chains.fuse_layers),
        (When.SPECIALIZED, hoist.precompute),
    ],
    lambda _: options.compiler_options(),
    rematerializes=True,
    compile_ahead=targets.compile_ahead,
)
GPU = Backend(
    [
        (When.ALWAYS, jaxprs.inline_calls),
        (When.SPECIALIZED, norms.fold_batch_norms),
        (When.TUNED, pads.fold_pads),
        (When.ALWAYS, legalization.legalize),
        (When.TUNED, loops.hoist_matmuls),
        (When.WITH_PRECISION, precision.reduce_precision),
        (When.TUNED, cudnn.narrow_convolutions),
        (When.WITH_PRECISION, _round_each_result),
        (When.LOCAL, unrolling.unroll_depthwise),
        (When.LOCAL, unrolling.unroll_scans),
        (When.SPECIALIZED, cudnn.cast_before_broadcasts),
        (When.SPECIALIZED, cudnn.lay_out_filters),
        (When.SPECIALIZED, hoist.precompute),
    ],
    gpu_options.compiler_options,
)
GENERIC = Backend(
    [
        (When.ALWAYS, jaxprs.inline_calls),
        (When.SPECIALIZED, norms.fold_batch_norms),
        (When.WITH_PRECISION, precision.reduce_precision),
        (When.WITH_PRECISION, _round_each_result),
        (When.SPECIALIZED, hoist.precompute),
    ]
)


def backend_for(platform: str) -> Backend:
    return {"cpu": CPU, "gpu": GPU, "cuda": GPU}.get(platform, GENERIC)


class Pipeline(NamedTuple):
    """What a model's options choose of each backend."""

    tune: bool
    precision: str = "float32"

    def run(
        self, closed: ClosedJaxpr, platform: str, weights: hoist.Weights | None = None, is_local: bool = True
    ) -> ClosedJaxpr:
        level = When.SPECIALIZED if weights else When.LOCAL if is_local else When.TUNED
        given: dict[When, Any] = {When.WITH_PRECISION: [self.precision]}
        given |= dict.fromkeys([When.WITH_WEIGHTS, When.SPECIALIZED], (weights,))
        for when, run in (backend := backend_for(platform)).passes:
            if when <= (level if self.tune else When.ALWAYS):
                closed = run(closed, *given.get(when, ()))
        backend.compile_ahead(closed)
        return closed

    def compiler_options(self, closed: ClosedJaxpr, platform: str) -> dict[str, Any]:
        return backend_for(platform).compiler_options(closed) if self.tune else {}

    def rematerializes(self, platform: str) -> bool:
        return self.tune and backend_for(platform).rematerializes


class Portable(NamedTuple):
    """The one pass that shows in the direct HLO and in exports."""

    precision: str

    def run(self, closed: ClosedJaxpr, platform: str, *, is_local: bool = False) -> ClosedJaxpr:
        return precision.reduce_precision(jaxprs.inline_calls(closed), self.precision)

    def rematerializes(self, platform: str) -> bool:
        return False
