"""Models with tables, assets and init ops, as TensorFlow exports them for serving."""

import pathlib
import pickle
import shutil

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from formats.samples import v1
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2

import tf2xla_py as tx
from oracle import assert_same, covers, strings

WORDS = strings(["the", "naïve", "zebra", "cat", ""])
TEXTS = strings(["The cat, the hat!", "naïve zebra", ""])
IDS = np.array([12, 2**40, -1, 36, 7])
lookup = tf.lookup


def vocabulary(path, text="the\ncat\nnaïve\n"):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return str(path)


def from_file(path):
    return lookup.StaticHashTable(lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1), -1)


def from_pairs(keys, values, default, **options):
    return lookup.StaticHashTable(lookup.KeyValueTensorInitializer(keys, values), default, **options)


def filled(table, keys, values):
    table.insert(keys, values)
    table.remove(keys[:1])
    return table


def spec_of(x):
    return tf.TensorSpec([None, *x.shape[1:]], tf.as_dtype(x.dtype), "x")


def save_tf2(folder, tables, x=WORDS):
    module = tf.Module()
    module.tables = tables
    module.serve = tf.function(
        lambda x: {f"y{i}": table.lookup(x) for i, table in enumerate(tables)}, [spec_of(x)], autograph=False
    )
    tf.saved_model.save(module, str(folder), module.serve)
    return module


def save_tf1(folder, build, x=WORDS, init="main_op", as_text=False):
    with tf.Graph().as_default(), v1.Session() as session:
        placeholder = v1.placeholder(x.dtype, [None, *x.shape[1:]], "x")
        signature = v1.saved_model.predict_signature_def({"x": placeholder}, {"y": build(placeholder)})
        session.run([v1.global_variables_initializer(), v1.get_collection("before_saving")])
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature},
            v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            **{init: tf.group(v1.tables_initializer(), v1.local_variables_initializer())} if init else {},
        )
        builder.save(as_text)


def check(folder, x):
    """Moves the model away from the files that it was made from, and compares it with TensorFlow."""
    moved = shutil.move(folder, f"{folder.parent}-moved")
    shutil.rmtree(folder.parent)
    loaded = tf.saved_model.load(moved)
    model, signature = tx.load(moved), loaded.signatures["serving_default"]
    shutil.rmtree(moved)
    (name,) = model.inputs
    for batch in x, x[:1]:
        results, expected = model(batch), signature(**{name: tf.constant(batch)})
        assert results.keys() == expected.keys()
        for key in expected:
            assert_same(results[key], expected[key].numpy(), key)
    return model


def named(table, shared_name):
    table._shared_name = shared_name
    return table


TF2_TABLES = {
    "one shared name": lambda _: [named(from_pairs(["cat", word], [1, 2], 0), "t") for word in ("the", "")],
    "assets of one name": lambda d: [
        from_file(vocabulary(d / "a" / "v.txt")),
        from_file(vocabulary(d / "b" / "v.txt", "cat\r\nzebra")),
    ],
    "buckets for unknown words": lambda d: [
        lookup.StaticVocabularyTable(
            lookup.TextFileInitializer(vocabulary(d / "v.txt"), tf.string, -2, tf.int64, -1), 5
        )
    ],
    "anonymous": lambda _: [
        from_pairs(["cat"], [1.5], 0.0, experimental_is_anonymous=True),
        filled(
            lookup.experimental.MutableHashTable(tf.string, tf.int32, 9, experimental_is_anonymous=True),
            WORDS[:3],
            [1, 2, 3],
        ),
    ],
    "from the checkpoint": lambda _: [
        filled(lookup.experimental.MutableHashTable(tf.string, tf.float32, [0, 1]), WORDS[:3], np.eye(3, 2)),
        filled(lookup.experimental.DenseHashTable(tf.string, tf.int64, -1, "<>", "<x>", 8), WORDS, IDS),
        lookup.experimental.MutableHashTable(tf.string, tf.bool, True),
    ],
}


