import numpy as np

from oracle import compare, floats, op

CASES = [
    op("BiasAdd", floats(2, 3, 4), floats(4)).with_gradient(),
    op("BiasAdd", floats(2, 3, 4, 5), floats(3), data_format="NCHW").with_gradient(),
    op("BiasAdd", floats(2, 3), floats(1)).refused(r"bias must have shape \[3\], got \[1\]"),
    op("BiasAdd", floats(3), floats(3)).refused("at least rank 2"),
    op("BiasAddV1", floats(2, 3, dtype=np.float64), floats(3, dtype=np.float64)).with_gradient(),
    op("BiasAddGrad", floats(2, 3, 4), data_format="NCHW").with_gradient(),
    op("BiasAddGrad", np.ones((5000, 2), np.float16)),
    op("BiasAddGrad", np.full((3, 2), 100, np.int8)),
    op("BiasAddGrad", floats(0, 2)),
]

test_against_tensorflow = compare(CASES)
