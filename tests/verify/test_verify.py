import dataclasses
import functools
import pathlib
import re
import sys

import numpy as np
import pytest
import tensorflow as tf

import tf2xla_py as tx
from oracle import aligned, floats
from tf2xla_py import formats
from tf2xla_py.cli import main
from tf2xla_py.kernels.state.tables import text_files
from tf2xla_py.registry import KERNELS
from tf2xla_py.verify.compare import Verifier, compare

DIGITS = pathlib.Path(__file__).parents[2] / "examples" / "digits"
v1 = tf.compat.v1


@pytest.fixture
def verify(capsys):
    return lambda *argv: (main(["verify", *map(str, argv)]), *capsys.readouterr())


@pytest.fixture
def spoil(monkeypatch):
    """Makes an op's kernel a little wrong."""

    def spoil(op):
        kernel = KERNELS[op]
        wrong = functools.wraps(kernel.function)(
            lambda *args, **attrs: kernel.function(*args, **attrs) * 1.05
        )
        monkeypatch.setitem(KERNELS, op, dataclasses.replace(kernel, function=wrong))

    return spoil


def write_tf1(folder, kind):
    """A graph with a variable, a loop and dropout, and the flags that load it."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            x = v1.placeholder("float32", [None, 3], "x")
            weights = v1.Variable(floats(3, 3), name="w", use_resource=kind == "meta")
            hidden = tf.tanh(tf.nn.dropout(x @ weights, 0.5), "hidden")
            _, y = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y + x), (0, hidden))
            y = tf.sin(y, "y")
            session.run(weights.initializer)
            if kind == "saved_model":
                v1.saved_model.simple_save(session, str(folder / kind), {"x": x}, {"y": y})
                return [folder / kind]
            if kind == "meta":
                return [v1.train.Saver().save(session, str(folder / "model")) + ".meta", "--output=y"]
            frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
            return [tf.io.write_graph(frozen, str(folder), f"graph.{kind}", as_text=kind == "pbtxt")]
    finally:
        v1.enable_control_flow_v2()


@pytest.mark.parametrize("kind", ["saved_model", "meta", "pb", "pbtxt"])
def test_each_format_agrees_until_a_kernel_is_wrong(verify, spoil, tmp_path, kind):
    argv = *write_tf1(tmp_path, kind), "--shape=x=8,3"
    status, out, _ = verify(*argv)
    assert status == 0 and re.search(r"y +ok +float32\[8,3\], error \d", out)
    spoil("Tanh")
    status, out, _ = verify(*argv)
    assert status == 1 and re.search(r"y +DIFFERS(?s:.*)The first node that differs\n  hidden +Tanh", out)


def test_a_wrong_kernel_is_found_inside_function_calls(verify, spoil):
    assert verify(DIGITS)[0] == 0
    spoil("DepthwiseConv2dNative")
    status, out, _ = verify(DIGITS)
    assert status == 1
    assert re.search(
        r"differs\n  StatefulPartitionedCall\S*/digits/separable/\S* +DepthwiseConv2dNative", out
    )
    assert verify(DIGITS, "--tolerance=0.9")[0] == 0


def test_a_wrong_kernel_in_a_loop_is_blamed_on_the_loop(verify, spoil, tmp_path):
    with tf.Graph().as_default() as graph:
        tf.negative(tf.map_fn(tf.tanh, v1.placeholder("float32", [4, 3], "x"), name="each"), "y")
    spoil("Tanh")
    out = verify(tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False), "--output=y")[1]
    assert re.search(r"differs\n  each/while +StatelessWhile", out)


def test_the_graph_may_be_cut_inside_function_calls(verify):
    scope = "StatefulPartitionedCall_1/StatefulPartitionedCall/digits"
    status, out, err = verify(DIGITS, f"--shape={scope}/conv/Relu=2,8,8,16", f"--output={scope}/pool/Max")
    assert status == 0 and "float32[2,32]" in out and "'image'" not in err


def test_tensorflow_touches_no_file(verify, tmp_path):
    written = [str(tmp_path / name) for name in ("by_init_op", "by_print", "by_branch")]
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder("float32", [2], "x")
        with tf.control_dependencies([tf.print("hello", output_stream=f"file://{written[1]}")]):
            y = tf.negative(x, "y")

        def write():
            with tf.control_dependencies([tf.io.write_file(written[2], "")]):
                return x + 1

        tf.identity(tf.cond(tf.size(x) > 2, write, lambda: x), "z")
        init = tf.io.write_file(written[0], "")
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y}, legacy_init_op=init)
    assert verify(tmp_path / "model")[0] == 0
    status, _, err = verify(tmp_path / "model", "--output=z")
    assert status == 1 and "TensorFlow would need WriteFile" in err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


class Lookups(tf.Module):
    """A table of each origin: a file, constants and the checkpoint."""

    def __init__(self, vocabulary, **options):
        lookup = tf.lookup
        file = lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        self.ids = lookup.StaticHashTable(file, -1, **options)
        pairs = lookup.KeyValueTensorInitializer(np.int64([0, 1]), [b"zero\0", b"\xffone"])
        self.names = lookup.StaticHashTable(pairs, "other", **options)
        self.counts = lookup.experimental.MutableHashTable(tf.string, tf.float32, 0, **options)
        self.counts.insert(["b"], [2.5])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")], autograph=False)
    def __call__(self, text):
        names = self.names.lookup(self.ids.lookup(tf.strings.lower(text)))
        return {"names": names, "first": names[0], "counts": self.counts.lookup(text)}


@pytest.mark.parametrize("is_anonymous", [False, True])
def test_strings_and_tables(verify, tmp_path, monkeypatch, is_anonymous):
    (tmp_path / "words.txt").write_text("a\nb\n")
    module = Lookups(tmp_path / "words.txt", experimental_is_anonymous=is_anonymous)
    tf.saved_model.save(module, tmp_path / "model", module.__call__)
    (tmp_path / "words.txt").unlink()
    argv = tmp_path / "model", "--text=text=A", "--text=text=b", "--text=text=c"
    status, out, err = verify(*argv)
    assert status == 0 and re.search(r"names +ok +string\[3\], exact", out), out + err

    # TensorFlow reads the vocabulary itself, so a fault in our reader shows.
    monkeypatch.setattr(text_files, "_lines", lambda data, _: data.split()[::-1])
    status, out, _ = verify(*argv)
    assert status == 1 and r"at [0], b'\xffone' against b'zero\x00'" in out
    assert re.search(r"differs\n .*LookupTableFindV2 ", out)


def test_tensorflow_runs_the_init_op_and_reads_no_vocabulary_from_outside(verify, tmp_path):
    (outside := tmp_path / "words.txt").write_text("a\nb\n")
    with tf.Graph().as_default(), v1.Session() as session:
        table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, shared_name="words")
        fill = tf.raw_ops.InitializeTableFromTextFileV2(
            table_handle=table, filename=tf.strings.join([str(outside)]), key_index=-2, value_index=-1
        )
        text, offset = v1.placeholder("string", [None], "text"), v1.Variable(np.int64(10), name="offset")
        y = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=text, default_value=np.int64(-1)) + offset
        session.run(offset.initializer)
        init = tf.group(fill, offset.assign_add(5), tf.io.write_file(str(tmp_path / "written"), ""))
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"text": text}, {"y": y}, init)
    assert "read only from the model's own folder" in verify(tmp_path / "model")[2]
    (tmp_path / "model" / "words.txt").write_text("b\na\n")
    status, out, err = verify(tmp_path / "model", "--text=text=a")
    assert status == 0, out + err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "words.txt"]


def test_tensorflow_gets_no_function_that_reads_a_file(verify, tmp_path):
    (tmp_path / "words.txt").write_text("a\n")
    with tf.Graph().as_default() as graph:
        table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, shared_name="words")

        def fill():
            tf.raw_ops.InitializeTableFromTextFileV2(
                table_handle=table, filename="words.txt", key_index=-2, value_index=-1
            )
            return tf.raw_ops.LookupTableSizeV2(table_handle=table)

        tf.identity(tf.cond(v1.placeholder("bool", [], "x"), fill, lambda: np.int64(0)), "y")
    status, _, err = verify(tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False), "--output=y")
    assert status == 1 and "TensorFlow would need InitializeTableFromTextFileV2" in err


def test_tensorflow_writes_to_no_input_or_variable_of_ours(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, weights = v1.placeholder("float32", [2, 3], "x"), v1.Variable(floats(2, 3), name="w")
        sums = [tf.raw_ops.InplaceAdd(x=rows, i=[0], v=floats(1, 3)) for rows in (x, weights)]
        session.run(weights.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, dict(zip("yz", sums)))
    model, x = tx.load(tmp_path / "model"), aligned(floats(2, 3))
    verifier = Verifier(tmp_path / "model", None, formats.read(tmp_path / "model"), model, {"x": x})
    assert [found.agrees for found in verifier.outputs().values()] == [True, True]
    for array in x, model.variables["w"]:
        np.testing.assert_array_equal(array, floats(2, 3))


def test_without_tensorflow(verify, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    for name in "compare", "reference":
        monkeypatch.delitem(sys.modules, f"tf2xla_py.verify.{name}")
    status, _, err = verify(DIGITS)
    assert status == 1 and "pip install '.[tensorflow]'" in err


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees"),
    [
        (np.float32([1000, 0.01]), np.float32([1000, 0]), True),
        (np.float32([0, 0]), np.float32([1e-9, 0]), False),
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), True),
        (np.float32([1, np.nan]), np.float32([1, 0]), False),
        (np.float32([-np.inf]), np.float32([np.inf]), False),
        (np.complex64([1 + 1j]), np.complex64([1]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.array(True), np.array(False), False),
        (np.array(b"a\0", object), np.array(b"a", object), False),
        (np.float32([]), np.float32([]), True),
        (np.float32([1]), np.float32([[1]]), False),
        (np.float32([1]), np.float64([1]), False),
    ],
)
def test_compare(ours, theirs, agrees):
    assert compare(ours, theirs).agrees == agrees


def test_a_precision_gets_its_error_and_the_first_overflow(verify, tmp_path):
    with tf.Graph().as_default() as graph:
        hidden = tf.matmul(v1.placeholder("float32", [2, 3], "x"), floats(3, 3), name="small")
        tf.tanh(tf.matmul(tf.matmul(hidden * 300, floats(3, 3) * 3000, name="large"), np.eye(3, dtype="f")))
    (path := tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    status, out, _ = verify(path, "--precision", "float16")
    assert status == 1 and re.search(r"first node that overflows\W+large +MatMul", out)
    status, out, _ = verify(DIGITS, "--precision", "bfloat16", "--shape", "image=1,8,8,1")
    assert status == 0 and "no node overflows" in out and re.search(r"e-0[234] of the largest", out)
