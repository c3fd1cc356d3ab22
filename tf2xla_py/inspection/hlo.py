"""A program as text."""

import re
from collections.abc import Sequence
from typing import Any

import jax

from tf2xla_py.errors import require
from tf2xla_py.runtime.executable import as_function
from tf2xla_py.runtime.program import Program, spec_of

STAGES = ("stablehlo", "hlo", "optimized_hlo", "optimized_hlo_dot")


def text(program: Program, args: Sequence[Any], stage: str, platform: str | None) -> str:
    require(stage in STAGES, f"stage must be one of {STAGES}, got {stage!r}")
    with jax.enable_x64(True):
        if stage.startswith("optimized"):
            return _without_paths(program.executable.lower(args).compile().as_text() or "")
        function, weights = as_function(program.jaxpr)
        traced = jax.jit(function).trace(*map(spec_of, [*weights, *args]))
        lowered = traced.lower(lowering_platforms=(platform,) if platform else None)
        return _without_paths(lowered.as_text(stage, debug_info=True))


def _without_paths(text: str) -> str:
    text = re.sub(r'loc\("[^"]*":\d+:\d+(?: to \d*:\d+)?\)', "loc(unknown)", text)
    return re.sub(r"(?ms)^FileNames\n.*?^StackFrames\n.*?\n\n| stack_frame_id=\d+", "", text)
