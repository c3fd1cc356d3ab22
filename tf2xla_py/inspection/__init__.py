"""A model as HLO text, and its exports.

This file imports nothing, so that `tf2xla --help` can list these choices at once.
"""

STAGES = ("stablehlo", "hlo", "optimized_hlo", "optimized_hlo_dot")
PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
EXPORT_SUFFIXES = (".mlir", ".mlirbc", ".jax")
