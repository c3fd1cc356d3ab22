import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import compare, const, each, floats, graph, ints, op, raw

inf, nan = np.inf, np.nan
EDGES = np.array([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2, -2, 2.5, -2.5, 6, 7, inf, -inf, nan], np.float32)
KINKS = np.array([0, 0.5, -1, 1, 2, -2.5, 6, 7], np.float32)
SIGNED = ints([0, 1, -1, 2, 7, -7, 8, 100, 127, -128], np.int8)
x, y, z = floats(2, 3), floats(3), floats(2, 3, dtype=np.complex64)


def pairs(left, right=None):
    """Inputs that broadcast to every pair."""
    return left[:, None], left if right is None else right


TRIGONOMETRY = "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Atanh"
EXPONENTIALS = "Exp Expm1 Log Log1p Sigmoid Sqrt Rsqrt Reciprocal Inv Square Neg Sign"
COMPARISONS = "Less LessEqual Greater GreaterEqual Equal NotEqual"
GRADIENT_OPS = "SqrtGrad RsqrtGrad ReciprocalGrad InvGrad SigmoidGrad TanhGrad"

UNARY = [
    each(f"{TRIGONOMETRY} Acosh {EXPONENTIALS}", EDGES),
    each(f"{TRIGONOMETRY} {EXPONENTIALS}", floats(5, low=0.1, high=0.9)).with_gradient(),
    each(f"Sin Tanh {EXPONENTIALS}", z).with_gradient(),
    op("Acosh", floats(3, low=1.5, high=4, dtype=np.float64)).with_gradient(),
    each("Abs Ceil Floor Round Rint IsNan IsInf IsFinite", EDGES).exactly(),
    each("Abs Ceil Floor Round Rint Sign", KINKS).with_gradient(),
    each("Abs Neg Sign Square", SIGNED),
    op("Round", ints([-3, 4])),
    each("Rsqrt Reciprocal Sigmoid Exp", EDGES.astype(np.float16)),
    each(GRADIENT_OPS, *np.meshgrid(EDGES, KINKS)),
    each(GRADIENT_OPS, z, z[::-1]),
    each(GRADIENT_OPS, x, x[::-1]).with_gradient(),
    op("TanhGrad", x, y).refused(r"one shape, got \(2, 3\) and \(3,\)"),
    graph(
        "a masked pole has no NaN gradient",
        lambda x: [tf.where(x > 0, f(x), 0) for f in (tf.sqrt, tf.math.rsqrt, tf.math.reciprocal)],
        np.float32([0, 4]),
    ).with_gradient(),
]

ARITHMETIC = [
    each("Add AddV2 Sub Mul Div RealDiv SquaredDifference Atan2 Mod FloorMod Pow", *pairs(EDGES)),
    each("Add AddV2 Sub Mul Div RealDiv SquaredDifference Atan2 FloorMod", x, y).with_gradient(),
    each("AddV2 Mul RealDiv DivNoNan Pow", z, z[0]).with_gradient(),
    op("SquaredDifference", z, z[0]),
    each("AddV2 Sub Mul Maximum Minimum", *pairs(SIGNED)),
    each("Maximum Minimum NextAfter", *pairs(EDGES)).exactly(),
    each("Maximum Minimum NextAfter", *pairs(KINKS)).with_gradient(),
    each("DivNoNan MulNoNan Xdivy Xlogy Xlog1py FloorDiv TruncateDiv TruncateMod", *pairs(EDGES)),
    each("DivNoNan MulNoNan", *pairs(KINKS)).with_gradient(),
    each("Xdivy Xlogy Xlog1py", *pairs(KINKS, np.float32([0.5, 3]))).with_gradient(),
    each("Xdivy Xlogy", np.float32([0, 0]), np.float32([0, 1])).with_gradient(1),
    op("Pow", *pairs(KINKS, np.float32([1, 2, 3]))).with_gradient(),
    op("Pow", KINKS, 2.0).with_gradient(),
    op("Pow", np.complex64([0, 2]), np.complex64(1 + 1j)),
    op("AddV2", floats(0, 1), floats(3)),
    op("AddV2", x, floats(2)).refused(r"incompatible shapes: \[2, 3\] and \[2\]"),
    graph("AccumulateNV2", lambda *xs: raw("AccumulateNV2", xs, shape=[2, 3]), x, 2 * x, x).with_gradient(),
]

