"""The greedy choice of boxes that do not overlap: in NumPy if data sets the size, in HLO if padding does.

Here boxes are corners, of shape [4, ...]: top, left, bottom and right.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Overlap = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the indices of chosen boxes and of candidates, to the matrix of their overlaps."""

_Triple = tuple[Array, Array, Array]
_BLOCK = 128


class Rule(NamedTuple):
    """Scalars, in NumPy or in JAX."""

    max_overlap: Any
    min_score: Any
    sigma: Any = 0
    """If positive, an overlap lowers a score and removes nothing."""

    def decay(self, overlaps: Any) -> Any:
        xp = _namespace(overlaps)
        return xp.exp(-0.5 * overlaps**2 / xp.where(self.sigma > 0, self.sigma, xp.float32(np.inf)))


def _namespace(x: Any) -> Any:
    return np if isinstance(x, np.ndarray) else jnp


def corners_of(boxes: Any) -> Any:
    """From boxes of shape [..., 4], given by either diagonal."""
    xp = _namespace(boxes)
    ends = boxes.transpose(-1, *range(boxes.ndim - 1)).astype(np.float32).copy()
    return xp.concat([xp.minimum(ends[:2], ends[2:]), xp.maximum(ends[:2], ends[2:])])


def intersection_over_union(a: Any, b: Any) -> Any:
    """The two have one rank."""
    xp = _namespace(b)
    starts = xp.maximum(a[:2], b[:2])
    sides = xp.maximum(xp.minimum(a[2:], b[2:]), starts) - starts
    shared = sides[0] * sides[1]
    return shared / (_area(a) + _area(b) - shared)


def _area(corners: Any) -> Any:
    """An empty box shares nothing, so any area will do that spares a division by zero."""
    sides = corners[2:] - corners[:2]
    return _namespace(corners).where((area := sides[0] * sides[1]) > 0, area, 1)


def choose_on_host(overlap: Overlap, scores: np.ndarray, limit: int, rule: Rule) -> np.ndarray:
    """The indices of the chosen boxes."""
    candidates = (scores > rule.min_score).nonzero()[0]
    if len(candidates) < 2:
        return candidates[:limit].astype(np.int32)
    choose = _choose_softly if rule.sigma > 0 else _choose_in_blocks
    with np.errstate(all="ignore"):
        return np.array(choose(overlap, scores, candidates, limit, rule), np.int32)


def _choose_in_blocks(
    overlap: Overlap, scores: np.ndarray, queue: np.ndarray, limit: int, rule: Rule
) -> list[int]:
    """Most candidates are never sorted or looked at, and the others meet a block at a time."""
    chosen: list[int] = []
    while queue.size and len(chosen) < limit:
        block, queue = _best(scores, queue, min(_BLOCK, 16 + (limit - len(chosen)) * 9 // 8))
        if chosen:
            block = block[~(overlap(np.array(chosen), block) > rule.max_overlap).any(0)]
        # Each box gets a bit mask of those that it would remove.
        bits = np.packbits(overlap(block, block) > rule.max_overlap, 1, "little")
        removed, width, masks = 0, bits.shape[1], bits.tobytes()
        for place, index in enumerate(block.tolist()):
            if not removed >> place & 1:
                chosen.append(index)
                removed |= int.from_bytes(masks[place * width : (place + 1) * width], "little")
    return chosen[:limit]


def _best(scores: np.ndarray, queue: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` best candidates, of equal ones the first, in order, and the others as they were."""
    keys = -scores[queue]
    if len(queue) <= count:
        return queue[keys.argsort(kind="stable")], queue[:0]
    places = (keys <= np.partition(keys, count)[count]).nonzero()[0]
    places = places[keys[places].argsort(kind="stable")[:count]]
    is_left = np.ones(len(queue), bool)
    is_left[places] = False
    return queue[places], queue[is_left]


def _choose_softly(
    overlap: Overlap, scores: np.ndarray, queue: np.ndarray, limit: int, rule: Rule
) -> list[int]:
    chosen: list[int] = []
    current = scores[queue]
    while queue.size and len(chosen) < limit:
        # A negative score rises as it decays, but keeps its place in TensorFlow's queue.
        best = np.minimum(current, scores[queue]).argmax()
        chosen.append(queue[best])
        current = current * rule.decay(overlap(queue[best : best + 1], queue)[0]).astype(scores.dtype)
        stays = (current > rule.min_score) & (queue != queue[best])
        queue, current = queue[stays], current[stays]
    return chosen


def overlaps_with_one(corners: Array) -> Callable[[Array, Array], Array]:
    """For `choose_padded`, from corners of shape [4, classes or 1, boxes]."""

    def overlap(label: Array, index: Array) -> Array:
        rivals = corners[:, jnp.minimum(label, corners.shape[1] - 1)]
        return intersection_over_union(rivals[:, index, None], rivals)

    corners = lax.stop_gradient(corners)
    return overlap


def choose_padded(
    overlap: Callable[[Array, Array], Array], scores: Array, per_class: Any, total: int, rule: Rule
) -> tuple[Array, ...]:
    """The class, the index and the validity of `total` choices, best first.

    `scores` is [classes, boxes], and `overlap` takes a class and the index of a box. Each step takes the best
    box of any class and visits that class alone, so the work does not grow with the number of classes.
    """
    scores, rule = lax.stop_gradient((scores, rule))
    scores, (classes, count) = jnp.where(scores > rule.min_score, scores, -np.inf), scores.shape

    def step(state: _Triple, _: Array) -> tuple[_Triple, _Triple]:
        current, tops, taken = state
        label = lax.argmax(tops, 0, np.int32)
        row = current[label]
        index = lax.argmax(jnp.minimum(row, scores[label]), 0, np.int32)
        overlaps = overlap(label, index).astype(scores.dtype)
        row *= rule.decay(overlaps).astype(scores.dtype)
        is_out = (overlaps > rule.max_overlap) & (rule.sigma <= 0) | (lax.iota(np.int32, count) == index)
        row = jnp.where((row > rule.min_score) & ~is_out & (taken[label] + 1 < per_class), row, -np.inf)
        state = current.at[label].set(row), tops.at[label].set(row.max()), taken.at[label].add(1)
        return state, (label, index, tops[label] > -np.inf)

    return lax.scan(step, (scores, scores.max(1), jnp.zeros(classes, np.int32)), lax.iota(np.int32, total))[1]
