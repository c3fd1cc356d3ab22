"""A model and its state as a SavedModel."""

from pathlib import Path

from tf2xla_py.graph import Signature
from tf2xla_py.runtime.family import Family
from tf2xla_py.saving import again, anew, folders


def save(folder: Path, family: Family, ends: Signature) -> None:
    """`ends` is the signature of a graph that has no SavedModel of its own."""
    family = family.copy()  # Calls may go on meanwhile.
    with folders.replacing(folder) as draft:
        if not (family.graph.origin and again.write(draft, family, family.graph.origin)):
            anew.write(draft, family, ends)
