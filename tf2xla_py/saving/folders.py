"""Writes a SavedModel's folder whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from tf2xla_py.errors import InvalidArgumentError, require

_GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
_PARTS = ("variables", "assets", "debug", "fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb")
_DRAFT = ".tf2xla-"


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder, whose files then take the place of the model in `folder`. Other files there stay."""
    refusal = f"Cannot save to {str(folder)!r}"
    try:
        target = Path(os.path.realpath(folder))
        if is_there := os.path.lexists(target):
            require(target.is_dir(), f"{refusal}: it is a file")
            is_empty = all(name.startswith(_DRAFT) for name in os.listdir(target))
            is_model = any((target / name).is_file() for name in _GRAPH_FILES)
            require(is_empty or is_model, f"{refusal}: the folder is neither empty nor a SavedModel")
        home = next(path for path in [target, *target.parents] if path.exists())
        (work := home / f"{_DRAFT}{secrets.token_hex(8)}").mkdir()
        try:
            (draft := work / "new").mkdir()
            yield draft
            if is_there:
                _exchange(target, draft, work / "old")
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                draft.rename(target)
        finally:
            if not os.path.exists(work / "old") or not any((work / "old").iterdir()):
                shutil.rmtree(work, ignore_errors=True)
    except OSError as error:
        raise InvalidArgumentError(f"{refusal}: {error.strerror or error}") from None


def _exchange(folder: Path, new: Path, old: Path) -> None:
    """The graph's file leaves first and comes last, so that no mix of the two is ever taken for a model."""
    old.mkdir()
    coming = sorted(os.listdir(new), key=_GRAPH_FILES.__contains__)
    leaving = [x for x in dict.fromkeys([*_GRAPH_FILES, *_PARTS, *coming]) if os.path.lexists(folder / x)]
    moves = [*((folder / x, old / x) for x in leaving), *((new / x, folder / x) for x in coming)]
    with contextlib.ExitStack() as undo:
        for source, destination in moves:
            source.rename(destination)
            undo.callback(destination.rename, source)
        undo.pop_all()
    shutil.rmtree(old, ignore_errors=True)
