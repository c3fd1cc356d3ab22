"""Non-max suppression."""

import contextlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tf2xla_py.errors import require
from tf2xla_py.jaxprs.unstable import min_dim
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape
from tf2xla_py.kernels.image.greedy import (
    Rule,
    choose_natively,
    choose_on_host,
    choose_padded,
    corners_of,
    intersection_over_union,
    overlaps_with_one,
)
from tf2xla_py.registry import MaybeStatic, Static, StaticInt, register_op
from tf2xla_py.registry.kernel import register_bounded
from tf2xla_py.translator import Context, as_array, check
from tf2xla_py.translator.control.forms import zeros
from tf2xla_py.translator.values import PaddedArray, is_traced

_STATIC_IF_PADDED = "With `pad_to_max_output_size` it is one static program."


def _scores_unless_padded(attrs: Mapping[str, Any]) -> dict[str, int]:
    return {} if attrs["pad_to_max_output_size"] else {"boxes": -1, "scores": -1}


@register_op("NonMaxSuppression", dynamic=True)
def non_max_suppression(
    boxes: Static, scores: Static, max_output_size: Static, *, iou_threshold: float
) -> np.ndarray:
    return non_max_suppression_v3(boxes, scores, max_output_size, np.array(iou_threshold, np.float32))


@register_op("NonMaxSuppressionV2", "NonMaxSuppressionV3", dynamic=True)
def non_max_suppression_v3(
    boxes: Static,
    scores: Static,
    max_output_size: Static,
    iou_threshold: Static,
    score_threshold: Static | None = None,
) -> np.ndarray:
    lowest = np.finfo(scores.dtype).min if score_threshold is None else score_threshold
    rule = _rule(scores, iou_threshold, lowest)
    _require_boxes(boxes, scores)
    return _choose_boxes(boxes, scores, _limit(max_output_size), rule)


@register_op("NonMaxSuppressionV4", dynamic=True, limit=_STATIC_IF_PADDED, sized_by=_scores_unless_padded)
def non_max_suppression_v4(
    ctx: Context,
    boxes: MaybeStatic,
    scores: MaybeStatic,
    max_output_size: MaybeStatic,
    iou_threshold: MaybeStatic,
    score_threshold: MaybeStatic,
    *,
    pad_to_max_output_size: bool,
) -> tuple[Any, Any]:
    rule = _rule(scores, iou_threshold, score_threshold)
    return _choose(ctx, boxes, scores, max_output_size, rule, pad_to_max_output_size)


@register_op("NonMaxSuppressionV5", dynamic=True, limit=_STATIC_IF_PADDED, sized_by=_scores_unless_padded)
def non_max_suppression_v5(
    ctx: Context,
    boxes: MaybeStatic,
    scores: MaybeStatic,
    max_output_size: MaybeStatic,
    iou_threshold: MaybeStatic,
    score_threshold: MaybeStatic,
    soft_nms_sigma: MaybeStatic,
    *,
    pad_to_max_output_size: bool,
) -> tuple[Any, Any, Any]:
    rule = _rule(scores, iou_threshold, score_threshold, soft_nms_sigma)
    indices, count = _choose(ctx, boxes, scores, max_output_size, rule, pad_to_max_output_size)
    return indices, _final_scores(boxes, scores, rule, indices, count), count


def _final_scores(boxes: Any, scores: Any, rule: Rule, indices: Any, count: Any) -> Any:
    """Those of the chosen boxes, as soft suppression has lowered them."""
    if scores.size == 0:
        return zeros(indices.shape, scores.dtype)
    is_soft = is_traced(rule.sigma) or rule.sigma > 0
    may_have_nan = is_traced(boxes) or not np.isfinite(boxes).all()
    # NumPy needs no compile for a new size; JAX carries gradients.
    inputs = boxes, scores, rule, indices, count
    convert = as_array if any(map(is_traced, jax.tree.leaves(inputs))) else np.asarray
    boxes, scores, rule, chosen, valid = jax.tree.map(convert, inputs)
    xp = scores.__array_namespace__()
    selected, order = scores[chosen], xp.arange(indices.size)
    if is_soft or may_have_nan:
        corners = corners_of(boxes[chosen])
        decays = rule.decay(intersection_over_union(corners[:, :, None], corners[:, None]))
        selected = (selected * xp.where(order[:, None] < order, decays, 1).prod(0)).astype(scores.dtype)
    return xp.where(order < valid, selected, 0)


