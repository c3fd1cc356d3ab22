"""What XLA's GPU compiler is told, for a whole program."""

import functools
from typing import Any

import numpy as np
from jax import lax

from tf2xla_py.jaxprs.unstable import ClosedJaxpr, JaxprEqn, default_device

_CAPTURED = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION"
"""What goes into a CUDA graph. By default each convolution ends one."""


def compiler_options(closed: ClosedJaxpr) -> dict[str, Any]:
    convolutions = [eqn for eqn in closed.jaxpr.eqns if eqn.primitive is lax.conv_general_dilated_p]
    if not convolutions:
        return {}
    _start_cudnn(default_device())
    return {
        "xla_gpu_enable_command_buffer": _CAPTURED,
        # Off the tensor cores, cuDNN would transpose each layer's operands and result to have that layout.
        "xla_gpu_force_conv_nchw": all(map(_is_full_float32, convolutions)),
    }


def _is_full_float32(convolution: JaxprEqn) -> bool:
    x: Any = convolution.invars[0]
    return x.aval.dtype == np.float32 and convolution.params["precision"] == (lax.Precision.HIGHEST,) * 2


@functools.cache
def _start_cudnn(device: Any) -> None:
    """Its first convolution cannot be captured in a CUDA graph, and a cached program autotunes none."""
    x = lax.full((8, 8, 8, 8), 1, np.float32)
    lax.conv(x, x, (1, 1), "SAME").block_until_ready()
