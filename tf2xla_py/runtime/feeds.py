"""Checks what the caller passes against what the graph declares."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.buffers import snapshot
from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.formats.structures import parts
from tf2xla_py.graph import TensorSpec
from tf2xla_py.graph.names import NoSuchNameError, full_name
from tf2xla_py.jaxprs.x64 import X64Function
from tf2xla_py.passes.ends import Cut
from tf2xla_py.registry.arguments import natural_dtype
from tf2xla_py.translator.values import is_traced


def gather(ends: Cut, args: Sequence[Any], kwargs: Mapping[str, Any], abstract: bool = False) -> list[Any]:
    """One checked array for each input, be it fed or a default."""
    feeds = named(ends, args, kwargs)
    if feeds.keys() != ends.inputs.keys():
        feeds = {**ends.defaults, **feeds}
        feeds |= {
            name: _stand_in(ends.inputs[name]) for name in ends.unread & ends.inputs.keys() - feeds.keys()
        }
    return in_order(ends.inputs, feeds, abstract)


def named(ends: Cut, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Reads `model({"x": array})`, `model(array)` and `model(x=array)` alike."""
    feeds = kwargs
    if args:
        feeds = (
            args[0] if len(args) == 1 and isinstance(args[0], Mapping) else _by_position(ends, args, kwargs)
        )
        if twice := kwargs and feeds.keys() & kwargs.keys():
            raise InvalidArgumentError(f"Input {min(twice)!r} is given twice")
        feeds = {**feeds, **kwargs} if kwargs else feeds
    if feeds.keys() == ends.inputs.keys():
        return feeds
    aliases, flat = ends.signature.aliases if ends.signature else {}, {}
    for path, value in _flattened(feeds, {*ends.inputs, *ends.unread, *aliases}):
        require((name := aliases.get(path, path)) not in flat, f"Input {name!r} is given twice")
        flat[name] = value
    return respell(ends.inputs, flat, ends.unread)


def _flattened(feeds: Mapping[Any, Any], paths: Collection[str]) -> Iterator[tuple[Any, Any]]:
    """A nested, sparse or ragged value stands for the inputs whose paths start with its name."""
    for key, value in feeds.items():
        if key in paths or not any(path.startswith(f"{key}/") for path in paths):
            yield key, value
            continue
        if hasattr(value, "dense_shape"):
            value = {name: getattr(value, name) for name in ("indices", "values", "dense_shape")}
        elif hasattr(value, "nested_row_splits"):
            value = {f"component_{i}": x for i, x in enumerate([value.flat_values, *value.nested_row_splits])}
        if (items := parts(value)) is None:
            raise InvalidArgumentError(
                f"Input {key!r} has parts: {sorted(x for x in paths if x.startswith(f'{key}/'))}"
            )
        yield from _flattened({f"{key}/{name}": x for name, x in items.items() if x is not None}, paths)


def symbolic(specs: Mapping[str, TensorSpec]) -> dict[str, jax.ShapeDtypeStruct]:
    """With one symbol for each open axis, as inputs usually share their batch size and their length."""
    scope, feeds = jax.export.SymbolicScope(), {}
    for name, spec in specs.items():
        sizes = ",".join(f"d{axis}" if n is None else str(n) for axis, n in enumerate(spec.shape or ()))
        feeds[name] = jax.ShapeDtypeStruct(jax.export.symbolic_shape(sizes, scope=scope), spec.dtype)
    return feeds


def _stand_in(spec: TensorSpec) -> np.ndarray:
    """For an input that nothing reads."""
    shape = [size or 0 for size in spec.shape or ()]
    if spec.dtype == dtypes.STRING:
        return np.full(shape, b"", object)
    return np.zeros(shape, spec.dtype if dtypes.is_numeric(spec.dtype) else np.float32)


