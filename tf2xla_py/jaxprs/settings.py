"""The JAX settings that everything here is traced and lowered under, whatever the caller has set."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import jax

_DEFAULTS = {
    "numpy_dtype_promotion": "standard",
    "numpy_rank_promotion": "allow",
    "default_matmul_precision": None,
    "allow_f16_reductions": True,
    "default_prng_impl": "threefry2x32",
    "threefry_partitionable": True,
    "legacy_prng_key": "allow",
    "debug_key_reuse": False,
    "check_tracer_leaks": False,
    "disable_jit": False,
    "transfer_guard_host_to_device": None,
    "transfer_guard_device_to_host": None,
}
_WANTED = tuple(_DEFAULTS.values())
_current = operator.attrgetter(*(f"jax_{name}" for name in _DEFAULTS))


def are_default() -> bool:
    return _current(jax.config) == _WANTED


def tracing() -> contextlib.AbstractContextManager[Any]:
    """A scope with 64-bit types, and with JAX's defaults for the settings that could change a trace."""
    return jax.enable_x64(True) if are_default() else _restored()


@contextlib.contextmanager
def _restored() -> Iterator[None]:
    with jax.enable_x64(True), contextlib.ExitStack() as scopes:
        for name, value in _DEFAULTS.items():
            scopes.enter_context(getattr(jax, name)(value))
        yield
