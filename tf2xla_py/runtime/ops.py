"""`tf2xla_py.ops`: any op, called on arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.buffers import snapshot
from tf2xla_py.errors import UnsupportedOpError, require, suggestion
from tf2xla_py.graph import Function, GraphData, Node, Tensor, TensorSpec
from tf2xla_py.passes.library import Library
from tf2xla_py.registry import KERNELS
from tf2xla_py.registry.arguments import read_arguments
from tf2xla_py.registry.binding import AttrsKey, attrs_key
from tf2xla_py.registry.kernel import Kernels, current_kernels
from tf2xla_py.runtime.program import Options
from tf2xla_py.runtime.runner import Runner
from tf2xla_py.runtime.seeds import key_from_rng, key_from_seed
from tf2xla_py.translator.context import CURRENT, Source
from tf2xla_py.translator.draws import first_state
from tf2xla_py.translator.state import RNG
from tf2xla_py.translator.values import dtype_of, is_traced


class NoSuchOpError(UnsupportedOpError, AttributeError):
    """Also an AttributeError, so that `hasattr(tf2xla_py.ops, name)` works."""


class Ops:
    """`ops.Name(...)` takes the keywords of `tf.raw_ops.Name`, and `rng` for a stateful random op."""

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op not in KERNELS:
            raise NoSuchOpError(f"There is no kernel for an op named {op!r}{suggestion(op, KERNELS)}")
        return functools.partial(_call, op)

    def __dir__(self) -> list[str]:
        return list(KERNELS)


def _call(op: str, /, *args: Any, name: str | None = None, rng: Any = None, **kwargs: Any) -> Any:
    call = read_arguments(op, args, kwargs, _dtype_of)
    inputs = list(map(_native, call.inputs))
    if context := CURRENT.get(None):  # A kernel is calling, so the checks and the state are its model's.
        results = context.run(Node(name or op, op, attrs=call.attrs), inputs)
        return call.package([context.array(x) if isinstance(x, np.ndarray) else x for x in results])

    outputs = sum(map(len, call.output_types))
    types = tuple(dtypes.STRING if dtype_of(x) == dtypes.STRING else dtypes.UNKNOWN for x in inputs)
    key = current_kernels(), op, name or op, attrs_key(call.attrs), types, outputs
    has_array = any(isinstance(value, np.ndarray) for value in call.attrs.values())
    runner = (_runner.__wrapped__ if has_array else _runner)(*key)
    arrays = [snapshot(x) if type(x) is np.ndarray else x for x in inputs]
    state = {}
    if call.schema.stateful:
        state[RNG] = first_state(key_from_seed(None) if rng is None else key_from_rng(rng), counters=1)
    results, updates = runner(arrays, state, Options(), pure=True)
    is_frozen = rng is None and is_traced(updates.get(RNG))
    require(not is_frozen, f"{op} is random, so under a JAX transformation it needs rng=jax.random.key(...)")
    return call.package(results)


def _native(value: Any) -> Any:
    is_numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "O"
    return dtypes.convert(value, dtypes.as_dtype(value.dtype), "an input") if is_numpy else value


def _dtype_of(value: Any) -> np.dtype | None:
    if isinstance(value, np.ndarray):
        return dtype_of(value) if value.dtype.kind == "O" else dtypes.as_dtype(value.dtype)
    return getattr(value, "dtype", None)


@functools.lru_cache(256)
def _runner(
    kernels: Kernels, op: str, name: str, attrs: AttrsKey, types: tuple[np.dtype, ...], outputs: int
) -> Runner:
    params = {Tensor(f"{name}/input_{index}"): dtype for index, dtype in enumerate(types)}
    node = Node(name, op, tuple(params), {key: value for key, value, _ in attrs})
    main = Function("", params, {name: node}, tuple(Tensor(name, port) for port in range(outputs)))
    specs = [TensorSpec(None, dtype) for dtype in types]
    return Runner(Source(Library(GraphData(), kernels)), main, specs, list(map(str, main.results)))


ops = Ops()
