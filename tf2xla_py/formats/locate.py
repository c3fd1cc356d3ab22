"""From the path that a user has to the file with the graph, and to its checkpoint."""

import os
from pathlib import Path, PureWindowsPath

from tf2xla_py.errors import ModelFileError, suggestion
from tf2xla_py.formats import protos
from tf2xla_py.formats.checkpoint import files_of, prefix_of
from tf2xla_py.formats.files import WEIGHTS_ONLY, about, opened

_STATE_FILE = "checkpoint"


def graph_file(path: Path) -> tuple[Path, Path | None]:
    """The file that holds the graph and, if `path` names one, the prefix of a checkpoint."""
    with about(path):
        if path.is_dir():
            return _in_folder(path)
        if path.name == _STATE_FILE and path.is_file():
            return _in_folder(path.parent)
        prefix = prefix_of(path)
        is_meta = path.suffix.lower() == ".meta"
        if path.is_file() and (is_meta or (path == prefix and not _meta_of(prefix))):
            return path, None
        if not is_meta and (_meta_of(prefix) or files_of(prefix)):
            return _with_graph(prefix)
        siblings = os.listdir(path.parent) if path.parent.is_dir() else []
        raise ModelFileError(f"there is no such file or folder{suggestion(path.name, siblings)}")


def checkpoint_prefix(path: Path) -> Path:
    """The prefix for a checkpoint's folder, a SavedModel's folder, one of the files or the prefix itself."""
    with about(path):
        if path.name == _STATE_FILE and path.is_file():
            path = path.parent
        if not path.is_dir():
            prefix = path if files_of(path) and not path.is_file() else prefix_of(path)
        elif _saved_model(path):
            prefix = variables_of(path)
        else:
            prefix = _latest(path) or path / _STATE_FILE
        if (path.is_dir() and prefix.name == _STATE_FILE and prefix.is_file()) or not files_of(prefix):
            raise ModelFileError("there is no checkpoint here. Pass a prefix such as 'folder/model.ckpt-100'")
        return prefix


def variables_of(folder: Path) -> Path:
    """The prefix of a SavedModel's checkpoint."""
    return folder / "variables" / "variables"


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
        name = PureWindowsPath(recorded).name.removesuffix("-?????-of-" + recorded[-5:])
        if name not in ("", "..", _STATE_FILE) and "\0" not in name and files_of(folder / name):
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
        raise ModelFileError(WEIGHTS_ONLY)
    return metas[0], prefix


def _meta_of(prefix: Path) -> Path | None:
    metas = _with_suffix(prefix.parent, ".meta") if prefix.parent.is_dir() else []
    return next((path for path in metas if path.stem == prefix.name), None)


def _with_suffix(folder: Path, *suffixes: str) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in suffixes and path.is_file())