@pytest.mark.parametrize("kind", TF2_TABLES)
@pytest.mark.parametrize("form", ["saved", "saved twice", "function", "loaded function"])
def test_tables_of_tf2(tmp_path, kind, form):
    module = save_tf2(tmp_path / "m", TF2_TABLES[kind](tmp_path))
    module = module if form in ("saved", "function") else tf.saved_model.load(str(tmp_path / "m"))
    if form == "saved twice":
        tf.saved_model.save(module, str(tmp_path / "again"), module.serve)
    if "saved" in form:
        check(tmp_path / ("m" if form == "saved" else "again"), WORDS)
    else:
        results = tx.translate(module.serve.get_concrete_function())(WORDS)
        for key, expected in module.serve(WORDS).items():
            assert_same(results[key], expected.numpy(), key)


def feature_columns(x, path):
    columns = v1.feature_column
    by_file = columns.categorical_column_with_vocabulary_file("x", path, num_oov_buckets=2)
    by_list = columns.categorical_column_with_vocabulary_list("x", ["cat", "zebra"])
    dense = v1.feature_column.input_layer(
        {"x": x}, [columns.embedding_column(by_file, 3), columns.indicator_column(by_list)]
    )
    return dense + columns.linear_model({"x": x}, [columns.crossed_column([by_list, "x"], 10)])


def one_shared_name(x, path, count=2):
    first, second, private = (
        tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, **names)
        for names in ({"shared_name": "t", "name": "a"}, {"shared_name": "t", "name": "b"}, {"name": "t"})
    )
    for handle, values in [(private, -IDS), (first, IDS), (second, IDS * 2)][: 1 + count]:
        v1.add_to_collection(
            "table_initializer", tf.raw_ops.InitializeTableV2(table_handle=handle, keys=WORDS, values=values)
        )
    found = [
        tf.raw_ops.LookupTableFindV2(table_handle=t, keys=x, default_value=IDS[0]) for t in (second, private)
    ]
    return tf.stack(found)


def first_version(x, path):
    handle = tf.raw_ops.HashTable(key_dtype=tf.string, value_dtype=tf.int64)
    v1.add_to_collection(v1.GraphKeys.ASSET_FILEPATHS, asset := tf.constant(path))
    fill = tf.raw_ops.InitializeTableFromTextFile(
        table_handle=handle, filename=asset, key_index=-2, value_index=-1
    )
    v1.add_to_collection("table_initializer", fill)
    return tf.raw_ops.LookupTableFind(table_handle=handle, keys=x, default_value=IDS[0])


def saved_with_the_variables(x, path):
    plain = lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    dense = lookup.experimental.DenseHashTable(tf.string, tf.int64, 2, "<>", "<x>", 4)
    for table in plain, dense:
        v1.add_to_collection("before_saving", table.insert(WORDS[:3], IDS[:3]))
    return plain.lookup(x) + dense.lookup(x)


def from_variables(x, path):
    words = v1.Variable(WORDS[::-1], name="words")
    scale = v1.Variable(v1.Variable(IDS, name="ids") * 2, collections=["local_variables"], name="local")
    return from_pairs(words, np.arange(5), 0).lookup(x) * scale[0]


def two_assets(x, path):
    other = vocabulary(pathlib.Path(path).parent / "b" / "v.txt", "zebra\n")
    return from_file(path).lookup(x) * 10 + from_file(other).lookup(x)