DIVISION = [
    each("Div FloorDiv TruncateDiv FloorMod", *pairs(SIGNED[:-1], SIGNED[1:])),
    each("Div FloorDiv FloorMod Mod TruncateMod", ints([2**62 + 1, -(2**62) - 1], np.int64), np.int64(3)),
    each("FloorDiv FloorMod", ints([2**64 - 1, 5], np.uint64), const(np.uint64(7))),
    each("FloorDiv TruncateDiv", np.arange(40.0) * 49, const(np.float64(49))).with_gradient(),
    *[
        op(name, ints([1, 2]), ints([1, 0])).refused("division by zero")
        for name in ("Div", "FloorDiv", "Mod")
    ],
    op("FloorMod", ints([1, 2]), 0).refused("division by zero"),
    op("Div", ints([]), ints(0)),
    op("Pow", *pairs(ints([0, 1, -1, 2, -3]), ints([0, 1, 5, 64, 101]))),
    op("Pow", SIGNED, const(np.int8(3))),
    op("Pow", ints([2]), ints([-1])).refused("negative integer powers"),
]

# XLA's algebra would simplify each of these to something that does not overflow.
OVERFLOW = [
    graph("log of exp", lambda x: tf.math.log(tf.exp(x)), np.float32([100, -200, 1])),
    graph("product of exps", lambda x, y: tf.exp(x) * tf.exp(y), np.float32([100]), np.float32([-50])),
    graph("log of power", lambda x, y: tf.math.log(x**y), np.float32([10, -2]), np.float32([50, 3])),
    graph("root of square", lambda x: tf.sqrt(x * x), np.float32([1e30, -2])),
    graph("abs of square", lambda x: tf.abs(tf.square(x)), ints([12, 3], np.int8)),
]

LOGIC = [
    each(COMPARISONS, *pairs(EDGES)),
    each(COMPARISONS, *pairs(ints([0, 2**63, 2**64 - 1], np.uint64))),
    each("Equal NotEqual", z, z[0]),
    *[op(name, x, floats(2), incompatible_shape_error=False) for name in ("Equal", "NotEqual")],
    op("Equal", x, x[0], incompatible_shape_error=False),
    op("NotEqual", x, floats(2)).refused("incompatible shapes"),
    op("ApproximateEqual", *np.meshgrid(EDGES, EDGES), tolerance=0.5),
    each("LogicalAnd LogicalOr", *pairs(np.array([False, True]))),
    op("LogicalNot", x > 0),
    each("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", *pairs(SIGNED)),
    each("LeftShift RightShift", *pairs(ints([1, 31, 32, 2**32 - 1], np.uint32))),
    each("Invert PopulationCount", SIGNED),
    *[op("Select", which, x, -x).with_gradient() for which in (x > 0, np.array([True, False]), np.True_)],
    op("Select", y > 0, x, -x).refused(r"rows or elements of \(2, 3\), got \(3,\)"),
    op("Select", np.True_, x, y).refused("one shape"),
    op("SelectV2", np.array([[True], [False]]), y, np.float32(nan)).with_gradient(),
    op("SelectV2", np.array([True, False]), x, x).refused("incompatible shapes"),
    op("ClipByValue", KINKS, np.float32(0), np.full(8, 2, np.float32)).with_gradient(),
    op("ClipByValue", *np.meshgrid(EDGES, KINKS, KINKS)).exactly(),
    op("ClipByValue", z, np.complex64(-1 - 1j), np.complex64(1)),
    op("ClipByValue", x, y, y).refused("must be a scalar or have shape"),
]


def casts(x, *types, **attrs):
    return graph("Cast", lambda x: [raw("Cast", x, DstT=dtype, **attrs) for dtype in types], x).exactly()


CASTS = [
    casts(floats(9, low=-100, high=100), tf.int8, tf.int64, tf.bool, tf.half, tf.bfloat16, tf.complex128),
    casts(ints([0, -1, 2**40 + 300], np.int64), tf.uint8, tf.int32, tf.uint64, tf.bool, tf.float32),
    casts(np.complex64([1j, 2.5, 0]), tf.bool, tf.int32, tf.float64, tf.complex128),
    casts(np.append(floats(9), EDGES), tf.half, tf.bfloat16, tf.float64, tf.bool, Truncate=True),
    casts(floats(9, dtype=np.complex128), tf.complex64, tf.float32, tf.half, Truncate=True),
    op("Cast", x, DstT=tf.float64).with_gradient(),
    op("Cast", x, DstT=tf.bfloat16, Truncate=True).with_gradient(),
    op("Complex", x, y).with_gradient(),
    each("Real Imag Conj Angle ComplexAbs", z).with_gradient(),
    op("ComplexAbs", np.complex128([0, 3e200 + 4e200j]), Tout=tf.float64),
    op("ComplexAbs", np.complex64([0, 1j])).with_gradient(),
]

