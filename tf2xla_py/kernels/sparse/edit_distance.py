"""The Levenshtein distance between sequences, which lie along the last axis of sparse tensors."""

import math

import numpy as np

from tf2xla_py.errors import require
from tf2xla_py.kernels.sparse.coordinates import distinct_rows, require_inside, require_room, shape_of
from tf2xla_py.registry import Static, register_op


@register_op("EditDistance", dynamic=True)
def edit_distance(
    hypothesis_indices: Static,
    hypothesis_values: Static,
    hypothesis_shape: Static,
    truth_indices: Static,
    truth_values: Static,
    truth_shape: Static,
    *,
    normalize: bool,
) -> np.ndarray:
    first = shape_of(hypothesis_indices, hypothesis_values, hypothesis_shape, least_rank=2)
    second = shape_of(truth_indices, truth_values, truth_shape, least_rank=2)
    require(len(first) == len(second), f"hypothesis and truth must have one rank, got {first} and {second}")
    batch = tuple(map(max, first[:-1], second[:-1]))
    require(0 not in batch, f"the result's shape {batch} has no elements")
    require_room(math.prod(batch), "the distances")
    present, groups = distinct_rows(np.concatenate([hypothesis_indices, truth_indices])[:, :-1])
    require_inside(present, batch, "the indices of the sequences")
    (hypotheses, lengths), (truths, truth_lengths) = (
        (values[owners.argsort(kind="stable")], np.bincount(owners, minlength=len(present)))
        for values, owners in zip(
            [hypothesis_values, truth_values], np.split(groups, [len(hypothesis_values)])
        )
    )
    distances = _levenshtein(hypotheses, lengths, truths, truth_lengths)
    result = np.zeros(batch, np.float32)
    with np.errstate(divide="ignore"):
        result[tuple(present.T)] = distances / truth_lengths if normalize else distances
    return result


def _levenshtein(a: np.ndarray, a_lengths: np.ndarray, b: np.ndarray, b_lengths: np.ndarray) -> np.ndarray:
    """Fills the tables of all pairs at once, a row at a time. `a` and `b` hold the sequences end to end."""
    width = int(b_lengths.max(initial=0))
    require_room(len(b_lengths) * width, "the padded sequences")
    steps, a_starts = np.arange(width + 1), a_lengths.cumsum() - a_lengths
    padded = b.take((b_lengths.cumsum() - b_lengths)[:, None] + steps[:-1], mode="clip")
    costs = np.tile(steps, (len(a_lengths), 1))
    for position in range(a_lengths.max(initial=0)):
        [active] = (position < a_lengths).nonzero()
        above, differs = costs[active], padded[active] != a[a_starts[active] + position, None]
        row = above + 1
        row[:, 1:] = np.minimum(row[:, 1:], above[:, :-1] + differs)
        costs[active] = np.minimum.accumulate(row - steps, 1) + steps  # Insertions cost one each.
    return costs[np.arange(len(costs)), b_lengths]
