"""Prefix beam search, with all the beams of a step in NumPy at once."""

import itertools

import numpy as np


class BeamSearch:
    """A prefix is a node of a trie, and its key is its parent's number times `classes`, plus its last label.

    The arrays have an entry for each beam, best first. They hold the log probabilities of the prefix, of its
    alignments that end in a blank, and of those that end in its last label.
    """

    def __init__(self, classes: int, width: int, dtype: np.dtype) -> None:
        self._classes, self._width = classes, width
        self._numbers: dict[int, int] = {}
        self._keys = np.array([-1])  # The empty prefix, whose last label is then the blank.
        self.total, self._blank, self._label = np.array([[0], [0], [-np.inf]], dtype)

    def step(self, frame: np.ndarray) -> None:
        count, classes, numbers = len(self._keys), self._classes, self._numbers
        nodes = [numbers.setdefault(key, len(numbers)) for key in self._keys.tolist()]
        parent_nodes, last = np.divmod(self._keys, classes)
        beam_of = dict(zip(nodes, range(count)))
        parents = np.fromiter(map(beam_of.get, parent_nodes.tolist(), itertools.repeat(-1)), int, count)

        # The candidates are each beam as it is, and then each beam with each label added.
        scores = np.empty(count * (1 + classes), frame.dtype)
        kept, grown = scores[:count], scores[count:].reshape(count, classes)
        np.add(self.total[:, None], frame, out=grown)
        repeated, blank = frame[last], self.total + frame[-1]
        grown[np.arange(count), last] = self._blank + repeated
        grown[:, -1] = -np.inf
        label = self._label + repeated
        [children] = (parents >= 0).nonzero()
        twins = count + parents[children] * classes + last[children]  # The candidates that are beams already.
        label[children] = np.logaddexp(label[children], scores[twins])
        scores[twins] = -np.inf
        np.logaddexp(blank, label, out=kept)

        best = self._best(scores, count)
        at_risk = (parents[children] < children) & (kept[children] <= scores[best[-1]])
        if self._drop_evicted(scores, grown, children[at_risk], twins[at_risk]):
            best = self._best(scores, count)
        sources, added = np.divmod(best - count, classes)
        is_new, old = best >= count, np.minimum(best, count - 1)
        self._keys = np.where(
            is_new, np.array(nodes)[np.maximum(sources, 0)] * classes + added, self._keys[old]
        )
        self.total = scores[best]
        self._blank, self._label = (
            np.where(is_new, -np.inf, blank[old]),
            np.where(is_new, self.total, label[old]),
        )

    def _best(self, scores: np.ndarray, count: int) -> np.ndarray:
        """The places of the best scores, in order. A new prefix must have a chance."""
        cut = np.partition(scores, -self._width)[-self._width] if len(scores) > self._width else -np.inf
        if cut > -np.inf:
            is_candidate = scores >= cut
        else:
            is_candidate = scores > -np.inf
            is_candidate[:count] = True
        [places] = is_candidate.nonzero()
        return places[(-scores[places]).argsort(kind="stable")[: self._width]]

    def _drop_evicted(
        self, scores: np.ndarray, grown: np.ndarray, beams: np.ndarray, twins: np.ndarray
    ) -> bool:
        """TensorFlow tries candidates in turn, and grows no beam whose parent has found it evicted."""
        dropped: set[int] = set()
        for beam, twin, score in zip(beams.tolist(), twins.tolist(), scores[beams]):
            parent = (twin - len(grown)) // self._classes
            if parent not in dropped and np.count_nonzero(scores[:twin] > score) >= self._width:
                dropped.add(beam)
                grown[beam] = -np.inf
        return bool(dropped)

    def labels(self, beam: int, merge_repeated: bool) -> list[int]:
        keys, key, labels = list(self._numbers), int(self._keys[beam]), []
        while key >= 0:
            parent, label = divmod(key, self._classes)
            labels.append(label)
            key = keys[parent]
        labels.reverse()
        return [label for label, _ in itertools.groupby(labels)] if merge_repeated else labels
