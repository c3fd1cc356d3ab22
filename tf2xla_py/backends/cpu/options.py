"""What XLA's CPU compiler is told, for a whole program."""

import functools
import os
import re

import jax
import numpy as np


def compiler_options() -> dict[str, int | str]:
    options: dict[str, int | str] = {
        "xla_cpu_prefer_vector_width": 512,
        # Scratch memory past 32 MB is mapped afresh on each call, so less of it beats ops side by side.
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    }
    if jax.__version_info__ < (0, 11):  # It would drop our barriers before it fuses.
        options["xla_disable_hlo_passes"] = "cse_barrier_expander"
    if has_avx2() and not has_avx512():
        # Here Eigen's matmuls and convolutions beat those of YNNPACK, XLA's default.
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_REDUCE"
    return options


def has_avx2() -> bool:
    """With its fused multiply-add."""
    return _allows("AVX2") and ("X86_V3" in _extensions() or {"AVX2", "FMA3"} <= _extensions())


def has_avx512() -> bool:
    return _allows("AVX512") and bool(_extensions() & {"AVX512_SKX", "X86_V4"})


def _allows(extension: str) -> bool:
    """XLA's own flag holds our kernels back too."""
    limit = re.search(r"--xla_cpu_max_isa=(\w+)", os.environ.get("XLA_FLAGS", ""))
    older = {"AVX2": ("SSE4_2", "AVX"), "AVX512": ("SSE4_2", "AVX", "AVX2")}[extension]
    return not limit or limit[1].upper() not in older


@functools.cache
def _extensions() -> set[str]:
    listed = np.show_config("dicts")["SIMD Extensions"]
    return {*listed.get("baseline", ()), *listed.get("found", ())}
