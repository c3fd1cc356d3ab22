"""Turns a program's status code into an exception."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import lax

from tf2xla_py.translator.context import Failure
from tf2xla_py.translator.state import OK
from tf2xla_py.translator.values import concrete


def raise_on_failure(status: Any, failures: Sequence[Failure]) -> None:
    """Raises now if the status is known. Under `jit` a callback raises, and runs only on failure."""
    if concrete(status) is None:
        status = _worst(status)
    if (code := concrete(status)) is not None:
        _raise(failures, code)
    else:
        lax.cond(status == OK, lambda _: None, functools.partial(_call_back, failures), status)


def _call_back(failures: Sequence[Failure], status: jax.Array) -> None:
    jax.debug.callback(functools.partial(_raise, failures), status)


def _raise(failures: Sequence[Failure], status: Any) -> None:
    if (code := int(status)) < len(failures):
        raise failures[code].error()


@jax.custom_batching.custom_vmap
def _worst(status: jax.Array) -> jax.Array:
    """One status for a whole `vmap`, which would otherwise run both sides of the `cond`."""
    return status


@_worst.def_vmap
def _worst_of_batch(size: int, batched: Sequence[bool], status: jax.Array) -> tuple[jax.Array, bool]:
    return _worst(status.min(initial=OK)), False
