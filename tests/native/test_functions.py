"""A native function gives what Python gives when it runs the same source."""

import numpy as np
import pytest

from tf2xla_py.native import native

LIMIT = 7


class Odd(Exception):
    pass


def ordered(x, y):
    if x < y:
        return x, y
    return y, x


@native
def statements(x, out, step):
    """It has one of each."""
    total = count = 0
    for row in range(1, len(x)):
        column = -1
        while column < x.shape[1] - 1:
            column += 1
            if x[row, column] == LIMIT or (not column and row > 3):
                continue
            elif x[row, column] >= 9 and column != 2:
                break
            else:
                low, high = ordered(x[row, column], x[row - 1, column])
            out[row, column] = (max(low, -3) * step - min(high, 5) ^ row << 2 | column & 1) + (low <= high)
            total, count = total + (row >> 1), count + 1
    return total * 100 + count


@native
def copy(source, target):
    for index in range(len(source)):
        target[index] = source[index]


@native
def blend(x, y, out):
    for index in range(len(x)):
        out[index] = max(x[index] * y[index] + x[index], -y[index]) / 3 - index


@native
def swap(x, index):
    x[index], x[0] = x[0], x[index]
    if x[0] & 1:
        raise Odd(index)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::-1, ::2], lambda x: x[:0]])
def test_statements(view):
    x = view(np.random.default_rng(0).integers(-10, 11, (12, 9)))
    ours, pythons = np.zeros((2, *x.shape), np.int64)
    assert statements(x, ours, -5) == statements.__wrapped__(x, pythons, -5)
    np.testing.assert_array_equal(ours, pythons)


@pytest.mark.parametrize("source", ["bool", "int8", "uint8", "int16", "uint32", "int64"])
@pytest.mark.parametrize("target", ["uint8", "int32", "int64", "float32"])
def test_elements_convert_as_in_numpy(source, target):
    x = np.array([0, 1, -1, 200, -(2**31), 2**40 + 3]).astype(source)
    copy(x, y := np.empty(len(x), target))
    np.testing.assert_array_equal(y, x.astype(target))


@pytest.mark.parametrize("types", ["ff", "fd", "dd"])
def test_each_float_operation_rounds(types):
    x, y = map(np.ndarray.astype, np.random.default_rng(0).standard_normal((2, 200)), types)
    x[0], y[1] = np.nan, np.inf
    ours, pythons = np.zeros((2, len(x)), np.result_type(x, y))
    blend(x, y, ours)
    blend.__wrapped__(x, y, pythons)
    np.testing.assert_array_equal(ours, pythons)


@pytest.mark.parametrize("index", [-1, 3, 2**61, -(2**63)])
def test_a_subscript_out_of_range_touches_nothing(index):
    memory = np.arange(9)
    with pytest.raises(IndexError):
        swap(memory[3:6], index)
    with pytest.raises(IndexError):
        copy(memory[:4], memory[:3])
    assert memory.tolist() == list(range(9))


def test_an_exception_keeps_its_argument():
    with pytest.raises(Odd, match=r"^70001$"):
        swap(np.arange(80_000), 70_001)


def test_what_cannot_be_compiled_is_named():
    with pytest.raises(SyntaxError, match=r"x \*\* 2"):
        native(squared)(3)
    for dtype in object, np.float16, ">i4":
        with pytest.raises(TypeError, match="takes no arrays of"):
            copy(np.zeros(1, dtype), np.zeros(1))


def squared(x):
    return x**2
