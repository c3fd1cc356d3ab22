"""The geometry of a sliding window, which convolutions, pooling and patch extraction share."""

import dataclasses
from collections.abc import Sequence

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import max_dim
from tf2xla_py.kernels.helpers.arguments import may_ascend

Ints = tuple[int, ...]
_INT32_MAX = 2**31 - 1

LONG_STRIDES = (
    "SAME padding never crops. Without oneDNN, TensorFlow's CPU kernel does where a stride exceeds the "
    "window by 2 or more, against its own gradient."
)
"""The limit of the 3-D forward ops."""


@dataclasses.dataclass(frozen=True)
class Window:
    """A window over an array. Each field has an item for every axis, batch and channels included."""

    shape: Ints
    """Of the array."""
    sizes: Ints
    strides: Ints
    dilations: Ints
    padding: tuple[tuple[int, int], ...]
    output_shape: Ints

    @classmethod
    def over(
        cls,
        shape: Sequence[int],
        sizes: Sequence[int],
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
        dilations: Sequence[int] | None = None,
    ) -> "Window":
        """Works out what "SAME", "VALID" or "EXPLICIT" padding means for an array of `shape`."""
        dilations = dilations or (1,) * len(shape)
        explicit = explicit_paddings or (0, 0) * len(shape)
        pads, output_shape = [], []
        for n, size, stride, dilation, low, high in zip(
            shape, sizes, strides, dilations, explicit[::2], explicit[1::2]
        ):
            span = (size - 1) * dilation + 1
            if padding == "SAME":
                count = (n + stride - 1) // stride
                # A window of one never overhangs, whatever a symbolic size leaves over.
                total = 0 if span == 1 else max_dim((count - 1) * stride + span - n, 0)
                low, high = total // 2, total - total // 2
            else:
                count = (n + low + high - span) // stride + 1
                # TensorFlow's division rounds toward zero, so it lets this much pass as an empty result.
                _require_room(n + low + high + 2 * stride - 1, span, shape, sizes)
            pads.append((low, high))
            output_shape.append(max_dim(count, 0))
        return cls(*map(tuple, (shape, sizes, strides, dilations, pads, output_shape)))  # type: ignore[arg-type]

    def overhang(self, axis: int) -> int:
        """How far the last window reaches past the array's end; negative if it stops short."""
        reach = (
            (self.output_shape[axis] - 1) * self.strides[axis]
            + (self.sizes[axis] - 1) * self.dilations[axis]
            + 1
        )
        return reach - self.padding[axis][0] - self.shape[axis]

    def require_fit(self, padding: str, data_format: str = "NHWC") -> None:
        """Forward ops refuse a window larger than the padded array; their gradient ops do not."""
        for axis in spatial_axes(data_format, len(self.shape)) if padding != "SAME" else []:
            span = (self.sizes[axis] - 1) * self.dilations[axis] + 1
            _require_room(self.shape[axis] + sum(self.padding[axis]), span, self.shape, self.sizes)


def _require_room(room: int, span: int, shape: Sequence[int], sizes: Sequence[int]) -> None:
    require(may_ascend(span, room), f"a window of {list(sizes)} does not fit in an input of {list(shape)}")


def channel_axis(data_format: str, rank: int) -> int:
    return 1 if data_format.startswith(("NC", "CHANNELS_FIRST")) else rank - 1


def spatial_axes(data_format: str, rank: int) -> list[int]:
    return [axis for axis in range(1, rank) if axis != channel_axis(data_format, rank)]


def require_steps(rank: int, axes: Sequence[int], **lists: Sequence[int]) -> None:
    """Each of these lists of sizes, strides or dilations must be positive, and 1 outside of `axes`."""
    for name, steps in lists.items():
        require(len(steps) == rank, f"{name} must hold {rank} sizes, got {list(steps)}")
        require(
            all(0 < step <= _INT32_MAX for step in steps),
            f"{name} must be positive and fit in int32, got {list(steps)}",
        )
        others = [axis for axis in range(rank) if axis not in axes]
        require(all(steps[a] == 1 for a in others), f"{name} must be 1 on axes {others}, got {list(steps)}")


def require_padding(rank: int, axes: Sequence[int], padding: str, explicit_paddings: Sequence[int]) -> None:
    amounts = list(explicit_paddings)
    require(
        padding in ("SAME", "VALID", "EXPLICIT"), f"padding must be SAME, VALID or EXPLICIT, got {padding!r}"
    )
    count = 2 * rank if padding == "EXPLICIT" else 0
    require(len(amounts) == count, f"{padding} padding takes {count} explicit_paddings, got {amounts}")
    require(all(amount >= 0 for amount in amounts), f"explicit_paddings must be non-negative, got {amounts}")
    require(
        not any(amount for i, amount in enumerate(amounts) if i // 2 not in axes),
        f"explicit_paddings must be 0 for the batch and the channels, got {amounts}",
    )