SHAPES = [
    each("BroadcastArgs BroadcastGradientArgs", ints([2, 1, 1, 0]), ints([3, 1, 1])),
    each("BroadcastArgs BroadcastGradientArgs", ints([1, 2], np.int64), ints([1, 2], np.int64)),
    op("BroadcastArgs", ints([2]), ints([3])).refused("incompatible shapes"),
    op("BroadcastGradientArgs", ints(2), ints([2])).refused("must be vectors"),
]

positive = floats(2, 4, low=0.3, high=6, dtype=np.float64)
fraction = floats(2, 4, low=0.05, high=0.95, dtype=np.float64)
below_zero = np.array([-30.3, -10.75, -2.5, -1, 0, 0.5])
BESSEL = "BesselI0 BesselI1 BesselI0e BesselI1e"

SPECIAL = [
    each(f"Erf Erfc Erfinv Ndtri Lgamma Digamma {BESSEL}", EDGES[:-3]),
    each("Erf Erfc Erfinv Ndtri Lgamma", fraction.astype(np.float32)).with_gradient(),
    each("Erfc Erfinv Ndtri BesselI0", fraction),
    each(BESSEL, KINKS).with_gradient(),
    each("Erf Lgamma Digamma", positive.astype(np.float16)),
    each("Dawsn Expint FresnelCos FresnelSin Spence", np.float32([0.1, 1, 2.5, 6])).with_gradient(),
    op("Digamma", below_zero[:3]).with_gradient(),
    each("Igamma Igammac IgammaGradA RandomGammaGrad", *pairs(KINKS)),
    each("Igamma Igammac", positive, positive[0]).with_gradient(),
    each("Zeta Polygamma", *pairs(np.array([0, 1, 2, 3, 2.5]), below_zero)),
    each("Zeta Polygamma", np.array([[2.0], [5.0]]), positive).with_gradient(1),
    op("Betainc", positive, np.float64(2), fraction).with_gradient(2),
    op("Betainc", *np.meshgrid(*[np.float32([-1, 0, 0.5, 1, 2])] * 3)),
    op("Betainc", positive, positive[0], fraction).refused("scalars or have one shape"),
]

ACTIVATIONS = "Relu Relu6 LeakyRelu Elu Selu Softplus Softsign"
ACTIVATION_GRADIENTS = " ".join(f"{name}Grad" for name in ACTIVATIONS.split())

NETWORKS = [
    each(ACTIVATIONS, np.append(EDGES, np.float32([100, -100]))),
    each(ACTIVATIONS, KINKS).with_gradient(),
    each(ACTIVATIONS, KINKS.astype(np.float16)),
    each("Relu Relu6", SIGNED),
    op("LeakyRelu", KINKS, alpha=3.0).with_gradient(),
    each(ACTIVATION_GRADIENTS, *np.meshgrid(EDGES, EDGES)),
    each(ACTIVATION_GRADIENTS, floats(8), KINKS).with_gradient(),
    op("ReluGrad", x, x.T).refused("one shape"),
]

CASES = [*UNARY, *ARITHMETIC, *DIVISION, *OVERFLOW, *LOGIC, *CASTS, *SHAPES, *SPECIAL, *NETWORKS]

test_against_tensorflow = compare(CASES)


def translate(name, *inputs):
    g = tx.Graph()
    fed = [g.placeholder(f"x{i}", *x) if isinstance(x, tuple) else x for i, x in enumerate(inputs)]
    return tx.translate(g, outputs={"y": g.op(name, *fed)})


def instructions(model):
    return re.findall(r"stablehlo\.(\w+)", model.hlo(stage="stablehlo"))


def test_an_addition_is_one_instruction():
    assert instructions(translate("AddV2", ((2, 3), "float32"), ((2, 3), "float32"))) == ["add"]


def test_a_constant_divisor_needs_no_check():
    assert "compare" not in instructions(translate("Div", ((2,), "int32"), np.int32(3)))
    assert "compare" in instructions(translate("Div", ((2,), "int32"), ((), "int32")))


def test_a_masked_pole_has_no_nan_under_vmap_or_in_a_second_derivative():
    def root(x):
        return jnp.where(x > 0, tx.ops.Sqrt(x), 0)

    points = np.float32([0, 4])
    np.testing.assert_allclose(jax.vmap(jax.grad(root))(points), [0, 1 / 4])
    np.testing.assert_allclose(jax.grad(jax.grad(root))(points[1]), -1 / 32)


def test_a_derivative_that_tensorflow_lacks_is_an_error():
    with pytest.raises(tx.UnsupportedOpError, match="last input only"):
        jax.grad(tx.ops.Zeta)(np.float32(2), np.float32(3))


def test_the_parts_of_a_complex_number_have_its_precision():
    with pytest.raises(tx.InvalidArgumentError, match="Tout must be float32"):
        tx.ops.Real(z, Tout="float64")
