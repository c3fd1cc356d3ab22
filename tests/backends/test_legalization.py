"""What a GPU gets in place of the ops that it refuses or leaves to chance, run on the CPU."""

import functools

import jax
import numpy as np
import pytest
import tensorflow as tf
from jax import lax

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py import jaxprs
from tf2xla_py.backends.legalization import legalize
from tf2xla_py.kernels.array.scatter import overwrite


def run(closed, *args):
    return jax.jit(functools.partial(jax.core.eval_jaxpr, closed.jaxpr, closed.consts))(*args)[0]


@pytest.mark.parametrize("seed", range(40))
def test_an_integer_convolution_is_exact_with_no_convolution(seed):
    random = np.random.default_rng(seed)
    rank, groups = random.integers(1, 4), [(1, 1), (2, 1), (1, 3)][seed % 3]
    dtype, wide = [(np.int32, None), (np.int8, np.int32), (np.int8, None), (np.uint8, None)][seed % 4]
    strides, spread, dilation, taps = random.integers(1, 3, (4, rank)).tolist()
    axes = [tuple(random.permutation(rank + 2).tolist()) for _ in range(3)]
    shapes = (3, 2 * groups[0], *random.integers(4, 8, rank)), (6, 2, *taps)
    x, w = (
        random.integers(-(2**31), 2**31, shape).astype(dtype).transpose(np.argsort(order))
        for shape, order in zip(shapes, axes)
    )
    padding = [(int(random.integers(-1, 3)), int(random.integers(3))) for _ in range(rank)]

    def convolve(x, w):
        geometry = strides, padding, spread, dilation, lax.ConvDimensionNumbers(*axes), *groups
        return lax.conv_general_dilated(x, w, *geometry, preferred_element_type=wide)

    closed = legalize(jax.make_jaxpr(convolve)(x, w))
    assert "conv_general" not in str(closed)
    assert_same(run(closed, x, w), convolve(x, w), exact=True)


def backwards(eqn):
    """The scatter as a GPU might order it."""

    def scatter(x, indices, updates):
        windows = eqn.params["dimension_numbers"].update_window_dims
        flipped = [axis for axis in range(updates.ndim) if axis not in windows]
        batching = eqn.params["dimension_numbers"].scatter_indices_batching_dims
        axes = [axis for axis in range(len(flipped)) if axis not in batching]
        reverse = lax.rev(indices, axes), lax.rev(updates, [flipped[axis] for axis in axes])
        return eqn.primitive.bind(x, *reverse, **eqn.params)

    return scatter if eqn.primitive is lax.scatter_p else None


@pytest.mark.parametrize("mapped", [None, (0, 0, 0), (0, None, 0), (None, 0, None)], ids=str)
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_the_last_of_equal_indices_wins_in_any_order(depth, mapped):
    indices = np.random.default_rng(depth).integers(-1, 4, (2, 4, 20, depth), np.int32)
    args = floats(2, 3, 2, 3), indices, floats(2, 4, 20, *(3, 2, 3)[depth:])
    args = [x if axis == 0 else x[0] for x, axis in zip(args, mapped or [None] * 3)]
    closed = jaxprs.inline_calls(jax.make_jaxpr(jax.vmap(overwrite, mapped) if mapped else overwrite)(*args))
    expected = run(closed, *args)
    assert not np.array_equal(run(jaxprs.substitute(closed, backwards), *args), expected)
    assert_same(run(jaxprs.substitute(legalize(closed), backwards), *args), expected, exact=True)


@pytest.mark.parametrize("tune", [False, True])
def test_cuda_is_given_no_integer_convolution(tune):
    x, w = np.ones((1, 5, 5, 2), np.int32), np.ones((2, 2, 2, 3), np.int32)
    function = tf.function(lambda x: tf.nn.conv2d(x, w, 1, "SAME"), autograph=False)
    model = tx.translate(function.get_concrete_function(tf.TensorSpec(x.shape, x.dtype)), tune=tune)
    traced = jax.jit(model.apply).trace({}, x)
    texts = [traced.lower(lowering_platforms=(platform,)).as_text() for platform in ("cuda", "tpu")]
    assert ["stablehlo.convolution" in text for text in texts] == [False, True]
