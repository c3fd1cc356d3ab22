"""Puts one tensor in the place of another."""

import dataclasses
from collections.abc import Collection

from tf2xla_py import dtypes
from tf2xla_py.builder.draft import Draft
from tf2xla_py.builder.facts import combined
from tf2xla_py.builder.inference import RECORDED
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.graph import Node, Tensor, TensorSpec
from tf2xla_py.passes.order import postorder


def replace(draft: Draft, old: Tensor, new: Tensor, readers: Collection[str]) -> None:
    """`readers` are the nodes that are to read `new`. A refusal leaves the graph as it was."""
    before, after = draft.facts(old), draft.facts(new)
    refusal = f"{old} is {before}, so {new} cannot replace it"
    is_typed = dtypes.UNKNOWN not in (before.dtype, after.dtype)
    require(before.dtype == after.dtype or not is_typed, f"{refusal}: that is {dtypes.name(after.dtype)}")
    ancestors = draft.ancestors_since(new.node, old.node)
    if cycle := set(readers).intersection(ancestors):
        raise InvalidArgumentError(
            f"{new} cannot replace {old}: that would make a cycle, as it needs {min(cycle)!r}, "
            f"which reads {old}. To insert ops after a tensor, pass a function: g.replace(y, lambda y: y * 2)"
        )
    if (
        combined(after.shape, before.shape) != after.shape
        or combined(before.shape, after.shape) != after.shape
    ):
        try:
            _reshape_descendants(draft, readers, old, new)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{refusal}: that is {after}. {error}") from None
    else:
        _reroute(draft, readers, old, new)
        draft.forget(readers if after != before else ())
    draft.ranks.update({name: min(draft.ranks[name], draft.ranks[old.node]) for name in ancestors})

    node, is_output = (
        draft.data.nodes[old.node],
        any(old in x.outputs.values() for x in draft.data.signatures.values()),
    )
    if (is_output or not readers) and node.inputs and len(draft.outputs(old.node)) == 1:
        _hand_name_over(draft, node, new)
    else:
        _move_outputs(draft, {old: new})
        draft.revive([new.node])
        draft.drop_unread([old.node])


def _reroute(draft: Draft, readers: Collection[str], old: Tensor, new: Tensor) -> None:
    for node in [draft.data.nodes[name] for name in readers]:
        draft.put(dataclasses.replace(node, inputs=tuple(new if x == old else x for x in node.inputs)))


def _reshape_descendants(draft: Draft, readers: Collection[str], old: Tensor, new: Tensor) -> None:
    """Infers all that follows again, without the shapes that the file has for it."""
    names = postorder(readers, draft.readers.__getitem__)[::-1]
    nodes = [draft.data.nodes[name] for name in names]
    try:
        for node in nodes:
            if not node.attrs.keys().isdisjoint(RECORDED):
                draft.put(
                    dataclasses.replace(
                        node, attrs={k: x for k, x in node.attrs.items() if k not in RECORDED}
                    )
                )
        _reroute(draft, readers, old, new)
        draft.forget(names)
        for name in names:
            draft.outputs(name, strict=True)
    except BaseException:
        for node in nodes:
            draft.put(node)
        draft.forget(names)
        draft.drop_unread(draft.retired & {new.node})
        raise
    changed = set(names)
    _move_outputs(
        draft, {t: t for x in draft.data.signatures.values() for t in x.outputs.values() if t.node in changed}
    )


def _hand_name_over(draft: Draft, node: Node, new: Tensor) -> None:
    """Callers fetch a result by its name, so that stays: the node gets another, and an Identity its place."""
    old, moved = Tensor(node.name), dataclasses.replace(node, name=draft.unique(node.name))
    draft.put(moved)
    draft.ranks[moved.name] = draft.ranks[node.name]
    draft.outputs(moved.name)
    _reroute(draft, draft.readers_of(old), old, Tensor(moved.name))
    draft.put(Node(node.name, "Identity", (new,), {"T": draft.facts(new).dtype}))
    draft.forget([node.name])
    _move_outputs(draft, {old: old})
    draft.drop_unread([moved.name])


def _move_outputs(draft: Draft, moves: dict[Tensor, Tensor]) -> None:
    """The signatures' outputs become these tensors, with the shapes that they have now."""
    signatures = dict(draft.data.signatures)
    for key, signature in signatures.items():
        moved = {moves[x]: draft.facts(moves[x]) for x in signature.outputs.values() if x in moves}
        specs = {
            x: TensorSpec(facts.shape, facts.dtype)
            for x, facts in moved.items()
            if x not in signature.inputs.values()
        }
        outputs = {name: moves.get(x, x) for name, x in signature.outputs.items()}
        signatures[key] = dataclasses.replace(signature, outputs=outputs, specs={**signature.specs, **specs})
    draft.data.signatures = signatures
