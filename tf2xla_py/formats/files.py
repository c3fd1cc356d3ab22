"""Opening a model's files, and saying what is wrong with one."""

import contextlib
import io
import os
import re
import secrets
import shutil
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tf2xla_py.errors import Error, InvalidArgumentError, ModelFileError

COPY_AGAIN = "Copy or download it again"
USE_KERAS = (
    "Keras 3 runs it on JAX with no TensorFlow: set KERAS_BACKEND=jax, and call `keras.saving.load_model` "
    "(or, for only weights, `model.load_weights`). To load it here, write a SavedModel with `model.export`"
)
_ONLY_WEIGHTS = "which has weights but no graph. Load it with the library that saved it"
_SMALL = 1 << 20

_FOREIGN = {
    rb"\Z": f"it is empty. {COPY_AGAIN}",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`",
    rb"\x89HDF\r\n": f"it is a Keras HDF5 file. {USE_KERAS}",
    rb"PK\x03\x04.{26}((metadata|config)\.json|model\.weights\.)": f"it is a Keras file. {USE_KERAS}",
    rb'.{4}\0{4}\{\s*["}]': f"it is a safetensors file, {_ONLY_WEIGHTS}",
    rb"GGUF[\x01-\x09]\0": f"it is a GGUF file, {_ONLY_WEIGHTS}",
    rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,200}\.npy": f"it is a NumPy file, {_ONLY_WEIGHTS}",
    rb"\x80[\x02-\x05][\x8a\x95c}]|PK\x03\x04.{26}[^\0]{0,200}data\.pkl": (
        "it is a pickle, as PyTorch writes, not a TensorFlow model. Load it with the library that saved it"
    ),
    rb"PK\x03\x04": "it is a zip archive. Unpack it, and load the TensorFlow model inside",
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar(\x0000|  \x00)": (
        "it is a tar or compressed archive. Unpack it, and load the TensorFlow model inside"
    ),
    rb".\0\0\0TFL3": "it is a TFLite model. Load the SavedModel or frozen graph that it was converted from",
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]": (
        "it is an ONNX model, not a TensorFlow one. Load the model that it was converted from"
    ),
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text. Save it as UTF-8",
    rb"(?i)\s*<(!doctype )?html": "it is a web page, not a model. Download the raw file",
}


def refuse_foreign(start: bytes) -> None:
    """Refuses a file whose first bytes show that it is something else."""
    for pattern, cause in _FOREIGN.items():
        if re.match(pattern, start, re.DOTALL):
            raise ModelFileError(cause)


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Starts the message of any error inside with the file, function or variable that it is about."""
    try:
        yield
    except Error as error:
        error.args = (f"{subject}: {error}",)
        raise
    except OSError as error:
        raise ModelFileError(f"{subject}: it cannot be read ({error.strerror})") from None


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with about(path):
        if not path.is_file():
            raise ModelFileError("the file is missing. Copy or download the whole model again")
        with path.open("rb") as file:
            yield file


class Held:
    """A file that outlasts its being moved or deleted: a small one is read, and a large one kept open."""

    def __init__(self, path: Path) -> None:
        self.path, self.size, self._lock = path, 0, threading.Lock()
        self._file: BinaryIO | None = None
        # Whoever needs the file is told what is wrong with it.
        with contextlib.suppress(Error), opened(path) as file:
            self._stamp = _stamp(file)
            if (size := self._stamp[0]) <= _SMALL:
                self._file, self.size = io.BytesIO(file.read()), size
            else:
                self._file, self.size = os.fdopen(os.dup(file.fileno()), "rb"), size
                weakref.finalize(self, self._file.close)

    @contextlib.contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """For a reader that verifies what it reads."""
        if self._file is None:
            with opened(self.path) as file:
                yield file
        else:
            with self._lock, about(self.path):
                self._file.seek(0)
                yield self._file

    def read(self) -> bytes:
        with self.opened() as file:
            data = file.read()
            if file is self._file and not isinstance(file, io.BytesIO) and _stamp(file) != self._stamp:
                raise ModelFileError("it was overwritten after the model was loaded. Load the model again")
            return data


def _stamp(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. A device or a pipe gets the bytes then."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".tf2xla-{secrets.token_hex(8)}")
    try:
        if path.exists() and not path.is_file():
            yield (buffer := io.BytesIO())
            path.write_bytes(buffer.getbuffer())
            return
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise InvalidArgumentError(f"Cannot write {str(path)!r}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def created(path: Path) -> Iterator[BinaryIO]:
    """A new file, which is on the disk once the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def require_whole(count: int, expected: int) -> None:
    """Checks the count of bytes that a read gave against what the file's size promised."""
    if count < expected:
        raise ModelFileError("it became shorter while it was loading")


@contextlib.contextmanager
def explaining_damage(file: BinaryIO) -> Iterator[None]:
    """Weights can start with any bytes, so only a file that fails to read is taken for something else."""
    try:
        yield
    except ModelFileError as error:
        file.seek(0)
        refuse_foreign(file.read(512))
        raise ModelFileError(f"{error}. {COPY_AGAIN}") from None
