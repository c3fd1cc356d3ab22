"""What a graph keeps of its SavedModel, to call its other functions and to be saved again."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from tf2xla_py.formats.checkpoint import Checkpoint
from tf2xla_py.formats.files import Held
from tf2xla_py.formats.objects import Objects
from tf2xla_py.formats.saver import Entry


@dataclasses.dataclass(frozen=True)
class Origin:
    file: Held
    tags: frozenset[str]
    objects: Objects
    checkpoint: Checkpoint
    entries: Mapping[str, Entry]
    """Where the checkpoint has each variable, by name."""
    other_files: Callable[[], Mapping[str, Held]]
    """The assets and the like, by their paths within the folder."""
    weights: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """The values that an .npz or a safetensors file gave in place of the checkpoint's."""
