"""Compares graphs with live TensorFlow.

    CASES = [
        op("Pad", floats(2, 3), ints([[1, 0], [0, 2]])).with_gradient(),
        op("Pad", floats(2, 3), ints([[1, 0], [0, -2]])).refused("non-negative"),
        graph("chain", lambda x: tf.tanh(x) + x, floats(3)),
    ]
    test_against_tensorflow = compare(CASES)

NumPy arrays are fed, `strings(...)` too. Anything else, or an array in `const(...)`, becomes a constant.
"""

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Callable

import jax
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_library

import tf2xla_py as tx
from tf2xla_py import buffers, dtypes
from tf2xla_py.registry import KERNELS, schema_of

bfloat16 = ml_dtypes.bfloat16
TOLERANCE = {
    "float64": 1e-8,
    "complex128": 1e-8,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float16": 1e-2,
    "bfloat16": 4e-2,
}


def floats(*shape, dtype=np.float32, low=-2.0, high=2.0, seed=0):
    """Seeded by its arguments, so that a case does not change when others are added."""
    random = np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))
    real, imaginary = random.uniform(low, high, (2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


def strings(values):
    """A string tensor, from text or bytes in nested lists."""
    return dtypes.convert(values, dtypes.STRING, "values")


def aligned(array):
    """TensorFlow and XLA borrow an array that starts at a multiple of 64 bytes, and copy any other."""
    copy = buffers.aligned_empty(array.shape, array.dtype)
    copy[...] = array
    assert copy.ctypes.data % 64 == 0
    return copy


@dataclasses.dataclass(frozen=True)
class const:
    value: np.ndarray


@dataclasses.dataclass(frozen=True)
class variable:
    """An input that is a variable with this value. Its value after the op is one more result."""

    value: np.ndarray
    ref: bool = False


def _as_array(x):
    """A session gives a string scalar as `bytes`, whose trailing NULs NumPy's own string type would drop."""
    return np.asarray(x, object if isinstance(x, bytes) else None)


def assert_same(actual, expected, what="result", exact=False):
    actual, expected = _as_array(actual), _as_array(expected)
    if expected.dtype.names:  # A quantized type is the integer type that stores it.
        expected = expected.view(expected.dtype[0])
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    if expected.dtype.hasobject:
        assert set(map(type, actual.flat)) <= {bytes}, what
    if not dtypes.is_inexact(expected.dtype):
        return np.testing.assert_array_equal(actual, expected, what)
    rtol = 0 if exact else TOLERANCE.get(expected.dtype.name, 0)
    wide = complex if expected.dtype.kind == "c" else float
    actual, expected = actual.astype(wide), expected.astype(wide)
    scale = min(np.abs(expected[np.isfinite(expected)]).max(initial=0), 10) or 1e-3
    np.testing.assert_allclose(actual, expected, rtol, rtol * scale, err_msg=what)


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    function: Callable
    inputs: tuple
    gradient: tuple | None = None
    bridge: bool = False
    refusal: str | None = None
    exact: bool = False
    static: bool = True
    pads: bool = False
    v1: bool = False
    shaped: bool = True

    def with_gradient(self, *positions):
        """Also compares gradients, in both of JAX's modes, by these inputs or else by all float ones."""
        return dataclasses.replace(self, gradient=positions)

    def on_bridge(self):
        """For a form that only TensorFlow's XLA bridge implements."""
        return dataclasses.replace(self, bridge=True)

    def refused(self, message):
        """TensorFlow refuses, and so must we, with a message that matches."""
        return dataclasses.replace(self, refusal=message)

    def exactly(self):
        return dataclasses.replace(self, exact=True)

    def dynamic(self):
        """A shape depends on data, so there is no one program. With strings or host ops, this goes unsaid."""
        return dataclasses.replace(self, static=False)

    def bounded(self):
        """A shape depends on data, but has a bound. So the one program pads it."""
        return dataclasses.replace(self, static=False, pads=True)

    def unshaped(self):
        """The placeholders have no shapes, so that TensorFlow's kernel alone judges the inputs."""
        return dataclasses.replace(self, shaped=False)

    def in_tf1(self):
        """Builds loops and conditionals from Switch and Merge."""
        return dataclasses.replace(self, v1=True)

    @property
    def feeds(self):
        arrays = (
            np.asarray(x) for x in jax.tree.leaves(self.inputs) if isinstance(x, np.ndarray | np.generic)
        )
        return {f"feed_{index}:0": x for index, x in enumerate(arrays)}

    def build(self, shaped=True):
        """TensorFlow's graph, with its placeholders by feed name and its results."""
        graph, placeholders, variables, setup = tf.Graph(), {}, [], []

        def place(x):
            if isinstance(x, variable):
                handle, assign = _make_variable(x, f"variable_{len(variables)}")
                variables.append((handle, x))
                setup.append(assign)
                return handle
            if not isinstance(x, np.ndarray | np.generic):
                return x.value if isinstance(x, const) else x
            tensor = tf.compat.v1.placeholder(
                x.dtype, x.shape if shaped and self.shaped else None, f"feed_{len(placeholders)}"
            )
            return placeholders.setdefault(tensor.name, tensor)

        with self.building(graph):
            args = jax.tree.map(place, self.inputs)
            with tf.control_dependencies(setup):
                results = tf.nest.flatten(self.function(*args))
            with tf.control_dependencies([x for x in results if x is not None]):
                tensors = [tf.identity(x) for x in results if isinstance(x, tf.Tensor)]
                tensors += [_read_variable(handle, x) for handle, x in variables]
                return graph, placeholders, tensors or [tf.constant(0)]

    @contextlib.contextmanager
    def building(self, graph):
        (tf.compat.v1.disable_control_flow_v2 if self.v1 else tf.compat.v1.enable_control_flow_v2)()
        try:
            with graph.as_default():
                yield
        finally:
            tf.compat.v1.enable_control_flow_v2()

    def run_tensorflow(self, graph, tensors):
        if self.bridge:
            names = [tensor.name for tensor in tensors]

            def imported(*values):
                return tf.import_graph_def(graph.as_graph_def(), dict(zip(self.feeds, values)), names)

            return [
                x.numpy()
                for x in tf.function(imported, jit_compile=True, autograph=False)(*self.feeds.values())
            ]
        config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)  # So that no race comes and goes.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = -1
        with tf.compat.v1.Session(graph=graph, config=config) as session:
            # Ops like InplaceAdd write into a fed array.
            return list(map(_as_array, session.run(tensors, {k: x.copy() for k, x in self.feeds.items()})))

    def translate(self, graph, tensors, **options):
        names = [tensor.name for tensor in tensors]
        return tx.translate(graph.as_graph_def(), inputs=list(self.feeds), outputs=names, **options)

    def check(self):
        if self.refusal is not None:
            return self.check_refusal()
        graph, placeholders, tensors = self.build()
        model = self.translate(graph, tensors)
        expected = self.run_tensorflow(graph, tensors)
        results = model(self.feeds)
        for tensor, wanted in zip(tensors, expected):
            assert isinstance(results[tensor.name], np.ndarray if tensor.dtype == tf.string else jax.Array)
            assert_same(results[tensor.name], wanted, tensor.name, self.exact)
        if self.is_one_program(graph, tensors):
            assert "callback" not in str(model.program(self.feeds)[0].jaxpr)
        if self.pads:
            self.check_export(self.translate(graph, tensors), tensors, expected)
        if self.gradient is not None:
            self.check_gradient(model, graph, placeholders, tensors, expected)
        if self.pads and self.gradient is not None:
            self.check_gradient(model, graph, placeholders, tensors, expected, pads=True)

    def check_export(self, model, tensors, expected):
        exported = model.export(self.feeds)
        given = self.feeds | dict(model.variables)
        with jax.enable_x64(True):
            results = dict(zip(exported.results, exported.call(*[given[x] for x in exported.arguments])))
        assert int(results.get("status", -1)) not in exported.failures
        for tensor, wanted in zip(tensors, expected):
            result = np.array(results[tensor.name])
            inside = (*map(slice, np.array(results.get(f"{tensor.name}/shape", result.shape))), ...)
            assert_same(result[inside], wanted, f"padded {tensor.name}", self.exact)
            result[inside] = 0
            assert not result.any(), "the padding is zeros"

    def is_one_program(self, graph, tensors):
        has_strings = any(
            x.dtype == tf.string for x in [*map(graph.get_tensor_by_name, self.feeds), *tensors]
        )
        has_host_ops = any(op.type in KERNELS and KERNELS[op.type].host for op in graph.get_operations())
        return self.static and not has_strings and not has_host_ops

    def check_refusal(self):
        # Without shapes, TensorFlow builds the graph and leaves the refusal to its kernel.
        graph, _, tensors = self.build(shaped=False)
        with pytest.raises((tf.errors.OpError, ValueError)):
            self.run_tensorflow(graph, tensors)
        with pytest.raises(tx.InvalidArgumentError, match=self.refusal):
            self.translate(graph, tensors)(self.feeds)

    def check_gradient(self, model, graph, placeholders, tensors, values, pads=False):
        feeds = self.feeds
        names = [list(feeds)[i] for i in self.gradient] or [
            k for k, x in feeds.items() if dtypes.is_inexact(x.dtype)
        ]
        weights = {
            t: floats(*np.shape(x), dtype=x.dtype, seed=9)
            for t, x in zip(tensors, values)
            if dtypes.is_inexact(x.dtype)
        }
        with self.building(graph):
            sources = [placeholders[name] for name in names]
            found = tf.gradients(
                list(weights), sources, list(map(tf.constant, weights.values())), unconnected_gradients="zero"
            )
            gradients = list(map(tf.convert_to_tensor, found))
        expected = self.run_tensorflow(graph, gradients)

        def forward(*arrays):
            results, _ = model.apply({}, feeds | dict(zip(names, arrays)))
            return [results[t.name][tuple(map(slice, x.shape))] for t, x in weights.items()]

        def both_modes(points, directions):
            # TensorFlow's complex gradients are the conjugates of JAX's.
            backward = jax.vjp(forward, *points)[1]([np.conj(weight) for weight in weights.values()])
            return backward, jax.jvp(forward, points, directions)[1]

        points = [feeds[name] for name in names]
        directions = [floats(*x.shape, dtype=x.dtype, seed=8) for x in points]
        with jax.enable_x64(
            any(x.dtype.name in ("float64", "complex128") for x in [*points, *weights.values()])
        ):
            run = jax.jit(both_modes) if pads or self.is_one_program(graph, tensors) else both_modes
            actual, tangents = run(points, directions)
        for name, ours, wanted in zip(names, actual, expected):
            assert_same(np.conj(ours), wanted, f"gradient by {name}")
        # Forward mode is right if it is the transpose of reverse mode.
        forward_terms, reverse_terms = _terms(weights.values(), tangents), _terms(expected, directions)
        if np.isfinite(forward_terms).all() and np.isfinite(reverse_terms).all():
            rtol = max(TOLERANCE[x.dtype.name] for x in [*points, *weights.values()])
            size = np.abs(forward_terms).sum() + np.abs(reverse_terms).sum()
            assert abs(forward_terms.sum() - reverse_terms.sum()) <= rtol * size, "forward mode"

    @functools.cached_property
    def ops(self):
        definition = self.build(shaped=self.refusal is None)[0].as_graph_def()
        nodes = [*definition.node, *(node for f in definition.library.function for node in f.node_def)]
        return {node.op for node in nodes}


def _terms(left, right):
    products = [
        np.asarray(x).astype(complex).conj() * np.asarray(y).astype(complex) for x, y in zip(left, right)
    ]
    return np.concatenate([x.real.ravel() for x in products])


def _make_variable(x, name):
    value = tf.constant(x.value)
    if x.ref:
        ref = tf.raw_ops.VariableV2(shape=value.shape, dtype=value.dtype, name=name)
        return ref, tf.raw_ops.Assign(ref=ref, value=value)
    handle = tf.raw_ops.VarHandleOp(shape=value.shape, dtype=value.dtype, shared_name=name, name=name)
    return handle, tf.raw_ops.AssignVariableOp(resource=handle, value=value)


def _read_variable(handle, x):
    return tf.identity(handle) if x.ref else tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.value.dtype)


