"""FFI targets for generated code, which LLVM compiles on another core while JAX lowers and XLA compiles."""

import ctypes
import hashlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import jax
import numpy as np

from tf2xla_py.backends.cpu.codegen import threads
from tf2xla_py.jaxprs.unstable import ClosedJaxpr, Jaxpr, Primitive, ShapedArray, jaxprs_in_params, mlir
from tf2xla_py.native import jit

_DECLARING = threading.Lock()
_TARGETS: dict[str, threads.Handler] = {}
_SPARE: list[threads.Handler] = []
"""LLVM takes one call at a time, so to make a handler would be to wait for the kernels."""
_PRIMITIVES: set[Primitive] = set()


class Call(Protocol):
    """The one parameter of a primitive."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its result."""

    @property
    def spec(self) -> tuple[Any, ...]:
        """All that its code depends on."""

    def code(self) -> list[jit.Code]:
        """Its task, and whatever that calls."""

    def plan(self) -> np.ndarray:
        """All that the code reads at run time."""


def primitive(name: str) -> Primitive:
    _PRIMITIVES.add(new := Primitive(name))
    new.def_abstract_eval(lambda x, *_, **params: ShapedArray(_call(params).shape, x.dtype))
    mlir.register_lowering(new, _lower, platform="cpu")
    return new


def compile_ahead(closed: ClosedJaxpr) -> None:
    _declare(_calls(closed.jaxpr))


def _calls(jaxpr: Jaxpr) -> Iterator[Call]:
    for eqn in jaxpr.eqns:
        if eqn.primitive in _PRIMITIVES:
            yield _call(eqn.params)
        for body in jaxprs_in_params(eqn.params):
            yield from _calls(body)


def _call(params: dict[str, Call]) -> Call:
    (call,) = params.values()
    return call


def _lower(ctx: Any, *operands: Any, **params: Call) -> Any:
    (name,) = _declare([call := _call(params)])
    return jax.ffi.ffi_lowering(name)(ctx, *operands, plan=call.plan())


def _declare(calls: Iterable[Call]) -> list[str]:
    """A target's name says what it computes, as JAX's compile cache may hand it to another process."""
    named = {"tf2xla_" + hashlib.sha256(repr(x.spec).encode()).hexdigest()[:16]: x for x in calls}
    with _DECLARING:
        if new := {name: call.code() for name, call in named.items() if name not in _TARGETS}:
            _register(new)
    return list(named)


def _register(targets: dict[str, list[jit.Code]]) -> None:
    if len(_SPARE) < len(targets):
        _SPARE.extend(threads.handlers(2 * len(targets)))
    handlers = [_SPARE.pop() for _ in targets]
    _start(threading.Thread(target=_link, args=[list(targets.values()), handlers], daemon=False))
    for name, handler in zip(targets, handlers):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(handler.address)), platform="cpu")
        _TARGETS[name] = handler


def _start(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError:  # Python starts no thread once it has begun to exit.
        thread.run()


def _link(targets: list[list[jit.Code]], handlers: list[threads.Handler]) -> None:
    addresses = jit.addresses({code for codes in targets for code in codes})
    for codes, handler in zip(targets, handlers):
        handler.code[:] = np.resize([addresses[code] for code in codes], threads.MAX_CODE)
