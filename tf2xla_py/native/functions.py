"""The decorator for loops that NumPy has no call for.

Numba does the same, but takes seconds to compile, where this takes milliseconds, and holds NumPy back.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tf2xla_py.native import jit
from tf2xla_py.native.frontend import ERROR_BITS, ArrayType, translate

F = TypeVar("F", bound=Callable[..., int | None])


def native(function: F) -> F:
    """Compiles a function of NumPy arrays and integers, once for each set of types. It releases the GIL.

    `frontend` says what the function may do. Every subscript is checked, so no input can make it stray.
    """
    specialize = functools.cache(functools.partial(_specialize, function))

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        code, errors = specialize(*[(x.dtype, x.ndim) if isinstance(x, np.ndarray) else None for x in args])
        if (result := code(*args)) < 0:
            argument, index = divmod(~result, 1 << ERROR_BITS)
            raise errors[index](argument)
        return result

    return call  # type: ignore[return-value]


def _specialize(
    function: Callable[..., Any], *types: ArrayType | None
) -> tuple[Callable[..., int], Sequence[type[Exception]]]:
    f, errors = translate(function, types)
    address = jit.submit([f], ["sroa", "simplify_cfg"])[0].address()
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.py_object if x else ctypes.c_int64 for x in types])
    return signature(address), errors
