"""Image files as an input. They are resized or scaled only where a flag asks for it."""

import contextlib
import dataclasses
import io
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from tf2xla_py import dtypes
from tf2xla_py.bounds import limits
from tf2xla_py.cli import terminal
from tf2xla_py.cli.arrays import Rows
from tf2xla_py.cli.files import reading
from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.formats.files import about
from tf2xla_py.graph import TensorSpec
from tf2xla_py.kernels.image.codecs.ops import FORMATS, decode_image

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".webp")
_CHANNELS = {1: "grey", 3: "RGB", 4: "RGBA"}
# By EXIF orientation: whether to mirror, and then the quarter turns to the left.
_TO_UPRIGHT = {
    2: (True, 0),
    3: (False, 2),
    4: (True, 2),
    5: (True, 1),
    6: (False, 3),
    7: (True, 3),
    8: (False, 1),
}


def is_image(start: bytes) -> bool:
    return bool(FORMATS.match(start))


def in_folder(folder: Path) -> "Images":
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    paths = [path for path in entries if path.suffix.lower() in _SUFFIXES and not path.is_dir()]
    require(paths, f"The folder {str(folder)!r} has no file that ends in {', '.join(_SUFFIXES)}")
    if others := sorted({*entries} - {*paths}):
        terminal.note(
            f"leaving out {len(others):,} in {str(folder)!r} that are no images, such as {others[0].name!r}"
        )
    return Images(paths)


@dataclasses.dataclass
class Images:
    paths: list[Path]

    def as_strings(self, name: str, spec: TensorSpec) -> np.ndarray | Rows:
        """For a model that decodes them itself."""
        terminal.note(f"{name!r} gets the bytes of {self}")
        inner = (1,) * (len(spec.shape or (None,)) - 1)

        def read(start: int, stop: int) -> np.ndarray:
            return np.array(list(map(_contents, self.paths[start:stop])), object).reshape(-1, *inner)

        return self._fitted(name, spec, Rows((len(self.paths), *inner), read), has_batch=spec.shape != ())

    def as_pixels(
        self, name: str, spec: TensorSpec, size: tuple[int, int] | None, span: tuple[float, float] | None
    ) -> np.ndarray | Rows:
        reader = _Reader(name, spec, size, span)
        first = reader.read(self.paths[0])
        terminal.note(f"{name!r} gets {self}, {reader}")

        def read(start: int, stop: int) -> np.ndarray:
            batch = list(map(reader.read, self.paths[start:stop]))
            for path, pixels in zip(self.paths[start:stop], batch):
                advice = "Pass --resize HEIGHT,WIDTH to stretch them to one size"
                require(
                    pixels.shape == batch[0].shape, f"{path} and {self.paths[start]} differ in size. {advice}"
                )
            return np.stack(batch)

        return self._fitted(name, spec, Rows((len(self.paths), *first.shape), read), "N" in reader.axes)

    def _fitted(self, name: str, spec: TensorSpec, rows: Rows, has_batch: bool) -> np.ndarray | Rows:
        require(
            has_batch or len(self.paths) == 1,
            f"Input {name!r} is {spec}, which holds one image, not {len(self.paths):,}",
        )
        return rows if has_batch else rows.whole()[0, ...]

    def __str__(self) -> str:
        if len(self.paths) == 1:
            return str(self.paths[0])
        return f"{len(self.paths):,} images, from {self.paths[0]} to {self.paths[-1]}"


