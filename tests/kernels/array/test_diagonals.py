import numpy as np

from oracle import compare, floats, graph, ints, old_op, op, raw

wide, tall = floats(2, 3, 4), floats(4, 3)
nine = np.float32(9)
ALIGNMENTS = ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]


def aligned(name, *inputs):
    return graph(name, lambda *args: [raw(name, *args, align=align) for align in ALIGNMENTS], *inputs)


CASES = [
    op("Diag", floats(2, 3)).with_gradient(),
    op("Diag", floats()).refused("must not be a scalar"),
    op("DiagPart", floats(2, 3, 2, 3)).with_gradient(),
    op("DiagPart", tall).refused("halves must be equal"),
    op("MatrixDiag", tall).with_gradient(),
    op("MatrixDiag", np.float32([np.inf, np.nan])),
    op("MatrixDiag", floats(2, 0)),
    op("MatrixDiagV2", tall, -1, -1, 5, nine).with_gradient(),
    op("MatrixDiagV2", tall > 0, [-1, 2], -1, -1, True),
    aligned("MatrixDiagV3", floats(2, 5, 3), [-2, 2], 3, 4, nine).with_gradient(),
    op("MatrixDiagV3", tall, ints([0, 1]), -1, -1, nine).refused(r"shape \(2, 3\)"),
    op("MatrixDiagV3", tall, ints(1), ints(3), ints(3), nine).refused(r"at least \(3, 4\)"),
    op("MatrixDiagPart", wide).with_gradient(),
    op("MatrixDiagPart", floats(2, 0, 3)),
    op("MatrixDiagPartV2", tall, [-3, -1], nine).with_gradient(),
    aligned("MatrixDiagPartV3", wide, [-2, 3], nine).with_gradient(),
    op("MatrixDiagPartV3", tall, ints(3), nine).refused(r"k must be in \(-4, 3\)"),
    op("MatrixDiagPartV3", tall, ints([1, 0]), nine).refused(r"\[lowest, highest\]"),
    op("MatrixSetDiag", wide, floats(2, 3)).with_gradient(),
    op("MatrixSetDiagV2", wide, floats(2, 2), 2).with_gradient(),
    aligned("MatrixSetDiagV3", tall, floats(5, 3), [-2, 2]).with_gradient(),
    op("MatrixSetDiagV3", tall, floats(2), ints(0)).refused(r"shape \(3,\)"),
    op("MatrixBandPart", wide, ints(1), ints(-1)).with_gradient(),
    op("MatrixBandPart", np.full((3, 3), np.nan), -1, 0),
    op("MatrixBandPart", wide, ints(4), ints(0)).refused("num_lower must be at most 3"),
    op("MatrixBandPart", wide, 0, 5).refused("num_upper must be at most 4, got 5"),
    old_op("BatchMatrixDiag", tall),
    old_op("BatchMatrixDiagPart", wide),
    old_op("BatchMatrixSetDiag", wide, floats(2, 3)),
    old_op("BatchMatrixBandPart", wide, 0, 1),
]

test_against_tensorflow = compare(CASES)
