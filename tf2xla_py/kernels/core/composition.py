"""The chains of unary ops that Grappler makes into one node."""

from collections.abc import Sequence

from tf2xla_py.errors import require
from tf2xla_py.graph import Node
from tf2xla_py.registry import Value, register_op
from tf2xla_py.translator import Context

_COMPOSABLE = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Exp Expm1 Floor Inv Log Log1p Neg
    Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sin Sinh Sqrt Square Tan Tanh"""


@register_op("_UnaryOpsComposition")
def unary_ops_composition(ctx: Context, x: Value, *, op_names: Sequence[str]) -> Value:
    require(op_names, "op_names must not be empty")
    for op in op_names:
        require(op in _COMPOSABLE.split(), f"{op} is not among the unary ops that can be composed")
        (x,) = ctx.run(Node(ctx.node.name, op), [x])
    return x