def _by_position(ends: Cut, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    names = list(ends.inputs)
    if len(args) > len(names):
        raise InvalidArgumentError(f"The model takes the inputs {names}, but got {len(args)} arrays")
    if ends.is_ordered or len(names) == 1:
        return dict(zip(names, args))
    settled = {*named(ends, (), kwargs), *ends.defaults, *ends.optional}
    left = [name for name in names if name not in settled]
    left = [name for name in left if name not in ends.unread] or left
    if len(args) == len(left) == 1:
        return {left[0]: args[0]}
    raise InvalidArgumentError(
        f"The model's inputs, {names}, are in no order. Feed them by name, or load it with inputs={names}"
    )


def in_order(specs: Mapping[str, TensorSpec], feeds: Mapping[Any, Any], abstract: bool = False) -> list[Any]:
    """One checked array for each input. If `abstract`, a shape will do, and a declared one is optional."""
    if feeds.keys() != specs.keys():
        feeds = respell(specs, feeds)
        for name, spec in specs.items():
            if name not in feeds:
                is_declared = (
                    spec.shape is not None and None not in spec.shape and spec.dtype != dtypes.UNKNOWN
                )
                require(abstract, f"Input {name!r}, {spec}, is missing")
                require(is_declared, f"Input {name!r} is {spec}, so give an array or a shape for it")
                feeds[name] = jax.ShapeDtypeStruct(spec.shape, spec.dtype)
    return [conform(feeds[name], spec, "Input", name, abstract) for name, spec in specs.items()]


def respell(
    specs: Mapping[str, TensorSpec], feeds: Mapping[Any, Any], unread: Collection[str] = ()
) -> dict[str, Any]:
    """Takes "x", "x:0" and "scope/x" for one another, and drops what is `unread` and has no spec."""
    names = {name.removesuffix(":0"): name for name in [*unread, *specs]}
    respelled = {}
    for key, value in feeds.items():
        name = key if key in specs else _input_named(str(key).removesuffix(":0"), names, specs)
        require(name not in respelled, f"Input {name!r} is given twice")
        if name in specs:
            respelled[name] = value
    return respelled


def _input_named(key: str, names: Mapping[str, str], specs: Mapping[str, TensorSpec]) -> str:
    try:
        return names[full_name(key, names, "There is no input")]
    except NoSuchNameError as error:
        raise InvalidArgumentError(f"{error}; there are {[*specs]}") from None


def conform(value: Any, spec: TensorSpec, kind: str, name: str, abstract: bool = False) -> Any:
    """`value` in the spec's dtype, if it has the spec's shape. It shares no memory with a NumPy array."""
    if not ((type(value) is np.ndarray or isinstance(value, jax.Array)) and value.dtype == spec.dtype):
        value = _convert(value, spec.dtype, f"{kind} {name!r}", abstract)
    shape = spec.shape
    if shape is not None and shape != value.shape:
        if len(shape) != len(value.shape):
            raise InvalidArgumentError(
                f"{kind} {name!r} must be {spec}, of rank {len(shape)}, but has shape {value.shape}"
            )
        for axis, (wanted, size) in enumerate(zip(shape, value.shape)):
            if wanted is not None and wanted != size:
                raise InvalidArgumentError(
                    f"{kind} {name!r} must be {spec}, but has size {size} on axis {axis}: {value.shape}"
                )
    # Strings were copied as they were converted.
    return snapshot(value) if type(value) is np.ndarray and not value.dtype.hasobject else value


def _convert(value: Any, dtype: np.dtype, what: str, abstract: bool) -> Any:
    if isinstance(value, (np.ndarray, np.void)) and value.dtype.kind == "V" and value.dtype.isbuiltin != 2:
        raise InvalidArgumentError(f"{what} must be an array of numbers, not of the records {value.dtype}")
    if dtype == dtypes.UNKNOWN:
        dtype = dtypes.as_dtype(value.dtype) if hasattr(value, "dtype") else natural_dtype(value)
    if dtype == dtypes.STRING:
        return dtypes.convert(value, dtype, what)
    if not dtypes.is_numeric(dtype):
        raise UnsupportedOpError(f"{what} is a {dtypes.name(dtype)}, but only numbers and strings can be fed")
    require(not np.ma.is_masked(value), f"{what} has masked elements; fill them first")
    if isinstance(value, jax.ShapeDtypeStruct):
        require(abstract, f"{what} must be an array, not only a shape")
    elif not any(map(is_traced, jax.tree.leaves(value))):
        return dtypes.convert(value, dtype, what)
    elif not is_traced(value):
        value = jax.numpy.asarray(value)
    # With no values to look at, only a conversion that loses nothing but rounding will do.
    rounds = dtypes.is_inexact(dtype) and (dtype.kind == "c" or value.dtype.kind != "c")
    require(rounds or np.can_cast(value.dtype, dtype), f"{what} must be {dtype}, got {value.dtype}")
    return _cast(dtype)(value)[0] if is_traced(value) else jax.ShapeDtypeStruct(value.shape, dtype)


@functools.cache
def _cast(dtype: np.dtype) -> X64Function:
    return X64Function(lambda x: [x.astype(dtype)])
