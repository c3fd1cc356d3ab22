"""A model's nodes, those in loops and branches too, as the report lists them."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from tf2xla_py.graph import CALL_OPS, VARIABLE_OPS, Function, FunctionRef, Node, Tensor
from tf2xla_py.passes.library import Library

_PASS_ON = frozenset({"Identity", "IdentityN"})
_PLUMBING = _PASS_ON | VARIABLE_OPS | {"Const", "NoOp", "ReadVariableOp"}


@dataclasses.dataclass(eq=False)
class Entry:
    """A node in one use of its function, or one of that function's ends."""

    index: int
    name: str
    """In full, as `Model.hlo` has it."""
    node: Node
    is_end: bool = False
    inputs: list[tuple["Entry", int]] = dataclasses.field(default_factory=list)
    after: list["Entry"] = dataclasses.field(default_factory=list)
    bodies: dict[str, list["Entry"]] = dataclasses.field(default_factory=dict)
    """The functions that the node runs, by the attribute that names each."""
    types: dict[int, dict[str, None]] = dataclasses.field(default_factory=dict)
    """At each port, the types that came by, in order."""
    values: dict[int, str] = dataclasses.field(default_factory=dict)
    """At each port, the type and perhaps the elements, if `is_known`."""
    is_known: bool | None = None
    """Whether the outputs are settled at compile time. None if the translation never got here."""
    regions: set[int] = dataclasses.field(default_factory=set)
    """Positions in `Model.regions`, if the model has host steps."""
    is_on_host: bool = False
    host_runs: int = 0

    @property
    def outputs(self) -> dict[int, str]:
        return self.values or {port: ", ".join(types) for port, types in self.types.items()}

    @property
    def is_drawn(self) -> bool:
        return bool(self.bodies) or (not self.is_known and self.node.op not in _PLUMBING)

    def sources(self) -> Iterator["Entry"]:
        """The drawn entries that feed this one, past any Identity."""
        for source, port in self.inputs:
            while source.node.op in _PASS_ON and not source.is_drawn:
                source, port = source.inputs[port]
            if source.is_drawn:
                yield source


def place(entries: Iterable[Entry]) -> str:
    """Where these run, as in "host, regions 0-5". Empty if the model is one program."""
    entries = list(entries)
    numbers = sorted({number for entry in entries for number in entry.regions})
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda x: x[1] - x[0])]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    regions = [f"region{'s' * (len(numbers) > 1)} {spans}"] if numbers else []
    return ", ".join(["host"] * any(entry.is_on_host for entry in entries) + regions)


def without_calls(name: str) -> str:
    """A name without the scopes "StatefulPartitionedCall", which tell a reader nothing."""
    *scopes, last = name.split("/")
    return "/".join([*(scope for scope in scopes if scope not in CALL_OPS), last])


class Entries:
    """`all` has every entry at its index, `main` those of the model's own function."""

    def __init__(
        self, main: Function, library: Library, inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        self.all: list[Entry] = []
        self.inner: dict[tuple[Entry | None, Node], Entry] = {}
        """By the entry that runs the node's function, and the node."""
        self._library = library
        self.main = self._add_function(main, None, [Node(name, "Input") for name in inputs], outputs)

    def short_names(self) -> list[str]:
        """Each entry's name without calls, and without the scopes that hold all of the drawn nodes."""
        names = [without_calls(entry.name) for entry in self.all]
        scopes = [name.split("/")[:-1] for name, e in zip(names, self.all) if e.is_drawn and not e.is_end]
        shared = itertools.takewhile(lambda level: len(set(level)) == 1, zip(*scopes))
        prefix = "".join(f"{level[0]}/" for level in shared)
        return [name.removeprefix(prefix) for name in names]

    def _add_function(
        self, function: Function, caller: Entry | None, params: Sequence[Node], results: Sequence[str]
    ) -> list[Entry]:
        entries: list[Entry] = []

        def add(node: Node, is_end: bool) -> Entry:
            entry = Entry(len(self.all), f"{caller.name}/{node.name}" if caller else node.name, node, is_end)
            self.all.append(entry)
            entries.append(entry)
            return entry

        def source(tensor: Tensor) -> tuple[Entry, int]:
            return (fed[tensor], 0) if tensor in fed else (nodes[tensor.node], tensor.port)

        fed = {tensor: add(node, is_end=True) for tensor, node in zip(function.params, params)}
        nodes = {
            name: add(node, is_end=False)
            for name, node in function.nodes.items()
            if node.op != "NoOp" or Tensor(name) not in fed  # What is left of a node that a feed replaces.
        }
        for entry in nodes.values():
            entry.inputs = list(map(source, entry.node.inputs))
            entry.after = [nodes[name] for name in entry.node.after if name in nodes]
            self.inner[caller, entry.node] = entry
            for role, body in self._bodies(entry.node):
                arguments = [Node(tensor.node, "Argument") for tensor in body.params]
                names = [f"result {position}" for position in range(len(body.results))]
                entry.bodies[role] = self._add_function(body, entry, arguments, names)
        for name, tensor in zip(results, function.results):
            add(Node(name, "Result" if caller else "Output"), is_end=True).inputs = [source(tensor)]
        return entries

    def _bodies(self, node: Node) -> list[tuple[str, Function]]:
        """A function that serves as several branches comes up once."""
        roles: dict[Function, list[str]] = {}
        for key, value in node.attrs.items():
            for position, ref in enumerate(value if isinstance(value, tuple) else [value]):
                if isinstance(ref, FunctionRef) and ref.name in self._library:
                    role = f"{key}[{position}]" if isinstance(value, tuple) else key
                    roles.setdefault(self._library[ref.name], []).append(role)
        return [(", ".join(names), function) for function, names in roles.items()]
