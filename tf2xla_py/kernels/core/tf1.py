"""TF1's control flow ops, as they act alone. In a graph, passes/tf1 turns them into `If` and `While`."""

import numpy as np

from tf2xla_py.errors import UnsupportedOpError, require
from tf2xla_py.registry import MaybeStatic, Value, register_op


@register_op("Switch", "RefSwitch", "_SwitchN", limit="Only in a graph, as just one output has a value.")
def switch(data: Value, pred: Value) -> tuple[Value, Value]:
    raise UnsupportedOpError("one of its outputs is dead, which only a graph can express; use jax.lax.cond")


@register_op("Merge", "RefMerge", limit="The value_index of a loop's Merge is not available.")
def merge(inputs: list[Value]) -> tuple[Value, np.ndarray]:
    return inputs[0], np.array(0, np.int32)


@register_op("Enter", "RefEnter", ignores=["frame_name", "is_constant"])
@register_op("Exit", "RefExit", "NextIteration", "RefNextIteration")
def pass_on(data: Value) -> Value:
    return data


@register_op("LoopCond")
def loop_cond(input: MaybeStatic) -> Value:
    require(input.ndim == 0, f"a loop's condition must be a scalar, got shape {input.shape}")
    return input