@covers("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
@pytest.mark.parametrize(
    ("build", "options"),
    [
        (feature_columns, {}),
        (one_shared_name, {}),
        (first_version, {"init": "legacy_init_op"}),
        (saved_with_the_variables, {}),
        (from_variables, {"init": None}),
        (two_assets, {"init": None}),
        (two_assets, {"as_text": True}),
    ],
)
def test_exports_of_tf1(tmp_path, build, options):
    path = vocabulary(tmp_path / "v.txt")
    save_tf1(tmp_path / "m", lambda x: build(x, path), **options)
    check(tmp_path / "m", WORDS)


def test_nodes_of_a_graph_share_a_table_by_its_name():
    with tf.Graph().as_default() as graph, v1.Session() as session:
        found = one_shared_name(WORDS, None, count=1)
        session.run(v1.tables_initializer())
        assert_same(tx.translate(graph.as_graph_def(), outputs=found.name)()[found.name], session.run(found))


def test_a_function_loaded_from_tf1_brings_its_tables(tmp_path):
    path = vocabulary(tmp_path / "v.txt")
    save_tf1(tmp_path / "m", lambda x: saved_with_the_variables(x, path) * from_file(path).lookup(x))
    loaded = tf.saved_model.load(str(tmp_path / "m"))
    signature = loaded.signatures["serving_default"]
    assert_same(tx.translate(signature)(WORDS)["y"], signature(tf.constant(WORDS))["y"])


def adapted(layer, data):
    layer.adapt(data)
    return layer


KERAS = {
    "text": (
        TEXTS,
        lambda k, _: [
            adapted(k.TextVectorization(output_sequence_length=5), TEXTS.tolist()),
            k.Embedding(10, 3, mask_zero=True),
            k.GlobalMaxPooling1D(),
        ],
    ),
    "tf-idf": (
        TEXTS,
        lambda k, _: [
            adapted(k.TextVectorization(ngrams=2, output_mode="tf_idf"), TEXTS.tolist()),
            k.Dense(2),
        ],
    ),
    "file": (
        WORDS,
        lambda k, path: [k.StringLookup(vocabulary=path, num_oov_indices=3, output_mode="one_hot")],
    ),
    "hashing": (
        WORDS,
        lambda k, _: [k.Hashing(3, salt=7), k.StringLookup(vocabulary=["a", "b"], invert=True)],
    ),
    "integers": (IDS, lambda k, _: [k.IntegerLookup(vocabulary=[36, 2**40, 12]), k.Embedding(4, 2)]),
}


@pytest.mark.parametrize("kind", KERAS)
@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras 2", "keras 3"])
def test_exports_of_keras(tmp_path, library, kind):
    x, layers = KERAS[kind]
    y = start = library.Input((), dtype=tf.as_dtype(x.dtype).name)
    for layer in layers(library.layers, vocabulary(tmp_path / "v.txt")):
        y = layer(y)
    source = library.Model(start, y)
    (source.save if library is tf_keras else source.export)(str(tmp_path / "m"))
    model = check(tmp_path / "m", x)
    assert len(model.tables) == 1
    if kind == "integers":
        assert "callback" not in model.hlo(x)
        assert_same(*(next(iter(y.values())) for y in (jax.jit(lambda: model(x))(), model(x))))


def test_a_meta_file_and_a_frozen_graph_read_the_vocabulary_beside_them(tmp_path):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        ids = from_file(vocabulary(tmp_path / "data" / "v.txt")).lookup(
            v1.placeholder(tf.string, [None], "x")
        )
        tf.multiply(ids, v1.Variable(IDS[0], name="scale"), "y")
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        expected = session.run("y:0", {"x:0": WORDS})
        v1.train.Saver().save(session, str(tmp_path / "m" / "model"))
        frozen = v1.graph_util.convert_variables_to_constants(
            session, graph.as_graph_def(), ["y", "init_all_tables"]
        )
    (tmp_path / "m" / "frozen.pb").write_bytes(frozen.SerializeToString())
    with pytest.raises(tx.ModelFileError, match=r"v\.txt', but assets are read only from the model's own"):
        tx.load(tmp_path / "m" / "frozen.pb")
    with pytest.raises(tx.ModelFileError, match="no folder"):
        tx.translate(frozen)
    shutil.move(tmp_path / "data" / "v.txt", tmp_path / "m")
    for name in "frozen.pb", "model.meta":
        model = tx.load(tmp_path / "m" / name, outputs="y")
        assert_same(pickle.loads(pickle.dumps(model))(WORDS)["y"], expected)
        assert list(model.tables.values()) == [{b"the": 0, b"cat": 1, "naïve".encode(): 2}]


def test_only_the_initializers_that_the_outputs_need_are_run(tmp_path):
    def build(x):
        tf.identity(from_file(vocabulary(tmp_path / "lost.txt")).lookup(x), "lost")
        secret = tf.io.read_file(vocabulary(tmp_path / "secret"))
        tf.identity(from_pairs(secret[None], IDS[:1], 0).lookup(x), "read")
        v1.Variable(
            v1.py_func(lambda: 1, [], tf.int64), collections=["local_variables"], validate_shape=False
        )
        return from_file(vocabulary(tmp_path / "v.txt")).lookup(x)

    save_tf1(tmp_path / "m", build)
    (tmp_path / "m" / "assets" / "lost.txt").unlink()
    assert tx.load(tmp_path / "m")(WORDS)["y"].tolist() == [0, 2, -1, 1, -1]
    with pytest.raises(tx.ModelFileError, match=r"init op.*lost\.txt: the file is missing"):
        tx.load(tmp_path / "m", outputs="lost")
    with pytest.raises(tx.UnsupportedOpError, match=r"(?s)init op.*ReadFile \(it would"):
        tx.load(tmp_path / "m", outputs="read")


def test_no_asset_leads_out_of_the_folder(tmp_path):
    outside = vocabulary(tmp_path / "outside.txt", "zebra\n")
    save_tf1(tmp_path / "m", lambda x: from_file(outside).lookup(x), as_text=True)
    asset, graph = tmp_path / "m" / "assets" / "outside.txt", tmp_path / "m" / "saved_model.pbtxt"
    asset.rename(tmp_path / "m" / "kept")
    asset.symlink_to("../kept")
    (tmp_path / "link").symlink_to("m")
    assert tx.load(tmp_path / "link")(["zebra"])["y"] == 0

    asset.unlink()
    asset.symlink_to(outside)
    with pytest.raises(tx.ModelFileError, match=r"is a link to .*outside\.txt.*cp -rL.*Hugging Face"):
        tx.load(tmp_path / "m")
    shutil.rmtree(asset.parent)
    asset.parent.symlink_to(tmp_path)
    with pytest.raises(tx.ModelFileError, match="is a link to"):
        tx.load(tmp_path / "m")
    asset.parent.unlink()
    text = text_format.MessageToString(text_format.Parse(graph.read_text(), saved_model_pb2.SavedModel()))
    for name in "../../outside.txt", outside:
        graph.write_text(text.replace('filename: "outside.txt"', f'filename: "{name}"'))
        with pytest.raises(tx.ModelFileError, match=r"outside\.txt', but assets are read only from"):
            tx.load(tmp_path / "m")


WHOLE = {"key_index": -2, "value_index": -1}
COLUMNS = {"key_index": 0, "value_index": 1}
FILES = [
    (b"\xef\xbb\xbfa\r\nb\rc\r\r\n \n\xff\0\r", "string", "int64", WHOLE | {"offset": 2}, None),
    (b"a\nb\n\nc\n", "string", "int64", WHOLE | {"vocab_size": 2}, None),
    (b"a\nb\n", "int64", "string", {"key_index": -1, "value_index": -2, "offset": 1}, None),
    (b" 7 \n+8\n-9223372036854775808\n", "int64", "int64", WHOLE | {"offset": 3}, None),
    (b"7,1,x\n8,2\n7,1\n", "int32", "int32", COLUMNS | {"delimiter": ",", "offset": 3}, None),
    (b"a\t0.1\nb\t-inf\n\t1e50\nc\t0x10\n", "string", "float32", COLUMNS, None),
    (b"a\nb\n\nc\n", "string", "int64", WHOLE, "empty line found at line 3"),
    (b"a\r\n\r\n", "string", "int64", WHOLE, "empty line found at line 2"),
    (b"", "string", "int64", WHOLE, "no lines"),
    (b"a\nb\na\n", "string", "int64", WHOLE, "b'a' has 0 in line 1 and 2 in line 3"),
    (b"a\nb\n", "string", "int64", WHOLE | {"vocab_size": 3}, "expected 3 but got 2"),
    (b"a\t1\nb 2\n", "string", "int64", COLUMNS, "columns in line 2"),
    (b"a\t1\nb\t2\nc\t1_0\nd\tx\n", "string", "int64", COLUMNS, "b'1_0' in line 3 is not a valid int64"),
    (b"a\t2147483648\n", "string", "int32", COLUMNS, "line 1 is not a valid int32"),
    (b"a\n", "string", "int32", WHOLE, "line number needs int64"),
]


@pytest.mark.parametrize(("data", "key", "value", "attrs", "refusal"), FILES)
def test_vocabulary_files(tmp_path, data, key, value, attrs, refusal):
    (tmp_path / "v.txt").write_bytes(data)
    with tf.Graph().as_default() as graph:
        handle = tf.raw_ops.HashTableV2(key_dtype=key, value_dtype=value, name="t")
        path = str(tmp_path / "v.txt")
        fill = tf.raw_ops.InitializeTableFromTextFileV2(table_handle=handle, filename=path, **attrs)
        contents = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key, Tvalues=value)
    (tmp_path / "g.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with v1.Session(graph=graph) as session:
        if refusal:
            with pytest.raises(tx.InvalidArgumentError, match=refusal):
                tx.load(tmp_path / "g.pb", outputs=contents.keys.name)
            with pytest.raises(tf.errors.OpError):
                session.run(fill)
                session.run(contents)
        else:
            session.run(fill)
            expected = dict(zip(*(x.tolist() for x in session.run(contents))))
            assert tx.load(tmp_path / "g.pb", outputs=contents.keys.name).tables == {"t": expected}


def test_an_input_that_is_not_read_may_be_fed_or_left_out(tmp_path):
    module = tf.Module()
    module.label = tf.Variable(["a", "b"], name="label")
    specs = [tf.TensorSpec([None], t, name) for name, t in (("id", "string"), ("x", "int32"), ("z", "int32"))]
    serve = tf.function(lambda id, x, z: {"y": x * 2, "w": z, "s": tf.gather(module.label, x)}, specs)
    tf.saved_model.save(module, str(tmp_path), serve)
    whole, part = tx.load(tmp_path), tx.load(tmp_path, outputs=["y"])
    numeric = tx.load(tmp_path, inputs=["id", "x", "z"], outputs=["y"])
    for _ in range(2):
        for model in whole, part, numeric:
            assert model(id=["k"], x=[1], z=[5])["y"] == model(x=[1], z=[5])["y"] == 2
    assert part(x=[1])["y"] == numeric(x=[1])["y"] == 2
    whole.variables = {"label": ["c", b"d\0"]}
    assert whole(x=[1], z=[])["s"].tolist() == [b"d\0"]
    with pytest.raises(tx.InvalidArgumentError, match=r"'z'.* is missing"):
        whole(x=[1])
    with pytest.raises(tx.InvalidArgumentError, match="no input 'ids'"):
        part(x=[1], ids=["k"])


def test_a_graph_that_ends_only_in_strings_gives_these():
    with tf.Graph().as_default() as graph:
        tf.identity(from_pairs(IDS, WORDS, "?").lookup(v1.placeholder(tf.int64, [None])), "label")
        v1.placeholder(tf.float32, name="unread")
    model = tx.translate(graph.as_graph_def())
    assert model(Placeholder=[36, 1], unread=0)["label"].tolist() == [b"cat", b"?"]


def test_the_init_op_draws_other_numbers_than_the_first_call(tmp_path):
    def build(_):
        local = v1.Variable(tf.random.uniform([4]), collections=["local_variables"])
        return tf.stack([local, tf.random.uniform([4])])

    save_tf1(tmp_path / "m", build)
    first, again = (tx.load(tmp_path / "m", seed=1)()["y"].tolist() for _ in range(2))
    assert first == again and first[0] != first[1]


def test_a_string_variable_is_state_like_any_other(tmp_path):
    def build(x):
        parts = v1.fixed_size_partitioner(2)
        names = v1.get_variable(
            "names", [4], tf.string, lambda shape, **_: tf.fill(shape, "n\0"), partitioner=parts
        )
        last = v1.Variable([b"\xff"], use_resource=False, name="last")
        return tf.strings.join([v1.assign(last, tf.strings.join([last, x[0]]))[0], names])

    save_tf1(tmp_path / "m", build)
    model = tx.load(tmp_path / "m")
    assert model(["a"])["y"].tolist() == [b"\xffan\0"] * 4
    results, variables = pickle.loads(pickle.dumps(model)).apply({}, ["b"])
    assert results["y"][0] == b"\xffabn\0" and variables["last"] == [b"\xffab"]
    assert model.variables["last"] == [b"\xffa"]
