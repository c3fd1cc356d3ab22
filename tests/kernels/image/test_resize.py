import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, bfloat16, compare, floats, graph, ints, op, raw

GRIDS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
FILTERS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]

x = floats(2, 5, 7, 3)
spiked = floats(1, 8, 9, 1)
spiked[0, 2, 3], spiked[0, 7, 8] = np.inf, np.nan
scale, shift = np.float32([0.4, 1.7]), np.float32([0.5, -2.25])


def on_each_grid(name, *inputs, grids=GRIDS):
    return graph(name, lambda *args: [raw(name, *args, **grid) for grid in grids], *inputs)


def to_sizes(name, sizes, images, **attrs):
    return graph(name, lambda images: [raw(name, images, size, **attrs) for size in sizes], images)


def with_each_filter(images, translation):
    return [raw("ScaleAndTranslate", images, [4, 9], scale, translation, kernel_type=f) for f in FILTERS]


CASES = [
    *[
        case
        for name in ("ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic")
        for case in (
            on_each_grid(name, x, [3, 11]).with_gradient(),
            to_sizes(name, [[1, 1], [8, 9], [13, 4]], spiked, half_pixel_centers=True),
            op(name, ints(x * 50 + 100, np.uint8), [9, 1], align_corners=True),
        )
    ],
    # At these sizes a position's last bit decides the pixel, or the row of the table of cubic weights.
    on_each_grid("ResizeNearestNeighbor", floats(1, 26, 14, 1), [22, 46]).exactly(),
    on_each_grid("ResizeBicubic", floats(1, 1, 1500, 1), [1, 1333]),
    op("ResizeBilinear", floats(0, 2, 2, 1, dtype=np.float64), [3, 3]),
    op("ResizeBilinear", x[0], [3, 3]).refused(r"images must have rank 4, got shape \[5, 7, 3\]"),
    op("ResizeBilinear", x[:, :0], [3, 3]).refused("a height and a width"),
    op("ResizeBilinear", x[..., :0], [3, 3]).refused("a channel"),
    op("ResizeBilinear", x, ints([3, 0])).refused(r"positive height and width, got \[3, 0\]"),
    op("ResizeBilinear", x, ints([2**31 - 1] * 2)).refused("too large"),
    op("ResizeBicubic", x, [3, 3], align_corners=True, half_pixel_centers=True).refused("cannot both"),
    on_each_grid("ResizeArea", x, [3, 11], grids=GRIDS[:2]),
    to_sizes("ResizeArea", [[1, 1], [4, 3], [3, 2]], spiked),
    on_each_grid("ResizeNearestNeighborGrad", x, [3, 11]),
    op("ResizeNearestNeighborGrad", ints(x * 9), [2, 2]),
    on_each_grid("ResizeBilinearGrad", x, floats(2, 3, 11, 3)).with_gradient(),
    op("ResizeBilinearGrad", x, floats(2, 2, 2, 3, dtype=bfloat16)),
    on_each_grid("ResizeBicubicGrad", x, floats(2, 3, 11, 3)),
    graph("ScaleAndTranslate", with_each_filter, x, shift),
    op("ScaleAndTranslate", x, [4, 9], scale, shift, antialias=False).with_gradient(0),
    graph("antialias", lambda images: tf.image.resize(images, [3, 4], antialias=True), spiked),
    op("ScaleAndTranslate", x, [4, 9], -scale, shift).refused("scale must be positive"),
    op("ScaleAndTranslate", x, [4, 9], scale, shift, kernel_type="sinc").refused("got 'sinc'"),
    op("ScaleAndTranslateGrad", floats(2, 4, 9, 3), x, scale, shift, kernel_type="triangle"),
]

test_against_tensorflow = compare(CASES)


@pytest.mark.parametrize("method", ["bilinear", "area"])
def test_an_export_takes_images_of_any_size(method):
    resize = tf.function(lambda images: tf.image.resize(images, [4, 9], method))
    model = tx.translate(resize.get_concrete_function(tf.TensorSpec([None, None, None, 3])))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), np.float32)
    (resized,) = jax.tree.leaves(model.export({"images": spec}).call(x))
    assert_same(resized, resize(x))