def raw(name, /, *inputs, **attrs):
    """Adds any op to the default graph, also one that `tf.raw_ops` lacks, and returns its outputs."""
    schema = schema_of(name)
    named = dict(zip([arg.name for arg in schema.inputs], inputs))
    inferred = {attr for arg in schema.inputs for attr in (arg.type_attr, arg.count_attr)}
    attrs = dict.fromkeys(schema.defaults.keys() - inferred) | attrs  # None asks for the default.
    _, _, operation, outputs = op_def_library._apply_op_helper(name, name=name.lstrip("_"), **named, **attrs)
    return list(outputs) or operation


def op(name, /, *inputs, **attrs):
    """A case of one op, with its inputs in the schema's order."""
    return Case(name, functools.partial(raw, name, **attrs), inputs)


def old_op(name, /, *inputs, **attrs):
    """A case of an op that TensorFlow runs only in graphs of an early version."""

    def build(*args):
        tf.import_graph_def(tf.compat.v1.GraphDef(versions={"producer": 8}))
        return raw(name, *args, **attrs)

    return Case(name, build, inputs)


def each(names, /, *inputs, **attrs):
    """A case of several ops on the same inputs, which takes one compile. Spaces separate the names."""
    ops = names.split()
    return Case("-".join(ops), lambda *args: [raw(name, *args, **attrs) for name in ops], inputs)


def graph(name, function, *inputs):
    """A case of whatever `function` builds with TensorFlow."""
    return Case(name, function, inputs)


def compare(cases):
    """The test of a module's `CASES`."""

    @pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])
    def test(case):
        case.check()

    return test


def covers(*ops):
    """Marks a test that compares these ops in a way of its own, such as by their distribution."""

    def mark(test):
        test.ops = ops
        return test

    return mark