@register_op("NonMaxSuppressionWithOverlaps", dynamic=True)
def non_max_suppression_with_overlaps(
    overlaps: Static,
    scores: Static,
    max_output_size: Static,
    overlap_threshold: Static,
    score_threshold: Static,
) -> np.ndarray:
    rule = _overlap_rule(overlaps, scores, overlap_threshold, score_threshold)
    return choose_on_host(lambda a, b: overlaps[b, a], scores, _limit(max_output_size), rule)


@register_op(
    "CombinedNonMaxSuppression",
    limit="Of equal scores, the lowest class and index come first; TensorFlow's order is unspecified.",
    heavy=True,
)
def combined_non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_size_per_class: StaticInt,
    max_total_size: StaticInt,
    iou_threshold: Array,
    score_threshold: Array,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> tuple[Array, ...]:
    require_rank(3, scores=scores)
    batch, count, classes = scores.shape
    shapes = [[batch, count, 1, 4], [batch, count, classes, 4]]
    require(
        list(boxes.shape) in shapes,
        f"boxes must have shape {shapes[0]} or {shapes[1]}, got {list(boxes.shape)}",
    )
    per_class, total = max_output_size_per_class, max_total_size
    require(per_class > 0, f"max_output_size_per_class must be positive, got {per_class}")
    require(total > 0, f"max_total_size must be positive, got {total}")
    rule = _rule(scores, iou_threshold, score_threshold)
    total = min(total, per_class * classes) if pad_per_class else total
    if scores.size == 0:
        zeros = jnp.zeros((batch, total), np.float32)
        return jnp.zeros((batch, total, 4), np.float32), zeros, zeros, jnp.zeros(batch, np.int32)

    def detect(boxes: Array, scores: Array) -> tuple[Array, ...]:
        overlap = overlaps_with_one(corners_of(boxes).mT)
        labels, indices, valid = choose_padded(
            lambda *box: jnp.nan_to_num(overlap(*box)), scores.T, per_class, total, rule
        )
        chosen = boxes[indices, jnp.minimum(labels, boxes.shape[1] - 1)]
        return (
            jnp.where(valid[:, None], chosen.clip(0, 1) if clip_boxes else chosen, 0),
            jnp.where(valid, scores[indices, labels], 0),
            jnp.where(valid, labels, 0).astype(np.float32),
            valid.sum(dtype=np.int32),
        )

    return jax.vmap(detect)(boxes, scores)


@register_bounded("NonMaxSuppression")
def bounded(boxes: Array, scores: Array, max_output_size: Static, *, iou_threshold: float) -> PaddedArray:
    return bounded_v3(boxes, scores, max_output_size, np.array(iou_threshold, np.float32))


@register_bounded("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def bounded_v3(
    boxes: Array,
    scores: Array,
    max_output_size: Static,
    iou_threshold: MaybeStatic,
    score_threshold: MaybeStatic | None = None,
) -> PaddedArray:
    lowest = np.finfo(scores.dtype).min if score_threshold is None else score_threshold
    return bounded_v4(boxes, scores, max_output_size, iou_threshold, lowest, pad_to_max_output_size=False)[0]


@register_bounded("NonMaxSuppressionV4")
def bounded_v4(
    boxes: Array,
    scores: Array,
    max_output_size: Static,
    iou_threshold: MaybeStatic,
    score_threshold: MaybeStatic,
    **attrs: bool,
) -> tuple[Any, Array]:
    indices, _, count = bounded_v5(
        boxes, scores, max_output_size, iou_threshold, score_threshold, np.zeros(()), **attrs
    )
    return indices, count


@register_bounded("NonMaxSuppressionV5")
def bounded_v5(
    boxes: Array,
    scores: Array,
    max_output_size: Static,
    iou_threshold: MaybeStatic,
    score_threshold: MaybeStatic,
    soft_nms_sigma: MaybeStatic,
    *,
    pad_to_max_output_size: bool,
) -> tuple[Any, Any, Array]:
    rule, limit = _rule(scores, iou_threshold, score_threshold, soft_nms_sigma), _limit(max_output_size)
    _require_boxes(boxes, scores)
    limit = limit if pad_to_max_output_size else min_dim(limit, scores.size)
    indices, count = _choose_traced(overlaps_with_one(corners_of(boxes)[:, None]), scores, limit, rule)
    final = _final_scores(boxes, scores, rule, indices, count)
    if pad_to_max_output_size:
        return indices, final, count
    return PaddedArray.along(indices, 0, count), PaddedArray.along(as_array(final), 0, count), count


