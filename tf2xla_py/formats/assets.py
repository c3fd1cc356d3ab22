"""The files that a graph reads, such as vocabularies. Only those in the model's own folder are opened."""

import contextlib
import os
from pathlib import Path, PureWindowsPath

import numpy as np

from tf2xla_py import dtypes
from tf2xla_py.errors import ModelFileError
from tf2xla_py.formats import protos
from tf2xla_py.formats.files import Held
from tf2xla_py.formats.protos import Message
from tf2xla_py.graph import GraphData, Node, Tensor

_OTHER_FILES = ("assets/**/*", "assets.extra/**/*", "*.pb", "*.pbtxt")
_REWRITTEN = ("saved_model", "fingerprint")


def bind(graph: GraphData, meta_graph: Message, assets: "Assets") -> None:
    """Gives each tensor that is declared as an asset the path that its file has now."""
    graph.read_asset = assets.read
    for asset in _declared(meta_graph):
        if (name := Tensor.parse(asset.tensor_info.name).node) in graph.nodes:
            path = np.array(os.fsencode(assets.folder / "assets" / asset.filename), object)
            attrs = {"dtype": dtypes.STRING, "value": path}
            graph.nodes[name] = Node(name, "Const", attrs=attrs, after=graph.nodes[name].after)


def _declared(meta_graph: Message) -> list[Message]:
    if meta_graph.asset_file_def or "saved_model_assets" not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    return [
        item.AssetFileDef if item.HasField("AssetFileDef") else protos.parse("AssetFileDef", item.value)
        for item in meta_graph.collection_def["saved_model_assets"].any_list.value
    ]


class Assets:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.abspath(folder))
        self._stands_for: dict[Path, str] = {}
        self._held: dict[Path, Held] = {}
        self._links: list[Path] = []

    def hold(self) -> None:
        """Keeps a SavedModel's other files for later, when the folder may be gone."""
        with contextlib.suppress(OSError):
            paths = [path for pattern in _OTHER_FILES for path in self.folder.glob(pattern) if path.is_file()]
            paths = [
                path for path in paths if path.parent != self.folder or path.stem.lower() not in _REWRITTEN
            ]
            self._held = {path: Held(path) for path in paths if self._is_inside(path)}
            self._links = [
                x for x in paths if x not in self._held and x.is_relative_to(self.folder / "assets")
            ]

    def files(self) -> dict[str, Held]:
        for path in self._links:
            raise _leads_out(path)
        return {str(path.relative_to(self.folder)): file for path, file in self._held.items()}

    def read(self, recorded: str) -> bytes:
        if (path := self._find(recorded)) not in self._held:
            if not self._is_inside(path):
                raise _leads_out(path)
            data = (file := Held(path)).read()
            self._held = self._held | {path: file}
            return data
        return self._held[path].read()

    def _is_inside(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.folder))

    def _find(self, recorded: str) -> Path:
        """A path from the machine that made the graph stands for the file of that name here."""
        assets, path = self.folder / "assets", Path(os.path.normpath(self.folder / recorded))
        if path.is_relative_to(assets) and "\0" not in recorded:
            return path
        name = PureWindowsPath(recorded).name
        places = [] if name.startswith(".") else [assets / name, self.folder / name]
        if (found := next((x for x in places if x in self._held or os.path.isfile(x)), None)) is None:
            raise ModelFileError(
                f"it needs the file {recorded!r}, but assets are read only from the model's own folder. "
                f"If you trust the model, copy that file to {assets}"
            )
        if found != path and (other := self._stands_for.setdefault(found, recorded)) != recorded:
            raise ModelFileError(
                f"it needs both {other!r} and {recorded!r}, and {found} cannot stand for both. "
                "Export a SavedModel, with these files as its assets"
            )
        return found


def _leads_out(path: Path) -> ModelFileError:
    return ModelFileError(
        f"{path} is a link to {os.path.realpath(path)}, but assets are read only from the model's own "
        "folder. If you trust it, copy the model with its links resolved (`cp -rL`). From Hugging Face, "
        "whose cache is made of such links, download it with `local_dir=`"
    )
