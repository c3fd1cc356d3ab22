"""Finds the variables that are a random generator's state, as in Keras 3 and `tf.random.Generator`.

Such a variable seeds a random op, the graph updates it, and nothing else depends on it. A step count that
also sets a learning rate is not one.
"""

import functools
from collections.abc import Collection, Sequence

from tf2xla_py.graph import VARIABLE_OPS, Function, FunctionRef, Node, Tensor, variable_name
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.marks import seed_inputs

Sources = frozenset[str]
"""The variables that a tensor depends on, other than as seeds."""
_NONE: Sources = frozenset()


def generator_states(main: Function, library: Library, candidates: Collection[str]) -> set[str]:
    seeding: set[str] = set()
    updated: set[str] = set()
    escaping: set[str] = set()

    @functools.cache
    def visit(function: Function, args: tuple[Sources, ...]) -> list[Sources]:
        # A function's parameters are the last inputs of the node that runs it.
        sources = dict(zip(reversed(list(function.params)), reversed(args)))
        for node in function.nodes.values():
            inputs = tuple(sources.get(tensor, _NONE) for tensor in node.inputs)
            sources.update((Tensor(node.name, port), x) for port, x in enumerate(outputs(node, inputs)))
        return [sources.get(tensor, _NONE) for tensor in function.results]

    def outputs(node: Node, inputs: tuple[Sources, ...]) -> Sequence[Sources]:
        if node.op in VARIABLE_OPS:
            return [frozenset({variable_name(node)}).intersection(candidates)]
        if node.op == "IdentityN":
            return inputs
        body, cond = node.attrs.get("body"), node.attrs.get("cond")
        if isinstance(body, FunctionRef) and isinstance(cond, FunctionRef):
            while (wider := _merge([inputs, visit(library[body.name], inputs)])) != inputs:
                inputs = wider
            escaping.update(*visit(library[cond.name], inputs))
            return inputs
        if callees := library.callees(node):
            escaping.update(*inputs[: len(inputs) - len(callees[0].params)])  # The choice of a branch.
            return _merge([visit(callee, inputs) for callee in callees])
        if inputs and node.op != "Assert" and library.has_effect(node):
            updated.update(inputs[0])
            escaping.update(_NONE.union(*inputs) - inputs[0])
        seeds = seed_inputs(node.op)
        seeding.update(*(x for index, x in enumerate(inputs) if index in seeds))
        others = _NONE.union(*(x for index, x in enumerate(inputs) if index not in seeds))
        return [others] * len(node.output_types()) if others else []

    if candidates:
        escaping.update(*visit(main, ()))
    # Keras's are known by name too, as the random op may be hidden in an XlaCallModule.
    return {name for name in updated if name in seeding - escaping or "seed_generator_state" in name}


def _merge(lists: Sequence[Sequence[Sources]]) -> tuple[Sources, ...]:
    return tuple(_NONE.union(*choices) for choices in zip(*lists))
