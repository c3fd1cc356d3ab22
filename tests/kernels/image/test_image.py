import numpy as np
import tensorflow as tf

import tf2xla_py as tx
from oracle import assert_same, bfloat16, compare, covers, floats, graph, ints, op, raw

x = floats(2, 6, 8, 3)
pixels = ints(x * 60 + 128, np.uint8)
# The whole image, a flipped box, one that sticks out, and a point.
boxes = np.float32([[0, 0, 1, 1], [0.9, 0.8, 0.15, 0.1], [-0.3, 0.2, 0.7, 1.4], [0.5, 0.5, 0.5, 0.5]])
owners = ints([0, 1, 1, 0])
grads = floats(4, 3, 5, 3)

transforms = np.float32([[0.9, -0.4, 1.3, 0.35, 0.8, -2.1, 0.01, -0.02], [3, 0, -11.5, 0, -2.5, 4, 0, 0]])
horizon = np.float32([[1, 0, 0.5, 0, 1, 0, -0.25, 0]])
nine = np.float32(9)

# Gray, black, ties for the strongest and the weakest channel, and channels that are not positive.
ties = [[0.5, 0.5, 0.5], [0, 0, 0], [1, 1, 0.2], [0.2, 1, 1], [1, 0.2, 1], [1, 0.2, 0.2], [0.2, 0.2, 1]]
colors = np.float32([[*ties, [0, 0.3, 0.6], [-1, -0.5, -0.2], *floats(12, 3, low=0, high=1)]])


def with_each_fill(interpolation, images):
    def warp(images, transforms):
        attrs = [
            {"interpolation": interpolation, "fill_mode": m}
            for m in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
        ]
        return [raw("ImageProjectiveTransformV3", images, transforms, [7, 9], nine, **a) for a in attrs]

    return graph(f"ImageProjectiveTransformV3-{interpolation}", warp, images, transforms)


def with_each(name, images, amounts):
    return graph(name, lambda images, *xs: [raw(name, images, x) for x in xs], images, *np.float32(amounts))


CASES = [
    op("CropAndResize", x, boxes, owners, [3, 5], extrapolation_value=7.0).with_gradient(),
    op("CropAndResize", x, boxes, owners, [4, 1], method="nearest").with_gradient(),
    # Rounding decides whether the last row and column are inside.
    op("CropAndResize", floats(1, 30, 24, 1), boxes[:1], owners[:1], [8, 42], extrapolation_value=7.0),
    op("CropAndResize", pixels, boxes, owners, [2, 2]),
    op("CropAndResize", x, boxes[:0], owners[:0], [2, 2]),
    op("CropAndResize", x, boxes, owners + 1, [2, 2]).refused(r"box_ind must be in \[0, 2\)"),
    op("CropAndResize", x, boxes + np.nan, owners, [2, 2]).refused("boxes must be finite"),
    op("CropAndResize", x, boxes, owners[:2], [2, 2]).refused(r"box_ind must have shape \[4\]"),
    op("CropAndResizeGradImage", grads, boxes, owners, x.shape, T=np.float32),
    op("CropAndResizeGradImage", grads, boxes, owners, x.shape, T=np.float16, method="nearest"),
    op("CropAndResizeGradImage", grads[:0], boxes[:0], owners[:0], x.shape, T=np.float32),
    op("CropAndResizeGradBoxes", grads, pixels, boxes, owners),
    with_each_fill("BILINEAR", x),
    with_each_fill("NEAREST", pixels),
    op("ImageProjectiveTransformV2", pixels, horizon, [5, 6], interpolation="BILINEAR"),
    op("ImageProjectiveTransformV2", x, transforms[:1], [5, 6], interpolation="NEAREST").with_gradient(),
    op("ImageProjectiveTransformV3", x, transforms, [5, 6], nine, interpolation="BILINEAR").with_gradient(),
    op("ImageProjectiveTransformV2", x, floats(3, 8), [5, 6], interpolation="NEAREST").refused(
        r"got \[3, 8\]"
    ),
    op("RGBToHSV", colors).with_gradient(),
    op("RGBToHSV", colors[0, 9].astype(np.float64)),
    op("RGBToHSV", floats(2, 4)).refused(r"3 channels, got shape \[2, 4\]"),
    op("HSVToRGB", colors).with_gradient(),
    op("HSVToRGB", colors.astype(bfloat16)).on_bridge(),
    with_each("AdjustHue", colors, [0.2, -0.7, 1, 2.4]),
    op("AdjustHue", colors[0], np.float32(0.1)).refused("rank 3 or more"),
    with_each("AdjustSaturation", colors, [0.5, 3, 0, -1]),
    op("AdjustSaturation", colors, floats(2)).refused(r"scale must have shape \[\]"),
    op("AdjustContrastv2", x[:, :3], np.float32(1.7)).with_gradient(),
    op("AdjustContrastv2", x[0].astype(np.float16), np.float32(0.5)).on_bridge(),
]

test_against_tensorflow = compare(CASES)


@covers("AdjustContrast")
def test_retired_adjust_contrast_is_its_successor_clipped():
    expected = tf.clip_by_value(tf.image.adjust_contrast(np.float32(pixels), 2), 20, 200)
    assert_same(tx.ops.AdjustContrast(pixels, 2.0, 20.0, 200.0), expected)
