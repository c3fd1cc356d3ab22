import jax
import numpy as np

import tf2xla_py as tx
from oracle import compare, floats, graph, ints, op, raw


def random_boxes(*shape):
    """Some are given by their other diagonal, and some stick out of the unit square."""
    corner = floats(*shape, 2, low=0, high=1)
    return np.concatenate([corner, corner + floats(*shape, 2, low=-0.3, high=0.4, seed=1)], -1)


boxes, scores = random_boxes(400), floats(400, low=0, high=1)
boxes[3] = boxes[4] = 0.5
tied = scores.round(1)
third, low, zero = np.float32([0.3, 0.2, 0])
damaged = boxes[:60].copy()
damaged[5, 0], damaged[9, 3], damaged[[11, 12], 2] = np.nan, np.nan, np.inf
classes = floats(2, 50, 3, low=0, high=1)


def soft_and_hard(pad, scores, score_threshold):
    def suppress(boxes, scores, *sigmas):
        inputs = boxes, scores, 40, third, score_threshold
        return [raw("NonMaxSuppressionV5", *inputs, sigma, pad_to_max_output_size=pad) for sigma in sigmas]

    case = graph("NonMaxSuppressionV5", suppress, boxes[:60], scores[:60], np.float32(0.1), zero)
    return case if pad else case.bounded()


CASES = [
    op("NonMaxSuppression", boxes, scores - 1, 10, iou_threshold=0.1).bounded(),
    op("NonMaxSuppressionV2", boxes, tied, ints(1000), third).bounded(),
    op("NonMaxSuppressionV2", boxes[:0], scores[:0], 5, third).bounded(),
    op("NonMaxSuppressionV2", boxes, scores, 5, np.float32(1.5)).refused(r"in \[0, 1\], got 1.5"),
    op("NonMaxSuppressionV2", boxes, scores[:9], 5, third).refused(r"boxes must have shape \[9, 4\]"),
    op("NonMaxSuppressionV2", boxes, scores, ints(-1), third).refused("non-negative, got -1"),
    op("NonMaxSuppressionV3", boxes, np.where(tied == tied[0], np.nan, tied), 150, third, low).bounded(),
    op("NonMaxSuppressionV3", np.float16(boxes), np.float16(scores), 150, third, low).bounded(),
    op("NonMaxSuppressionV4", boxes, scores, 30, zero, low).bounded(),
    op("NonMaxSuppressionV4", boxes, tied, 300, third, low, pad_to_max_output_size=True),
    op("NonMaxSuppressionV4", boxes[:0], scores[:0], 3, third, low, pad_to_max_output_size=True),
    op("NonMaxSuppressionV4", boxes, scores, 3, -third, low, pad_to_max_output_size=True).refused(
        "iou_threshold"
    ),
    *[
        op("NonMaxSuppressionV5", damaged, scores[:60], 60, third, least, zero, pad_to_max_output_size=True)
        for least in (low, -low)
    ],
    op("NonMaxSuppressionV3", damaged, scores[:60], 60, third, -low).bounded(),
    op(
        "CombinedNonMaxSuppression",
        damaged[None, :50, None],
        classes[:1],
        40,
        99,
        third,
        low,
        clip_boxes=False,
    ),
    *[soft_and_hard(pad, scores, low) for pad in (False, True)],
    *[soft_and_hard(pad, scores - 0.7, -np.inf) for pad in (False, True)],
    op("NonMaxSuppressionV5", boxes, scores, 3, third, low, -low).refused(
        "soft_nms_sigma must be non-negative"
    ),
    op("NonMaxSuppressionWithOverlaps", floats(400, 400, high=0.35), scores, 99, third, low).bounded(),
    op("NonMaxSuppressionWithOverlaps", floats(3, 4), scores[:3], 9, third, low).refused(r"shape \[3, 3\]"),
    op("CombinedNonMaxSuppression", random_boxes(2, 50, 1), classes, 12, 40, third, low),
    op("CombinedNonMaxSuppression", random_boxes(2, 50, 3), classes, 40, 25, zero, low, clip_boxes=False),
    op("CombinedNonMaxSuppression", random_boxes(2, 50, 3), classes, 2, 40, third, low, pad_per_class=True),
    op("CombinedNonMaxSuppression", random_boxes(2, 50, 2), classes, 2, 9, third, low).refused(
        "boxes must have"
    ),
]

test_against_tensorflow = compare(CASES)


def test_selected_scores_carry_gradients():
    def suppress(scores):
        return tx.ops.NonMaxSuppressionV5(boxes[:9], scores, 4, third, low, zero, pad_to_max_output_size=True)

    gradient = jax.grad(lambda scores: suppress(scores)[1].sum())(scores[:9])
    np.testing.assert_array_equal(gradient, np.isin(np.arange(9), suppress(scores[:9])[0]))
