import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, floats, raw, strings
from tf2xla_py.kernels.image.resize_on_host import resize_bilinear
from tf2xla_py.runtime.region import Region

GRIDS = [
    {"align_corners": a, "half_pixel_centers": h} for a, h in [(False, False), (True, False), (False, True)]
]


def png(seed):
    height, width = np.random.default_rng(seed).integers(1, 40, 2)
    return tf.io.encode_png(floats(height, width, 3, dtype=np.uint8, low=0, high=255)).numpy()


def translated(function, *specs):
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    return tx.translate(concrete), concrete


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16, np.float32, np.float64])
def test_against_tensorflow(grid, dtype):
    for old, new in np.random.default_rng(0).choice([1, 2, 7, 33], (40, 2, 2)):
        images = floats(2, *old, old[0] % 4, dtype=dtype, low=0, high=255)
        if images.dtype.kind == "f":
            images.flat[images.size // 2] = np.inf
        expected = tf.raw_ops.ResizeBilinear(images=images, size=np.int32(new), **grid).numpy()
        assert_same(resize_bilinear(images, new, **grid), expected)


@pytest.mark.parametrize("side", [9, 200])
def test_pictures_of_new_sizes_compile_nothing(side, compiles):
    def resized(file):
        return tf.image.resize(tf.io.decode_png(file, 3), [side, side])

    function = lambda files: tf.map_fn(resized, files, fn_output_signature=tf.float32)  # noqa: E731
    model, concrete = translated(function, tf.TensorSpec([None], tf.string))
    for seeds in range(1), range(1, 12), range(12, 30):
        files = strings(list(map(png, seeds)))
        assert_same(*model(files).values(), concrete(tf.constant(files)).numpy())
    assert not compiles


def test_only_a_picture_is_resized_on_the_host():
    def function(file, scale):
        picture = tf.image.resize(tf.cast(tf.io.decode_png(file, 3)[None], tf.float32) * scale, [8, 8])
        return tf.image.resize(tf.nn.max_pool2d(picture, 2, 2, "SAME"), [6, 6])

    model, _ = translated(function, tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.float32))
    [region] = [step for step in model.runner.plan.steps if isinstance(step, Region)]
    assert [node.op for node in region.function.nodes.values()].count("ResizeBilinear") == 1

    def total(scale):
        return next(iter(model(png(0), scale).values())).sum()

    assert_same(jax.grad(total)(np.float32(2)), total(np.float32(1)))


def test_a_bad_size_is_refused_by_its_node():
    def function(file, size):
        return raw("ResizeBilinear", tf.io.decode_png(file, 3)[None], size)

    model, _ = translated(function, tf.TensorSpec([], tf.string), tf.TensorSpec([2], tf.int32))
    model(png(0), [3, 4])
    with pytest.raises(tx.InvalidArgumentError, match=r"= ResizeBilinear.*size"):
        model(png(0), [0, 4])
