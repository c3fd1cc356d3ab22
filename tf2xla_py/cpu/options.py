"""What XLA's CPU compiler is told, for a whole program."""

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
    if _extensions() & {"AVX2", "X86_V3"} and not has_avx512():
        # Here Eigen's matmuls and convolutions beat those of YNNPACK, XLA's default.
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_REDUCE"
    return options


def has_avx512() -> bool:
    return bool(_extensions() & {"AVX512F", "X86_V4"})


def _extensions() -> set[str]:
    return set(np.show_config("dicts")["SIMD Extensions"].get("found", ()))
