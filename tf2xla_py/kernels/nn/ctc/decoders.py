"""From logits to the likeliest labels, as sparse tensors."""

import numpy as np

from tf2xla_py.errors import InvalidArgumentError, require
from tf2xla_py.kernels.helpers.arguments import require_rank, require_shape
from tf2xla_py.kernels.nn.ctc.beam_search import BeamSearch
from tf2xla_py.kernels.sparse.splits import ranges, row_ids
from tf2xla_py.registry import Static, register_op


@register_op("CTCGreedyDecoder", dynamic=True)
def greedy_decoder(
    inputs: Static, sequence_length: Static, *, merge_repeated: bool, blank_index: int
) -> tuple[np.ndarray, ...]:
    _require_sequences(inputs, sequence_length)
    time, _, classes = inputs.shape
    require(-classes <= blank_index < classes, f"blank_index must be in [{-classes}, {classes})")
    logits = inputs.swapaxes(0, 1)
    best = logits.argmax(2)
    if np.isnan(
        scores := np.take_along_axis(logits, best[..., None], 2)
    ).any():  # A NaN wins only as class 0.
        best = np.where(best > 0, np.where(np.isnan(logits), -np.inf, logits).argmax(2), 0)
        scores = np.take_along_axis(logits, best[..., None], 2)
    is_running = np.arange(time) < sequence_length[:, None]
    is_label = is_running & (best != blank_index % classes)
    if merge_repeated:
        is_label[:, 1:] &= best[:, 1:] != best[:, :-1]
    return *_sparse(best[is_label], is_label.sum(1)), np.sum(-scores, 1, where=is_running[..., None])


@register_op("CTCBeamSearchDecoder", dynamic=True)
def beam_search_decoder(
    inputs: Static, sequence_length: Static, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> tuple[tuple[np.ndarray, ...] | np.ndarray, ...]:
    _require_sequences(inputs, sequence_length)
    require(top_paths <= beam_width, f"top_paths must be at most beam_width, {beam_width}, got {top_paths}")
    paths: list[list[int]] = []
    scores = np.empty((len(sequence_length), top_paths), inputs.dtype)
    with np.errstate(all="ignore"):
        largest = inputs.max(2, keepdims=True)
        log_probabilities = inputs - (largest + np.log(np.exp(inputs - largest).sum(2, keepdims=True)))
        for item, length in enumerate(sequence_length.tolist()):
            search = BeamSearch(inputs.shape[2], beam_width, inputs.dtype)
            for frame in log_probabilities[: max(length, 0), item]:
                search.step(frame)
            require(len(search.total) >= top_paths, f"batch item {item} has fewer than {top_paths} paths")
            paths += [search.labels(beam, merge_repeated) for beam in range(top_paths)]
            scores[item] = search.total[:top_paths]
    decoded = [
        _sparse(
            np.array([x for path in ranked for x in path], np.int64), np.array(list(map(len, ranked)), int)
        )
        for ranked in (paths[rank::top_paths] for rank in range(top_paths))
    ]
    return *zip(*decoded), scores


def _require_sequences(inputs: np.ndarray, sequence_length: np.ndarray) -> None:
    require_rank(3, inputs=inputs)
    time, batch, classes = inputs.shape
    require(time and classes, f"inputs must have a time step and a class, got shape {inputs.shape}")
    require_shape("sequence_length", sequence_length.shape, (batch,))
    if (long := np.flatnonzero(sequence_length > time)).size:
        raise InvalidArgumentError(
            f"sequence_length[{long[0]}] must be at most {time}, got {sequence_length[long[0]]}"
        )


def _sparse(labels: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    indices = np.column_stack([row_ids(lengths), ranges(0, lengths)])
    return indices, labels, np.array([len(lengths), lengths.max(initial=0)], np.int64)
