"""NumPy's files, read a few rows at a time."""

import contextlib
import dataclasses
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tf2xla_py.errors import InvalidArgumentError, require

STRING_FIELDS = "bytes", "length"
"""NumPy drops the NULs that end a string. An array that has any is saved as records of these."""

_DAMAGE = (
    *(ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError),
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError),
)


@dataclasses.dataclass
class Rows:
    """An array that is still in its files."""

    shape: tuple[int, ...]
    read: Callable[[int, int], np.ndarray]
    """The rows from one position up to another."""

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read(*rows.indices(self.shape[0])[:2])

    def whole(self) -> np.ndarray:
        return self[:]


def read_npz(file: IO[bytes], path: str) -> dict[str, np.ndarray | Rows]:
    with _refusing(f"{path!r} is not an .npz file"):
        archive = zipfile.ZipFile(file)
        members = {name.removesuffix(".npy"): archive.open(name) for name in archive.namelist()}
    return {name: read_npy(member, f"{name} in {path}") for name, member in members.items()}


def read_npy(file: IO[bytes], path: str) -> np.ndarray | Rows:
    """The file must stay open."""
    refusal = f"{path!r} is not an .npy file of numbers or strings"
    with _refusing(refusal):
        is_first = npy.read_magic(file) == (1, 0)
        shape, is_fortran, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
            file
        )
        require(not dtype.hasobject, f"{refusal}: its objects would need unpickling")
        require(min(shape, default=0) >= 0, f"{refusal}: it has the shape {shape}")
        is_strings = dtype.names == STRING_FIELDS and [dtype[i].kind for i in (0, 1)] == ["S", "i"]
        require(is_strings or dtype.kind not in "VMm", f"{refusal}: it holds {dtype}")
        origin = file.tell()

    def read(start: int, sizes: tuple[int, ...]) -> np.ndarray:
        with _refusing(refusal):
            file.seek(origin + start * math.prod(shape[1:]) * dtype.itemsize)
            data = file.read(size := math.prod(sizes) * dtype.itemsize)
            require(len(data) == size, f"{refusal}: it is cut short")
            array = np.ndarray(sizes, dtype, data, order="F" if is_fortran else "C")
        return _from_records(array, refusal) if is_strings else array

    if is_fortran or not shape:
        return read(0, shape)
    return Rows(shape, lambda start, stop: read(start, (stop - start, *shape[1:])))


def _from_records(array: np.ndarray, refusal: str) -> np.ndarray:
    strings, lengths = (array[field] for field in STRING_FIELDS)
    fits = (np.char.str_len(strings) <= lengths) & (lengths <= strings.itemsize)
    require(fits.all(), f"{refusal}: its lengths are not those of its strings")
    padded = [string.ljust(length, b"\0") for string, length in array.ravel().tolist()]
    return np.array(padded, object).reshape(array.shape)


@contextlib.contextmanager
def _refusing(refusal: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InvalidArgumentError(f"{refusal}: {error}") from None