class _Reader:
    """Reads a file into the layout and the type of one input."""

    def __init__(
        self, name: str, spec: TensorSpec, size: tuple[int, int] | None, span: tuple[float, float] | None
    ) -> None:
        self._name, self._spec, self._size, self._span = name, spec, size, span
        self._dtype = np.dtype(np.float32) if spec.dtype == dtypes.UNKNOWN else spec.dtype
        self.axes = _axes(name, spec)
        sizes = dict(zip(self.axes, spec.shape or [None] * 4))
        self._channels, self._wanted = sizes.get("C", 1) or 3, (sizes["H"], sizes["W"])
        self._noted: set[str] = set()

    def read(self, path: Path) -> np.ndarray:
        data = _contents(path)
        is_deep = data.startswith(b"\x89PNG") and data[24:25] == b"\x10"
        with about(path):
            pixels = self._decode(data, np.dtype(np.uint16 if is_deep else np.uint8))
        if is_deep and not self._span:
            self._note_once(path, "has 16 bits, so its values go up to 65535")
        if turn := _TO_UPRIGHT.get(_orientation(data)):
            self._note_once(path, "is turned upright, as its EXIF orientation says")
            pixels = np.rot90(pixels[:, ::-1] if turn[0] else pixels, turn[1])
        white = np.iinfo(pixels.dtype).max
        if self._size:
            pixels = _resized(pixels, self._size)
        if any(wanted not in (None, got) for wanted, got in zip(self._wanted, pixels.shape)):
            flag = ",".join(str(wanted or got) for wanted, got in zip(self._wanted, pixels.shape))
            raise InvalidArgumentError(
                f"{path} is {pixels.shape[0]} high and {pixels.shape[1]} wide, but input {self._name!r} is "
                f"{self._spec}. Pass --resize {flag} to stretch it"
            )
        if self._span:
            low, high = self._span
            pixels = low + pixels / white * (high - low)
        pixels = pixels if dtypes.is_inexact(self._dtype) else np.rint(pixels)
        pixels = dtypes.convert(pixels, self._dtype, f"For {path}, input {self._name!r}")
        return (
            pixels[..., 0]
            if "C" not in self.axes
            else np.moveaxis(pixels, 2, 0)
            if self.axes == "NCHW"
            else pixels
        )

    def _decode(self, data: bytes, dtype: np.dtype) -> np.ndarray:
        """Only JPEG and PNG have a grey form of their own."""
        has_grey = data.startswith((b"\xff\xd8", b"\x89PNG"))
        channels = self._channels if has_grey or self._channels > 1 else 3
        pixels = decode_image(np.array(data, object), channels=channels, dtype=dtype, expand_animations=False)
        return (
            pixels
            if channels == self._channels
            else np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        )

    def _note_once(self, path: Path, remark: str) -> None:
        if remark not in self._noted:
            self._noted.add(remark)
            terminal.note(f"{path} {remark}")

    def __str__(self) -> str:
        parts = [f"as {_CHANNELS[self._channels]}" + " with channels first" * (self.axes == "NCHW")]
        parts += ["stretched to {},{}".format(*self._size)] if self._size else []
        if self._span:
            return ", ".join([*parts, "scaled to run from {:g} to {:g}".format(*self._span)])
        advice = " (--pixel-range=0,1 would scale them)" * dtypes.is_inexact(self._dtype)
        return ", ".join([*parts, f"with values from 0 to 255{advice}"])


def _axes(name: str, spec: TensorSpec) -> str:
    shape = (None,) * 4 if spec.shape is None else spec.shape
    if len(shape) == 4 and shape[3] not in _CHANNELS and shape[1] in _CHANNELS:
        return "NCHW"
    if len(shape) in (3, 4) and shape[-1] in (None, *_CHANNELS):
        return "NHWC"[-len(shape) :]
    require(len(shape) == 3, f"Input {name!r} is {spec}, which is not the shape of images")
    return "NHW"


def _contents(path: Path) -> bytes:
    with reading(path) as file:
        return file.read()


def _orientation(data: bytes) -> int:
    with (
        contextlib.suppress(Exception),
        warnings.catch_warnings(action="ignore"),
    ):  # Damaged EXIF says nothing.
        return int(Image.open(io.BytesIO(data)).getexif()[ExifTags.Base.Orientation])
    return 1


def _resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Bilinear, with antialiasing."""
    limits.enforce(
        "max_bytes", size[0] * size[1] * pixels.shape[2] * 4, "The size in bytes of a resized image"
    )
    planes = (Image.fromarray(np.ascontiguousarray(x, np.float32)) for x in np.moveaxis(pixels, 2, 0))
    return np.stack([np.asarray(x.resize(size[::-1], Image.Resampling.BILINEAR)) for x in planes], axis=2)
