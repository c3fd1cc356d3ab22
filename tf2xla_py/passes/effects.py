"""Which nodes run though nothing reads them.

That depends on how TensorFlow runs the function that they are in:

| The function is | Besides what its results need, it runs |
| --- | --- |
| Called by its name, or by an `If`, `Case` or `While` that is not lowered | All stateful nodes |
| Called by a `PartitionedCall`, or a lowered `While`'s body | Its control outputs |
| A lowered branch | Its control outputs, if the `If` or `Case` is waited for |
| A lowered `While`'s condition | Nothing |

To lower a node is to rewrite it with `Switch` and `Merge`, which `tf.cond` and `tf.while_loop` ask for.
"""

import dataclasses
from collections.abc import Callable

from tf2xla_py.graph import CALL_OPS, Function, FunctionRef, Node
from tf2xla_py.passes.prune import reachable
from tf2xla_py.passes.tf1 import enclosed
from tf2xla_py.registry import KERNELS, schema_of


def changes_state(node: Node) -> bool:
    """Whether the op itself may change what another node sees, whatever its functions do."""
    if (schema := schema_of(node.op)) is None:
        return True
    # Two ops have no kernel to say that they only read. A model whose `inputs` lie past them waits for them.
    read_only = KERNELS[node.op].read_only if node.op in KERNELS else node.op in ("RandomCrop", "Timestamp")
    return not read_only and (schema.stateful or any(arg.is_ref for arg in schema.inputs))


def all_effects(function: Function) -> tuple[str, ...]:
    """The control outputs, and every stateful node."""
    stateful = [
        name for name, node in function.nodes.items() if getattr(schema_of(node.op), "stateful", False)
    ]
    return tuple(dict.fromkeys([*function.effects, *stateful]))


def awaited(op: str, function: Function) -> list[str]:
    """What a call waits for. A node in a TF1 loop or branch would pass its frame, or its deadness, on."""
    names, inner = all_effects(reachable(function) if op in CALL_OPS else function), enclosed(function.nodes)
    return [name for name in names if name in function.effects or name not in inner]


def has_enclosed_effect(function: Function) -> bool:
    return any(changes_state(function.nodes[name]) for name in enclosed(function.nodes))


def as_lowered(function: Function, trim: Callable[[FunctionRef, bool], FunctionRef]) -> Function:
    """Gives each lowered node the functions that `trim` makes, told whether their control outputs run."""
    lowered = [node for node in function.nodes.values() if node.attrs.get("_lower_using_switch_merge")]
    if not lowered:
        return function
    nodes = dict(function.nodes)
    waited_for = {*function.effects, *(tensor.node for tensor in function.results)}
    waited_for.update(name for node in nodes.values() for name in node.after)
    for node in lowered:
        attrs = dict(node.attrs)
        for key, value in node.attrs.items():
            runs = key == "body" or (key != "cond" and node.name in waited_for)
            if isinstance(value, FunctionRef):
                attrs[key] = trim(value, runs)
            elif key == "branches":
                attrs[key] = tuple(trim(branch, runs) for branch in value)
        nodes[node.name] = dataclasses.replace(node, attrs=attrs)
    return dataclasses.replace(function, nodes=nodes)
