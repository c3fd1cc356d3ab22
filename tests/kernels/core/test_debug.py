"""Assertions and printing."""

import jax
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import compare, covers, each, floats, graph, op, raw, variable


def positive(x, *data):
    with tf.control_dependencies([tf.Assert(tf.reduce_all(x > 0), list(data))]):
        return tf.identity(x)


def formatted(x):
    text = tf.strings.format("x is {}", x)
    return positive(x, tf.strings.join(["so ", tf.strings.as_string(x[0])]), text)


GOOD, BAD = floats(3, low=1), np.float32([1, -np.inf, np.nan])
MIXED = np.float32([[1, -np.inf, np.nan, 0], [-2, 0.5, np.inf, np.nan]])


def summaries(x):
    return [raw("DebugNumericSummaryV2", x, tensor_debug_mode=m, tensor_id=7) for m in (2, 3, 4, 5, 8)]


CASES = [
    each(
        "DebugIdentity DebugIdentityV3 Copy CopyHost DebugNanCount DebugNumericSummary",
        MIXED,
        tensor_name="x",
    ),
    each("DebugNanCount DebugNumericSummary", np.int32([1, -2, 0]), tensor_name="x"),
    op("DebugNumericSummary", MIXED, lower_bound=-1.0, upper_bound=1.0, tensor_name="x"),
    op("DebugNumericSummary", MIXED[:0], tensor_name="x"),
    op("DebugIdentityV2", GOOD).with_gradient(),
    op("DebugGradientRefIdentity", variable(GOOD, ref=True)),
    *[graph("modes", summaries, x) for x in (MIXED, np.int32([1, 0]), np.ones((1, 2, 1, 1, 1, 1, 3)))],
    graph("Assert", lambda x: positive(x, "x:", x), GOOD).with_gradient(),
    graph("Assert", lambda x: positive(x, "x:", x, [1, 2, 3, 4]), BAD).refused(r"\[x:\] .* \[1 2 3\.\.\.\]"),
    graph("a computed message", formatted, GOOD),
    graph("a computed message", formatted, BAD).refused("x is"),
    op("CheckNumerics", GOOD, message="here").with_gradient(),
    op("CheckNumericsV2", GOOD, message="here").with_gradient(),
    op("CheckNumerics", BAD[:2], message="here").refused("here : .*Inf"),
    op("CheckNumericsV2", BAD[2:], message="here").refused("here : .*NaN"),
]
test_against_tensorflow = compare(CASES)


def test_a_computed_message_leaves_one_static_program():
    def noisy(x):
        tf.print("x is", x)
        return formatted(x)

    with pytest.warns(UserWarning, match="prints nothing"):
        assert "compare" in tx.translate(tf.function(noisy).get_concrete_function(GOOD)).hlo()


@covers("Print", "PrintV2")
def test_printing_is_left_out_with_a_warning():
    def noisy(x):
        tf.print("x is", x)
        return tf.raw_ops.Print(input=x, data=[x]) * 2

    with pytest.warns(UserWarning, match="prints nothing") as caught:
        (result,) = tx.translate(tf.function(noisy).get_concrete_function(GOOD))(GOOD).values()
    assert sum("prints nothing" in str(warning.message) for warning in caught) == 2
    np.testing.assert_array_equal(result, GOOD * 2)


@covers("DebugGradientIdentity")
def test_the_gradient_debugger_changes_no_gradient():
    """TensorFlow's own gradient needs a live debugger."""
    assert jax.value_and_grad(lambda x: 3 * tx.ops.DebugGradientIdentity(input=x))(2.0) == (6, 3)
