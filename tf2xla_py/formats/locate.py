"""From the path that a user has to the file with the graph, and to its checkpoint."""

import ntpath
import os
from pathlib import Path, PureWindowsPath

from tf2xla_py.errors import ModelFileError, suggestion
from tf2xla_py.formats import protos, table
from tf2xla_py.formats.checkpoint import files_of, prefix_of
from tf2xla_py.formats.files import USE_KERAS, about, opened, refuse_foreign

_STATE_FILE = "checkpoint"


def graph_file(path: Path) -> tuple[Path, Path | None]:
    """The file that holds the graph and, if `path` names one, the prefix of a checkpoint."""
    with about(path):
        if path.is_dir():
            return _in_folder(path)
        if _is_state_file(path) and (prefix := _latest(path.parent)):
            return _with_graph(prefix)
        if path.is_file() and not _holds_weights(path):
            return path, None
        prefix = prefix_of(path)
        if path.suffix.lower() != ".meta" and (files_of(prefix) or _meta_of(prefix)):
            return _with_graph(prefix)
        siblings = os.listdir(path.parent) if path.parent.is_dir() else []
        raise ModelFileError(f"there is no such file or folder{suggestion(path.name, siblings)}")


def checkpoint_prefix(path: Path) -> Path:
    """The prefix for a checkpoint's folder, a SavedModel's folder, one of the files or the prefix itself."""
    with about(path):
        prefix: Path | None = prefix_of(path)
        if path.is_dir():
            prefix = variables_of(path) if _saved_model(path) else _latest(path)
        elif _is_state_file(path):
            prefix = _latest(path.parent)
        if not prefix or not files_of(prefix):
            raise ModelFileError("there is no such checkpoint. Pass a prefix such as 'folder/model.ckpt-100'")
        return prefix


def variables_of(folder: Path) -> Path:
    """The prefix of a SavedModel's checkpoint."""
    return folder / "variables" / "variables"


def _is_state_file(path: Path) -> bool:
    return path.name == _STATE_FILE and path.is_file()


def _holds_weights(path: Path) -> bool:
    """A V1 checkpoint can have any name."""
    with path.open("rb") as file:
        return table.is_table(file) or (prefix_of(path) != path and path.suffix.lower() != ".meta")


def _in_folder(folder: Path) -> tuple[Path, Path | None]:
    versions = [path for path in folder.iterdir() if path.name.isdecimal() and path.is_dir()]
    for candidate in [folder, *sorted(versions, key=lambda path: int(path.name), reverse=True)]:
        if file := _saved_model(candidate):
            return file, None
    if prefix := _latest(folder):
        return _with_graph(prefix)
    if (folder / "config.json").exists() and any(folder.glob("*.h5")):
        raise ModelFileError(f"it is a Keras model. {USE_KERAS}")
    graphs = _with_suffix(folder, ".pb", ".pbtxt", ".meta") + sorted(folder.glob("*/saved_model.pb*"))
    for path in () if graphs else _with_suffix(folder, ".keras", ".h5", ".safetensors", ".tflite", ".onnx"):
        with opened(path) as stream:
            refuse_foreign(stream.read(512))
    names = [str(path.relative_to(folder)) for path in graphs]
    advice = f"Pass one of its files: {', '.join(names[:10])}" if names else "Pass the model's own folder"
    raise ModelFileError(f"the folder has no saved_model.pb and no checkpoint. {advice}")


def _saved_model(folder: Path) -> Path | None:
    files = _with_suffix(folder, ".pb", ".pbtxt")
    return next((path for path in files if path.stem.lower() == "saved_model"), None)


def _latest(folder: Path) -> Path | None:
    """The checkpoint that the folder's state file names, else its only one."""
    recorded = ""
    if _is_state_file(state := folder / _STATE_FILE):
        with opened(state) as file:
            recorded = protos.parse_text("CheckpointState", file.read()).model_checkpoint_path
    for place in _places(recorded.partition("-?????-of-")[0], folder):
        if place != state and files_of(place):
            return place
    candidates = {prefix_of(path) for path in folder.iterdir() if prefix_of(path) != path}
    prefixes = sorted(prefix for prefix in candidates if files_of(prefix))
    advice = (
        f"Pass one of: {', '.join(p.name for p in prefixes)}" if prefixes else "Pass a checkpoint's prefix"
    )
    if recorded:
        raise ModelFileError(f"the checkpoint file names {recorded!r}, which is not in its folder. {advice}")
    if len(prefixes) > 1:
        raise ModelFileError(f"nothing says which of its checkpoints is the latest. {advice}")
    return prefixes[0] if prefixes else None


def _places(recorded: str, folder: Path) -> list[Path]:
    """Where a state file's path may lead, best first. Nothing outside its folder is read."""
    path, home = PureWindowsPath(ntpath.normpath(recorded)), PureWindowsPath(os.path.abspath(folder))
    if not (path.anchor or "://" in recorded):
        path = PureWindowsPath(ntpath.normpath(home / path))
    elif not path.is_relative_to(home):  # The folder has moved, so only the end of the path still holds.
        endings = [path.parts[start:] for start in range(1, len(path.parts))]
        return [folder.joinpath(*parts) for parts in endings if ".." not in parts]
    return [folder.joinpath(*path.relative_to(home).parts)] if home in path.parents else []


def _with_graph(prefix: Path) -> tuple[Path, Path | None]:
    """A checkpoint's own .meta file, else the only one in its folder: training often writes it just once."""
    if meta := _meta_of(prefix):
        return meta, None
    metas = _with_suffix(prefix.parent, ".meta")
    if len(metas) != 1:
        raise ModelFileError(
            "it is a checkpoint, which has weights but no graph. "
            "Load the graph (.meta, .pb or .pbtxt) with checkpoint= naming this, or export a SavedModel"
        )
    return metas[0], prefix


def _meta_of(prefix: Path) -> Path | None:
    metas = _with_suffix(prefix.parent, ".meta") if prefix.parent.is_dir() else []
    return next((path for path in metas if path.stem == prefix.name), None)


def _with_suffix(folder: Path, *suffixes: str) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in suffixes and path.is_file())
