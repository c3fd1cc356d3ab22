"""The greedy choice of boxes that do not overlap: on the host if data sets the size, in HLO if padding does.

Here boxes are corners, of shape [4, ...]: top, left, bottom and right.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tf2xla_py.native import native

Overlap = Callable[[int, np.ndarray], np.ndarray]
"""From the index of a chosen box and those of candidates, to their overlaps."""

_Triple = tuple[Array, Array, Array]


class Rule(NamedTuple):
    """Scalars, in NumPy or in JAX."""

    max_overlap: Any
    min_score: Any
    sigma: Any = 0
    """If positive, an overlap lowers a score and removes nothing."""

    def decay(self, overlaps: Any) -> Any:
        """The factor of a score. With no `sigma` it is 1, but TensorFlow takes 0 for a NaN."""
        xp = _namespace(overlaps)
        soft = xp.exp(-0.5 * overlaps**2 / xp.where(self.sigma > 0, self.sigma, 1))
        return xp.where(self.sigma > 0, soft, overlaps == overlaps)


def _namespace(x: Any) -> Any:
    return np if isinstance(x, np.ndarray) else jnp


def corners_of(boxes: Any) -> Any:
    """From boxes of shape [..., 4], given by either diagonal."""
    xp = _namespace(boxes)
    ends = boxes.transpose(-1, *range(boxes.ndim - 1)).astype(np.float32).copy()
    first, second = ends[:2], ends[2:]  # As in C++, a NaN counts only if it comes first.
    return xp.concat([xp.where(second < first, second, first), xp.where(second > first, second, first)])


def intersection_over_union(a: Any, b: Any) -> Any:
    """The two have one rank."""
    xp = _namespace(b)
    starts = xp.maximum(a[:2], b[:2])
    sides = xp.maximum(xp.minimum(a[2:], b[2:]), starts) - starts
    shared = sides[0] * sides[1]
    is_empty = (_area(a) <= 0) | (_area(b) <= 0)
    return xp.where(is_empty, 0, shared / xp.where(is_empty, 1, _area(a) + _area(b) - shared))


def _area(corners: Any) -> Any:
    return (corners[2] - corners[0]) * (corners[3] - corners[1])


def choose_on_host(overlap: Overlap, scores: np.ndarray, limit: int, rule: Rule) -> np.ndarray:
    """The indices of the chosen boxes."""
    chosen, [queue] = list[int](), (scores > rule.min_score).nonzero()
    current = scores[queue]
    with np.errstate(all="ignore"):
        while queue.size and len(chosen) < limit:
            # A negative score rises as it decays, but keeps its place in TensorFlow's queue.
            chosen.append(best := queue[np.minimum(current, scores[queue]).argmax()])
            overlaps, stays = overlap(best, queue), queue != best
            current = current * rule.decay(overlaps).astype(scores.dtype)
            stays &= (current > rule.min_score) & ~((overlaps > rule.max_overlap) & (rule.sigma <= 0))
            queue, current = queue[stays], current[stays]
    return np.array(chosen, np.int32)


def choose_natively(boxes: np.ndarray, scores: np.ndarray, limit: int, rule: Rule) -> np.ndarray:
    """The same for the usual case: float32 boxes, of shape [count, 4], and no `sigma`.

    Raises FloatingPointError at a box whose area is not finite.
    """
    [queue] = (scores > rule.min_score).nonzero()
    if len(queue) < 2:
        return queue[:limit].astype(np.int32)
    chosen = np.empty(min(limit, len(queue)), np.int32)
    kept = np.empty((len(chosen), 5), np.float32)
    return chosen[: _suppress(boxes, scores, queue, np.array([rule.max_overlap]), kept, chosen)]


@native
def _suppress(
    boxes: np.ndarray,
    scores: np.ndarray,
    heap: np.ndarray,
    most: np.ndarray,
    kept: np.ndarray,
    chosen: np.ndarray,
) -> int:
    """Most candidates are never looked at, so they are not sorted. `kept` gets corners and areas."""
    size, count = len(heap), 0
    for place in range(size >> 1):
        _sift(scores, heap, (size >> 1) - 1 - place, size)
    while size and count < len(chosen):
        best, size = heap[0], size - 1
        heap[0] = heap[size]
        _sift(scores, heap, 0, size)
        y0, x0, y1, x1 = boxes[best, 0], boxes[best, 1], boxes[best, 2], boxes[best, 3]
        top, left, bottom, right = min(y0, y1), min(x0, x1), max(y0, y1), max(x0, x1)
        area, other = (bottom - top) * (right - left), count
        if area - area:  # NaN, for an infinity too.
            raise FloatingPointError(best)
        while other:  # The latest have the closest scores, and so tend to be near.
            height = min(bottom, kept[other - 1, 2]) - max(top, kept[other - 1, 0])
            width = min(right, kept[other - 1, 3]) - max(left, kept[other - 1, 1])
            shared = max(height, 0) * max(width, 0)
            if shared / (area + kept[other - 1, 4] - shared) > most[0]:
                break
            other -= 1
        if not other:
            kept[count, 0], kept[count, 1], kept[count, 2], kept[count, 3] = top, left, bottom, right
            kept[count, 4], chosen[count] = area, best
            count += 1
    return count


def _sift(scores: np.ndarray, heap: np.ndarray, place: int, size: int) -> None:
    """Moves an index down the heap to where it belongs."""
    index, child = heap[place], 2 * place + 1
    while child < size:
        child += child + 1 < size and _is_better(scores, heap[child + 1], heap[child])
        if _is_better(scores, index, heap[child]):
            break
        heap[place], place, child = heap[child], child, 2 * child + 1
    heap[place] = index


def _is_better(scores: np.ndarray, index: int, other: int) -> bool:
    return (scores[index] > scores[other]) | (scores[index] == scores[other]) & (index < other)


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
        is_out = (overlaps > rule.max_overlap) & (rule.sigma <= 0) | (lax.iota(np.int32, count) == index)
        is_out |= row == -np.inf
        row *= rule.decay(overlaps).astype(scores.dtype)
        row = jnp.where((row > rule.min_score) & ~is_out & (taken[label] + 1 < per_class), row, -np.inf)
        state = current.at[label].set(row), tops.at[label].set(row.max()), taken.at[label].add(1)
        return state, (label, index, tops[label] > -np.inf)

    return lax.scan(step, (scores, scores.max(1), jnp.zeros(classes, np.int32)), lax.iota(np.int32, total))[1]
