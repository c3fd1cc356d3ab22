"""Every registered op is compared with TensorFlow somewhere, and docs/ops.md lists it."""

import importlib
import pathlib

import pytest
from tensorflow.python.framework import ops as tf_ops

import tf2xla_py as tx
from tf2xla_py import dtypes
from tf2xla_py.registry import schema_of
from tools import write_ops_page

TESTS = pathlib.Path(__file__).parent


@pytest.fixture(scope="module")
def compared():
    """The ops that some test compares, and those whose gradient one does."""
    values, gradients = set(), set()
    for path in sorted(TESTS.glob("*/**/test_*.py")):
        module = importlib.import_module(".".join(path.relative_to(TESTS.parent).with_suffix("").parts))
        for case in getattr(module, "CASES", ()):
            if case.refusal is None:
                values |= case.ops
                gradients |= case.ops if case.gradient is not None else set()
        for test in filter(callable, vars(module).values()):
            marked = set(vars(test).get("ops", ())) if hasattr(test, "__code__") else set()
            values |= marked
            gradients |= marked
    return values, gradients


def is_differentiable(op):
    """Whether TensorFlow has a gradient for the op, and the op has a float input and a float output."""
    schema = schema_of(op)

    def takes_floats(args):
        for arg in args:
            types = schema.attrs[arg.type_attr].allowed or ["float32"] if arg.type_attr else [arg.dtype]
            if not arg.is_ref and any(dtypes.is_inexact(dtypes.as_dtype(name)) for name in types):
                return True

    has_rule = op in tf_ops._gradient_registry.list() and tf_ops._gradient_registry.lookup(op)
    return has_rule and takes_floats(schema.inputs) and takes_floats(schema.outputs)


def test_every_op_is_compared(compared):
    values, gradients = compared
    assert sorted(set(tx.supported_ops()) - values) == []
    assert sorted(set(filter(is_differentiable, tx.supported_ops())) - gradients) == []


def test_the_page_of_ops_is_current():
    assert write_ops_page.TARGET.read_text() == write_ops_page.page(), "run tools/write_ops_page.py"
    assert not set(write_ops_page.LEFT_OUT) & set(tx.supported_ops())
