"""Gives each stateful random op a counter of its own, as each of TensorFlow's kernel instances has one.

TensorFlow makes a kernel for every place where a function is called, looped over or branched to, unless it
does not inline that function. So a function with random ops is copied here for each node that runs it.
The random ops in the copy also learn whether that node is in a `jit_compile=True` function.
"""

import dataclasses
import functools
from typing import Any

from tf2xla_py.graph import COMPILED, Function, FunctionRef, Node
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.marks import COUNTER, SITE, has_seeds, is_compiled, is_random

Site = tuple[str, ...]


def assign_counters(main: Function, library: Library) -> tuple[Function, int]:
    """Also returns how many counters there are. Counter 0 is for the draws of all other nodes."""
    counters: dict[Site, int] = {}

    @functools.cache
    def draws(function: Function) -> list[Node]:
        nodes = function.nodes.values()
        return [node for node in nodes if is_random(node.op) or any(map(draws, library.callees(node)))]

    def visit(function: Function, outer: Site, in_xla: bool) -> Function:
        nodes = dict(function.nodes)
        for node in draws(function):
            site = node.attrs.get(SITE, (*outer, node.name))
            compiled = in_xla or is_compiled(function.attrs) or is_compiled(node.attrs)
            attrs = {name: copy(value, (*site, name), compiled) for name, value in node.attrs.items()}
            if compiled:
                attrs[COMPILED] = True
            if has_seeds(node.op):
                attrs[COUNTER] = counters.setdefault(site, len(counters) + 1)
            nodes[node.name] = dataclasses.replace(node, attrs=attrs)
        return dataclasses.replace(function, nodes=nodes)

    def copy(value: Any, site: Site, in_xla: bool) -> Any:
        if type(value) is tuple:
            return tuple(copy(item, (*site, str(index)), in_xla) for index, item in enumerate(value))
        if type(value) is FunctionRef and value.name in library and draws(library[value.name]):
            name = library.add_copy(visit(library[value.name], site, in_xla))
            return dataclasses.replace(value, name=name)
        return value

    return visit(main, (), in_xla=False), len(counters) + 1
