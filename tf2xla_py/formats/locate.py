"""From the path that a user has to the file with the graph, and to its checkpoint."""

import os
from pathlib import Path, PureWindowsPath

from tf2xla_py.errors import ModelFileError, suggestion
from tf2xla_py.formats import protos, table
from tf2xla_py.formats.checkpoint import files_of, prefix_of
from tf2xla_py.formats.files import about, opened

_STATE_FILE = "checkpoint"


def graph_file(path: Path) -> tuple[Path, Path | None]:
    """The file that holds the graph and, if `path` names one, the prefix of a checkpoint."""
    with about(path):
        if folder := _as_folder(path):
            return _in_folder(folder)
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
        if folder := _as_folder(path):
            prefix = variables_of(folder) if _saved_model(folder) else _latest(folder)
        if not prefix or not files_of(prefix):
            raise ModelFileError("there is no such checkpoint. Pass a prefix such as 'folder/model.ckpt-100'")
        return prefix


def variables_of(folder: Path) -> Path:
    """The prefix of a SavedModel's checkpoint."""
    return folder / "variables" / "variables"


def _as_folder(path: Path) -> Path | None:
    """A `checkpoint` state file stands for its folder."""
    return path if path.is_dir() else path.parent if path.name == _STATE_FILE and path.is_file() else None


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
        raise ModelFileError(
            "it is a Keras model. Load it in Keras and write a SavedModel with `model.export`"
        )
    graphs = _with_suffix(folder, ".pb", ".pbtxt", ".meta") + sorted(folder.glob("*/saved_model.pb*"))
    names = [str(path.relative_to(folder)) for path in graphs]
    advice = f"Pass one of its files: {', '.join(names[:10])}" if names else "Pass the model's own folder"
    raise ModelFileError(f"the folder has no saved_model.pb and no checkpoint. {advice}")


def _saved_model(folder: Path) -> Path | None:
    files = _with_suffix(folder, ".pb", ".pbtxt")
    return next((path for path in files if path.stem.lower() == "saved_model"), None)


def _latest(folder: Path) -> Path | None:
    """The checkpoint that the folder's state file names, else its only one."""
    state = folder / _STATE_FILE
    if state.is_file():
        with opened(state) as file:
            recorded = protos.parse_text("CheckpointState", file.read()).model_checkpoint_path
        # The path is often absolute, and from another machine. Nothing outside this folder is read.
        name = PureWindowsPath(recorded).name.partition("-?????-of-")[0]
        if name not in ("", ".", "..", _STATE_FILE) and files_of(folder / name):
            return folder / name
    candidates = {prefix_of(path) for path in folder.iterdir() if prefix_of(path) != path}
    prefixes = sorted(prefix for prefix in candidates if files_of(prefix))
    if len(prefixes) > 1:
        names = ", ".join(prefix.name for prefix in prefixes)
        raise ModelFileError(f"nothing says which of its checkpoints is the latest. Pass one of: {names}")
    return prefixes[0] if prefixes else None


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