@register_bounded("NonMaxSuppressionWithOverlaps")
def bounded_with_overlaps(
    overlaps: Array, scores: Array, max_output_size: Static, overlap_threshold: Array, score_threshold: Array
) -> PaddedArray:
    rule = _overlap_rule(overlaps, scores, overlap_threshold, score_threshold)
    overlaps, limit = jax.lax.stop_gradient(overlaps), min_dim(_limit(max_output_size), scores.size)
    indices, count = _choose_traced(lambda _, index: overlaps[:, index], scores, limit, rule)
    return PaddedArray.along(indices, 0, count)


def _choose(ctx: Context, boxes: Any, scores: Any, size: Any, rule: Rule, pad: bool) -> tuple[Any, Any]:
    """The chosen indices and their number."""
    _require_boxes(boxes, scores)
    limit = _limit(ctx.known(size, "max_output_size", from_feeds=pad))
    if scores.size == 0:
        return np.zeros(limit * pad, np.int32), np.array(0, np.int32)
    if pad and any(map(is_traced, jax.tree.leaves((boxes, scores, rule)))):
        return _choose_traced(overlaps_with_one(corners_of(as_array(boxes))[:, None]), scores, limit, rule)
    boxes, scores = ctx.known(boxes, "boxes", from_feeds=False), ctx.known(scores, "scores", from_feeds=False)
    rule = Rule(*(ctx.known(x, "a threshold", from_feeds=False) if is_traced(x) else x for x in rule))
    chosen = _choose_boxes(boxes, scores, limit, rule)
    return np.pad(chosen, (0, limit - chosen.size)) if pad else chosen, np.array(chosen.size, np.int32)


def _choose_traced(overlap: Any, scores: Any, limit: int, rule: Rule) -> tuple[Array, Array]:
    """`limit` indices, and how many of them are chosen ones."""
    if scores.size == 0:
        return jnp.zeros(limit, np.int32), jnp.int32(0)
    _, indices, valid = choose_padded(overlap, as_array(scores)[None], limit, limit, rule)
    return jnp.where(valid, indices, 0), valid.sum(dtype=np.int32)


def _choose_boxes(boxes: np.ndarray, scores: np.ndarray, limit: int, rule: Rule) -> np.ndarray:
    if scores.dtype == boxes.dtype == np.float32 and not rule.sigma:
        with contextlib.suppress(FloatingPointError):
            return choose_natively(boxes, scores, limit, rule)
    corners = corners_of(boxes)

    def overlap(chosen: int, candidates: np.ndarray) -> np.ndarray:
        return intersection_over_union(corners[:, chosen, None], corners[:, candidates]).astype(scores.dtype)

    return choose_on_host(overlap, scores, limit, rule)


def _rule(scores: Any, iou_threshold: Any, score_threshold: Any, soft_nms_sigma: Any = 0) -> Rule:
    """The scalars, checked, and in the type of the scores."""
    given = iou_threshold, score_threshold, soft_nms_sigma
    for name, value in zip(("iou_threshold", "score_threshold", "soft_nms_sigma"), given):
        if shape := getattr(value, "shape", ()):
            require_shape(name, shape, [])
    rule = Rule(*[x.astype(scores.dtype) if is_traced(x) else np.asarray(x, scores.dtype)[()] for x in given])
    most, _, sigma = rule
    if is_traced(most) or is_traced(sigma) or not (0 <= most <= 1 and sigma >= 0):
        check((most >= 0) & (most <= 1), f"iou_threshold must be in [0, 1]{_got(most)}")
        check(sigma >= 0, f"soft_nms_sigma must be non-negative{_got(sigma)}")
    return rule


def _overlap_rule(overlaps: Any, scores: Any, overlap_threshold: Any, score_threshold: Any) -> Rule:
    require_rank(1, scores=scores)
    require_shape("overlaps", overlaps.shape, scores.shape * 2)
    require_shape("overlap_threshold", overlap_threshold.shape, [])
    require_shape("score_threshold", score_threshold.shape, [])
    return Rule(overlap_threshold, score_threshold)


def _got(value: Any) -> str:
    return f", got {value!s}" if not is_traced(value) else ""


def _require_boxes(boxes: Any, scores: Any) -> None:
    require_rank(1, scores=scores)
    require_shape("boxes", boxes.shape, [*scores.shape, 4])


def _limit(max_output_size: np.ndarray) -> int:
    require_shape("max_output_size", max_output_size.shape, [])
    limit = max_output_size.item()
    require(limit >= 0, f"max_output_size must be non-negative, got {limit}")
    return limit
