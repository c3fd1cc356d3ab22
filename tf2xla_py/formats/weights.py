"""Variables' values by name, in an .npz or a safetensors file."""

import collections
import dataclasses
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.errors import InvalidArgumentError, ModelFileError, suggestion
from tf2xla_py.formats.checkpoint import misfit
from tf2xla_py.formats.files import COPY_AGAIN, opened
from tf2xla_py.formats.variables import mismatch
from tf2xla_py.graph import VARIABLE_OPS, GraphData, Node, TensorSpec, variable_name


def are_in(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and os.fsdecode(path).lower().endswith(
        (".npz", ".safetensors")
    )


def applied(graph: GraphData, path: Path) -> GraphData:
    """The graph with the file's values. A variable that the file leaves out keeps its own."""
    nodes = {variable_name(node): node for node in graph.nodes.values() if node.op in VARIABLE_OPS}
    values = {}
    for key, array in _read(path).items():
        name = key if key in nodes or key in graph.variables else key.removesuffix(":0")
        if name not in nodes and name not in graph.variables:
            names = {*nodes, *graph.variables}
            advice = suggestion(key, names) if names else " (for a frozen graph, pass `thaw`)"
            raise misfit(path, f"there is no variable {key!r}{advice}")
        values[name] = _fitted(array, nodes.get(name) or _like(name, graph.variables[name]), path, key)
    variables = collections.ChainMap(values, graph.variables)  # type: ignore[arg-type]
    origin = graph.origin and dataclasses.replace(graph.origin, weights=values)
    return dataclasses.replace(graph, variables=variables, origin=origin)


def _like(name: str, value: np.ndarray) -> Node:
    """For a constant that was thawed inside a function."""
    return Node(name, "VarHandleOp", attrs={"dtype": value.dtype, "shape": value.shape})


def _fitted(array: np.ndarray, node: Node, path: Path, key: str) -> np.ndarray:
    dtype = dtypes.as_dtype(node.attrs.get("dtype", array.dtype))
    if array.dtype == np.dtype(f"V{dtype.itemsize}") and dtype.isbuiltin == 2:
        array = array.view(dtype)  # NumPy saves bfloat16 and its kin as bare bytes.
    try:
        array = dtypes.convert(array, dtype, repr(key))
    except (InvalidArgumentError, TypeError, ValueError) as error:
        raise misfit(path, str(error)) from None
    if wrong := mismatch(node, found := TensorSpec(array.shape, dtype)):
        raise misfit(path, f"{key!r} is {found}, but the variable has {wrong}")
    return array


def _read(path: Path) -> dict[str, np.ndarray]:
    with opened(path) as file:
        try:
            if path.suffix.lower() != ".npz":
                return safetensors.numpy.load_file(path)
            with zipfile.ZipFile(file) as archive:
                unpacked = sum(member.file_size - member.compress_size for member in archive.infolist())
                limits.enforce("max_bytes", unpacked, "The number of bytes that it unpacks to")
                return {
                    name.removesuffix(".npy"): np.lib.format.read_array(
                        archive.open(name), allow_pickle=False
                    )
                    for name in archive.namelist()
                }
        except _DAMAGE as error:
            raise ModelFileError(
                f"it is not a whole {path.suffix} file of arrays ({error}). {COPY_AGAIN}"
            ) from None


_DAMAGE = (
    safetensors.SafetensorError,
    zipfile.BadZipFile,
    zlib.error,
    *(AttributeError, EOFError, MemoryError, RuntimeError, SyntaxError, TypeError, ValueError),
)
