"""Tensors of lists."""

import itertools

import numpy as np

from tf2xla_py.errors import require
from tf2xla_py.kernels.core.variants import Batch, items_of, tensor_of
from tf2xla_py.kernels.state.lists import access
from tf2xla_py.kernels.state.lists.store import TensorList, row
from tf2xla_py.registry import MaybeStatic, Value, register_op
from tf2xla_py.translator import Context
from tf2xla_py.translator.values import describe


@register_op("TensorListPushBackBatch")
def push_back_batch(ctx: Context, input_handles: Batch, tensor: MaybeStatic) -> Batch:
    shape = input_handles.shape
    require(shape == tensor.shape[:1], f"lists of shape {shape} cannot take the rows of {describe(tensor)}")
    return Batch(tuple(access.push(ctx, x, row(tensor, i)) for i, x in enumerate(input_handles.items)), shape)


@register_op("TensorListConcatLists")
def concat_lists(ctx: Context, input_a: Value, input_b: Value, *, element_dtype: np.dtype) -> Value:
    def concat(first: TensorList, second: TensorList) -> TensorList:
        access.require_dtype(first, element_dtype)
        access.require_dtype(second, element_dtype)
        shapes = [access.show(x.element_shape) for x in (first, second)]
        require(first.element_shape == second.element_shape, f"the lists' element shapes differ: {shapes}")
        start, count = access.known_length(ctx, first), access.known_length(ctx, second)
        both = first.but(length=start).resized(start + count)
        added = {start + index: x for index in range(count) if (x := second.get(index)) is not None}
        return both.but(loose={**both.loose, **added})

    require(input_a.shape == input_b.shape, f"the lists' shapes differ: {input_a.shape} and {input_b.shape}")
    pairs = list(zip(items_of(input_a), items_of(input_b)))
    require(all(isinstance(x, TensorList) for pair in pairs for x in pair), "the variants must be lists")
    return tensor_of(itertools.starmap(concat, pairs), input_a.shape)
