"""Calls a function of a TF2 SavedModel from its graph, so that the function becomes a signature."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tf2xla_py import dtypes
from tf2xla_py.errors import InvalidArgumentError, ModelFileError, UnsupportedOpError, require, suggestion
from tf2xla_py.formats import saver, tables, traces
from tf2xla_py.formats.graph_writer import legal_names
from tf2xla_py.formats.objects import Objects
from tf2xla_py.formats.structures import Composite, parts, slots
from tf2xla_py.formats.traces import Trace
from tf2xla_py.graph import TABLE_OPS, FunctionRef, GraphData, Node, Signature, Tensor, TensorSpec, table_name
from tf2xla_py.graph.names import Names
from tf2xla_py.graph.types import result_types

CALL = "__call__"


def listed(graph: GraphData) -> dict[str, list[Trace]]:
    """The functions that can be called, by their paths."""
    objects = graph.origin and graph.origin.objects
    found = {path: objects.traces(id) for path, id in objects.functions().items()} if objects else {}
    return {path: saved for path, saved in found.items() if saved}


def chosen(
    graph: GraphData,
    signature: str | None = None,
    function: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    has_outputs: bool = False,
) -> GraphData:
    """A graph whose only signature is the function asked for. The same graph, if none is."""
    if function is not None or arguments is not None:
        require(signature is None, "A signature has no `function` or `arguments`; pass it or them")
        require(isinstance(function, str | None), f"`function` must be a name, got {function!r}")
        require(isinstance(arguments, Mapping | None), f"`arguments` must be a dict, got {arguments!r}")
        return _called(graph, CALL if function is None else function, arguments or {})
    if signature is not None or graph.signatures or not graph.origin:
        return graph
    names = graph.origin.objects.functions()
    try:
        return _called(graph, CALL, {}) if CALL in names else graph
    except InvalidArgumentError:
        if has_outputs:  # They may be tensors of the graph itself.
            return graph
        raise


def _called(graph: GraphData, path: str, given: Mapping[str, Any]) -> GraphData:
    if graph.origin is None or not (objects := graph.origin.objects):
        raise InvalidArgumentError(f"There is no function {path!r}: only a SavedModel of TF2 has functions")
    if (id := objects.function_at(path)) is None:
        names = list(listed(graph))
        there = f"{names[:20]}{' and more' * (len(names) > 20)}" if names else "none"
        raise InvalidArgumentError(
            f"There is no function {path!r}{suggestion(path, names)}; there are {there}"
        )
    trace, *alike = traces.choose(path, objects.traces(id), given)
    graph = graph.snapshot()
    graph.signatures = {"serving_default": _Caller(graph, objects).signature(path, trace, alike, given)}
    return graph


class _Caller:
    """Adds calls to the graph, with nodes for the objects that they capture."""

    def __init__(self, graph: GraphData, objects: Objects) -> None:
        self._graph, self._objects = graph, objects
        self._names, self._made = Names(graph.nodes), dict[int, Tensor]()

    def signature(
        self, name: str, trace: Trace, alike: Sequence[Trace], given: Mapping[str, Any]
    ) -> Signature:
        places, keys = slots(trace.arguments), _input_keys(trace)
        inputs, specs, defaults = {}, {}, {}
        for key, (path, slot), dtype in zip(keys, places, self._types(trace, len(places))):
            require(
                dtype != dtypes.RESOURCE, f"Argument {key!r} of {name} is a variable, which cannot be fed"
            )
            inputs[key] = tensor = Tensor(self._claim(key))
            specs[tensor], attrs = (
                TensorSpec(slot.spec.shape, dtype),
                {"dtype": dtype, "shape": slot.spec.shape},
            )
            self._graph.nodes[tensor.node] = Node(tensor.node, "Placeholder", attrs=attrs)
            value = _at(path, {**trace.defaults, **given})
            if value is not None and (array := traces.as_tensor(value, specs[tensor])) is not None:
                defaults[tensor] = array
        call = self._call(name, trace, [*inputs.values()])
        results = slots(_named_results(trace.results))
        outputs = {key: Tensor(call, port) for port, (key, _) in enumerate(results)}
        specs |= {outputs[key]: slot.spec for key, slot in results if slot.spec.dtype != dtypes.UNKNOWN}
        spellings = [[path for path, _ in places], *map(_input_keys, alike)]
        aliases = {
            alias: key for names in spellings for alias, key in zip(names, keys) if alias not in inputs
        }
        return Signature(inputs, outputs, specs, () if outputs else (call,), defaults, True, aliases)

    def _claim(self, name: str) -> str:
        """A name that TensorFlow allows too: `__call__` becomes `call`."""
        return self._names.claim(*legal_names([name.replace("__", "").lstrip("_") or "_"]).values())

    def _types(self, trace: Trace, count: int) -> list[Any]:
        if trace.function not in self._graph.functions:
            raise ModelFileError(
                f"The SavedModel lists the function {trace.function!r}, but does not have it"
            )
        types = [*self._graph.functions[trace.function].params.values()]
        if len(types) != count + len(trace.captures):
            raise UnsupportedOpError(f"The arguments {trace} are not the tensors that {trace.function} takes")
        return types

    def _call(self, name: str, trace: Trace, arguments: Sequence[Tensor] = ()) -> str:
        inputs = (*arguments, *map(self._captured, trace.captures))
        attrs: dict[str, Any] = {
            "f": FunctionRef(trace.function),
            "Tin": (*self._types(trace, len(arguments)),),
        }
        attrs["Tout"] = result_types(self._graph.functions[trace.function], self._graph)
        name = self._claim(name)
        self._graph.nodes[name] = Node(name, "StatefulPartitionedCall", inputs, attrs)
        return name

    def _captured(self, id: int) -> Tensor:
        if (tensor := self._made.get(id) or self._objects.tensor(id)) is not None:
            return tensor
        self._made[id] = Tensor("")  # A creator that captures its own resource finds no node.
        creator, initializer = (
            self._objects.method(id, name) for name in ("_create_resource", "_initialize")
        )
        if creator is None:
            raise UnsupportedOpError(
                f"The function captures {self._objects.path(id)!r}, which the graph lacks"
            )
        # No signature uses this resource, so it is made anew, as tf.saved_model.load does.
        name = self._call(self._objects.path(id), creator)
        self._made[id] = Tensor(name)
        if found := saver.table_behind(self._graph, Tensor(name)):
            taken = Names(table_name(node) for node in self._graph.nodes.values() if node.op in TABLE_OPS)
            attrs = {**found[0].attrs, "container": "", "shared_name": taken.claim(name)}
            tables.put(self._graph, name, dataclasses.replace(found[0], attrs=attrs), found[1])
            if initializer:
                self._graph.initializers += (self._call(f"{name}._initialize", initializer),)
        return Tensor(name)


def _input_keys(trace: Trace) -> list[str]:
    """The names that the tensors were traced with, if those tell them apart. Else their paths."""
    places = slots(trace.arguments)
    keys = [slot.name or path for path, slot in places]
    names = Names()
    return keys if len(set(keys)) == len(keys) else [names.claim(path) for path, _ in places]


def _at(path: str, value: Any) -> Any:
    """The part of a nested value at a path. It may be a list, which stands for one tensor."""
    for key, item in (parts(value) or {}).items():
        if path == key or path.startswith(f"{key}/"):
            return item if path == key else _at(path[len(key) + 1 :], item)
    return None


def _named_results(results: Any) -> Any:
    """Results with no keys are numbered, as a signature's are."""
    items = results if isinstance(results, list) else [results]
    if all(parts(item) is None or isinstance(item, Composite) for item in items):
        return {f"output_{index}": item for index, item in enumerate(x for x in items if x is not None)}
    return results
