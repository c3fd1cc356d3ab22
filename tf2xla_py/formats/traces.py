"""A saved function has one trace for each kind of arguments that it was called with. This picks one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, ModelFileError, require, suggestion
from tf2xla_py.formats.protos import Message
from tf2xla_py.formats.structures import Slot, decode, leaves, parts, slots, spelled
from tf2xla_py.graph import TensorSpec


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    function: str
    """Its name in the graph's library."""
    arguments: Mapping[str, Any]
    defaults: Mapping[str, Any]
    results: Any
    captures: Sequence[int]
    """The objects that follow the arguments' tensors."""

    def __str__(self) -> str:
        return f"({', '.join(f'{name}={spelled(value)}' for name, value in self.arguments.items())})"

    def python_values(self) -> list[tuple[str, str]]:
        """What tells it from a trace that differs only in the types of its tensors."""
        return [(path, "" if isinstance(x, Slot) else repr(x)) for path, x in leaves(self.arguments)]


def read(saved: Message, concrete_functions: Message) -> list[Trace]:
    """The traces of an object. One that is no function has none."""
    bare = saved.bare_concrete_function
    if saved.HasField("bare_concrete_function"):
        names, spec = [bare.concrete_function_name], bare.function_spec
    else:
        names, spec = saved.function.concrete_functions, saved.function.function_spec
    traces = []
    for name in filter(concrete_functions.__contains__, names):
        concrete = concrete_functions[name]
        try:
            arguments, defaults = _bound(spec, decode(concrete.canonicalized_input_signature))
        except (AttributeError, TypeError, ValueError):
            raise ModelFileError(f"The arguments of function {name!r} are malformed") from None
        if bare.argument_keywords and not bare.HasField("function_spec"):
            specs = {slot.name: slot for _, slot in slots(arguments)}
            unknown = Slot(TensorSpec(None, dtypes.UNKNOWN))
            arguments = {key: specs.get(key, unknown) for key in bare.argument_keywords}
        results = decode(concrete.output_signature)
        traces.append(Trace(name, arguments, defaults, results, [*concrete.bound_inputs]))
    return traces


def _bound(spec: Message, call: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of a call by name, and the function's defaults."""
    declared, (args, kwargs) = decode(spec.fullargspec) or {}, call or ([], {})
    names = declared.get("args") or []
    names = names[spec.is_method or names[:1] == ["self"] :]
    arguments = dict(zip(names, args))
    if len(args) > len(names):
        arguments[declared.get("varargs") or "args"] = args[len(names) :]
    defaults = dict(zip(reversed(names), reversed(declared.get("defaults") or [])))
    return arguments | kwargs, defaults | (declared.get("kwonlydefaults") or {})


def choose(name: str, traces: Sequence[Trace], given: Mapping[str, Any]) -> list[Trace]:
    """The trace for these arguments and the function's defaults, then any that have the same types."""
    require(traces, f"Function {name!r} was saved with no trace. Call it before you save the model")
    known = list(dict.fromkeys(key for trace in traces for key in [*trace.arguments, *trace.defaults]))
    for key in given:
        require(key in known, f"{name} has no argument {key!r}{suggestion(str(key), known)}; it has {known}")
    costs = {trace: cost for trace in traces if (cost := _cost(trace, given)) is not None}
    best = [trace for trace in costs if costs[trace] == min(costs.values())]
    if widest := [trace for trace in best if all(_covers(trace, other) for other in best)]:
        return widest
    values = f"arguments={dict(given)} and its defaults" if given else "its defaults"
    cause = f"{len(set(map(str, best)))} traces that fit" if best else "no trace that fits"
    options = "".join(f"\n  {name}{text}" for text in dict.fromkeys(map(str, best or traces)))
    raise InvalidArgumentError(
        f"{name} has {cause} {values}. Pick one with `arguments`, "
        f"by its Python values or a tx.TensorSpec for a tensor:{options}"
    )


def _cost(trace: Trace, given: Mapping[str, Any]) -> tuple[int, int] | None:
    """How many of the given values, then of the defaults, are not quite the trace's. None if one misfits."""
    values = {**trace.defaults, **trace.arguments}
    if not all(key in values and _fits(values[key], value) for key, value in given.items()):
        return None
    inexact = 0
    for key, default in trace.defaults.items():
        saved = values[key]
        if key in given or (not slots(saved) and _fits(saved, default)):
            continue
        if not slots(saved) and not (default is None and saved is False):  # Keras's `training`.
            return None
        inexact += 2 if slots(saved) else 1
    return sum(len(slots(values[key])) for key in given), inexact


def _fits(saved: Any, given: Any) -> bool:
    if isinstance(saved, Slot):
        if hasattr(given, "dtype") and not isinstance(given, np.ndarray | np.generic):
            return _includes(saved.spec, _spec_of(given))
        array = as_tensor(given, saved.spec)
        return array is not None and getattr(given, "dtype", array.dtype).kind in array.dtype.kind + "SU"
    if (items := parts(saved)) is None:
        return parts(given) is None and np.array_equal(saved, given)
    if (others := parts(given)) is None or others.keys() - items.keys():
        return False
    return all(_fits(x, others[key]) if key in others else bool(slots(x)) for key, x in items.items())


def as_tensor(value: Any, spec: TensorSpec) -> np.ndarray | None:
    """The value as a tensor of this type, if it can be one."""
    try:
        array = dtypes.convert(value, spec.dtype, "")
    except (InvalidArgumentError, TypeError):
        return None
    return array if _includes(spec, TensorSpec(array.shape, spec.dtype)) else None


def _spec_of(tensor: Any) -> TensorSpec:
    shape = tensor.shape
    return TensorSpec(None if shape is None or getattr(shape, "rank", 0) is None else (*shape,), tensor.dtype)


def _includes(wide: TensorSpec, narrow: TensorSpec) -> bool:
    if wide.dtype != narrow.dtype or wide.shape is None or narrow.shape is None:
        return wide.dtype == narrow.dtype and wide.shape is None
    return len(wide.shape) == len(narrow.shape) and all(
        a in (None, b) for a, b in zip(wide.shape, narrow.shape)
    )


def _covers(wide: Trace, narrow: Trace) -> bool:
    pairs = zip(slots(wide.arguments), slots(narrow.arguments))
    return wide.python_values() == narrow.python_values() and all(
        _includes(a.spec, b.spec) for (_, a), (_, b) in pairs
    )
