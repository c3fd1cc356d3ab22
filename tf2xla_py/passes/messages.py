"""Lets a model run that computes strings only to put them into its messages."""

import dataclasses

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.graph import Function, Node

_FORMATTERS = ("StringFormat", "AsString", "StringJoin")


def fix_messages(function: Function) -> Function:
    """Replaces each formatted string that only ends up in messages by a constant: its template."""
    nodes = function.nodes
    if not (made := {name for name, node in nodes.items() if node.op in _FORMATTERS}):
        return function
    others = [node for node in nodes.values() if node.op not in ("Assert", "Print", "PrintV2")]
    reads = [(node.name, t) for node in others for t in node.inputs]
    # `Print` passes its first input on.
    reads += [("", t) for node in nodes.values() if node.op == "Print" for t in node.inputs[:1]]
    reads += [("", t) for t in function.results]
    while needed := {t.node for reader, t in reads if t.node in made and reader not in made}:
        made -= needed
    return dataclasses.replace(function, nodes={**nodes} | {name: _template(nodes[name]) for name in made})


def _template(node: Node) -> Node:
    attrs = {"value": np.array(node.attrs.get("template", "..."), object), "dtype": dtypes.STRING}
    return Node(node.name, "Const", attrs=attrs, after=node.after)
