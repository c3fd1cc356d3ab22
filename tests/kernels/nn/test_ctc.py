"""The CTC loss and decoders."""

import jax
import numpy as np

import tf2xla_py as tx
from oracle import assert_same, compare, const, covers, floats, graph, ints, op, raw

logits, lengths = floats(7, 3, 5), ints([7, 4, 6])
cells = ints([[0, 0], [0, 1], [0, 2], [1, 0], [2, 0], [2, 1], [2, 2]], np.int64)
labels = ints([1, 1, 3, 0, 2, 0, 4])


def loss(**attrs):
    return lambda *args: raw("CTCLoss", *args, **attrs)[0]


def of_found_labels(logits, cells, labels):
    """Their number depends on data, so they reach the kernel in NumPy."""
    return loss()(logits, cells[labels < 4], labels[labels < 4], lengths)


LOSSES = [
    graph("loss", loss(), logits, cells, labels, lengths).with_gradient(),
    graph("found_labels", of_found_labels, logits, cells, labels).with_gradient().dynamic(),
    op("CTCLoss", logits, cells, labels, lengths, ctc_merge_repeated=False),
    op("CTCLoss", logits, cells, labels, lengths, preprocess_collapse_repeated=True),
    op("CTCLoss", logits, cells, labels, ints([3, 0, 2]), ignore_longer_outputs_than_inputs=True),
    op("CTCLoss", logits, cells, labels, ints([2, 4, 6])).refused("more labels than"),
    op("CTCLoss", logits, const(cells[:4]), const(labels[:4]), const(lengths)).refused("item 2 has no label"),
    op("CTCLoss", logits, cells, labels, ints([8, 4, 6])).refused("sequence_length must be in"),
    op("CTCLoss", logits, cells, ints([4, 1, 3, 0, 2, 0, 4]), lengths).refused("no label may follow"),
]

DECODERS = [
    op("CTCGreedyDecoder", floats(9, 3, 3), ints([9, 0, 5]), merge_repeated=True),
    op("CTCGreedyDecoder", np.where(logits > 1.5, np.nan, logits), lengths, blank_index=1),
    op("CTCGreedyDecoder", logits, lengths + 1).refused(r"sequence_length\[0\] must be at most 7"),
    op("CTCBeamSearchDecoder", logits.astype(float), lengths, beam_width=100, top_paths=3),
    # With narrow beams, some are evicted before their turn to grow.
    op(
        "CTCBeamSearchDecoder",
        2 * floats(12, 30, 4),
        ints([12] * 30),
        beam_width=4,
        top_paths=4,
        merge_repeated=False,
    ),
    op("CTCBeamSearchDecoder", logits, ints([0, 1, 2]), beam_width=1, top_paths=1),
    op("CTCBeamSearchDecoder", logits, lengths, beam_width=2, top_paths=3).refused("at most beam_width"),
    op("CTCBeamSearchDecoder", logits, ints([7, 0, 1]), beam_width=2, top_paths=2).refused(
        "item 1 has fewer"
    ),
]

CASES = LOSSES + [case.dynamic() for case in DECODERS]

test_against_tensorflow = compare(CASES)


@covers("CTCLossV2")
def test_the_second_version_has_the_blank_first():
    """TensorFlow has it on the GPU only, so the reference is the first version with its classes rotated."""
    case = op("CTCLoss", logits, cells[:6], labels[:6], lengths)
    definition, _, tensors = case.build()
    wanted, slope = case.run_tensorflow(definition, tensors)

    def second(x):
        return tx.ops.CTCLossV2(
            inputs=x, labels_indices=cells[:6], labels_values=labels[:6] + 1, sequence_length=lengths
        )

    rotated = np.roll(logits, 1, 2)
    assert_same(second(rotated)[0], wanted)
    assert_same(second(rotated)[1], np.roll(slope, 1, 2))
    assert_same(jax.grad(lambda x: second(x)[0].sum())(rotated), np.roll(slope, 1, 2))
