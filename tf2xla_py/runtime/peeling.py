"""Loop peeling for a decoder, which is on the host only as its list grows for as long as data says.

Its first steps run as one region, whose lists have room for so many. That saves a dispatch for each.
"""

import dataclasses
from typing import Any

import jax

from tf2xla_py import dtypes
from tf2xla_py.errors import DynamicShapeError
from tf2xla_py.graph import Function, Node, Tensor
from tf2xla_py.registry import Value
from tf2xla_py.runtime.host import HostContext
from tf2xla_py.runtime.region import Region, SizedByData
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.values import is_traced

STEPS = 64


class Peeled(Region):
    """From a loop's variables to those after at most `STEPS` steps."""

    def __init__(self, source: Source, loop: Node) -> None:
        ports = range(len(loop.inputs))
        params = {Tensor(f"{loop.name}/input", port): dtypes.UNKNOWN for port in ports}
        node = dataclasses.replace(loop, inputs=tuple(params), attrs={**loop.attrs, "_peel": STEPS}, after=())
        function = Function(loop.name, params, {node.name: node}, tuple(Tensor(node.name, i) for i in ports))
        super().__init__(source, function, whole=False)
        self._is_refused = False
        self._tree: Any = None

    def __call__(self, ctx: HostContext, values: list[Value]) -> list[Value]:
        """It takes no step for lists that would need another program, or where a gradient may be wanted."""
        if self._is_refused:
            return values
        leaves, tree = jax.tree.flatten((values, self.state_for(values, ctx.state)))
        self._tree = tree if self._tree is None else self._tree
        if tree != self._tree or (any(map(is_traced, leaves)) and not ctx.visits_regions):
            return values
        before = dict(ctx.state)
        try:
            results = ctx.run_region(self, values)
        except (SizedByData, DynamicShapeError):
            self._is_refused = True
            return values
        if ctx.visits_regions:  # Those of the body are to be visited too.
            ctx.state, results = before, values
        return results
