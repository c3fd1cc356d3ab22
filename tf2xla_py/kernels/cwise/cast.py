"""Conversions between types."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.registry import register_op


@register_op("Cast", ignores=["Truncate"])
def cast(x: Array, *, DstT: np.dtype) -> Array:
    if jnp.iscomplexobj(x) and DstT.kind != "c":
        x = lax.real(x)
    return lax.convert_element_type(x, DstT)
