"""Compiles a jaxpr and runs it."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr

from tf2xla_py.translator.values import SMALL
from tf2xla_py.translator.x64 import Wide


def as_function(closed: ClosedJaxpr) -> tuple[Any, list[Any]]:
    """A function of (*weights, *args), and the weights: those constants that are too large for literals."""
    large = [index for index, const in enumerate(closed.consts) if const.size > SMALL]

    def model(*args: Any) -> list[Any]:
        consts = dict(enumerate(closed.consts)) | dict(zip(large, args))
        return jax.core.eval_jaxpr(closed.jaxpr, list(consts.values()), *args[len(large) :])

    with jax.enable_x64(True), jax.core.eval_context():
        return model, [jax.device_put(closed.consts[index]) for index in large]


class Executable:
    def __init__(self, jaxpr: ClosedJaxpr, fixed: Sequence[bool], tune: bool) -> None:
        self._jaxpr = jaxpr

    @functools.cached_property
    def _pure(self) -> tuple[Wide, list[Any]]:
        function, weights = as_function(self._jaxpr)
        return Wide(function), weights

    def apply(self, args: Sequence[Any]) -> list[Any]:
        """Runs under whatever JAX transformation is active."""
        function, weights = self._pure
        return function(*weights, *args)

    def run(self, args: Sequence[Any]) -> list[Any]:
        """Runs now, on concrete arrays."""
        function, weights = self._pure
        with jax.enable_x64(True), jax.core.eval_context():
            return function.jitted(*weights, *args)

    def lower(self, args: Sequence[Any]) -> jax.stages.Lowered:
        """The program that `run` runs."""
        function, weights = self._pure
        with jax.enable_x64(True):
            return function.jitted.lower(*weights, *args)
