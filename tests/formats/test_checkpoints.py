"""Checkpoints of both versions, and how their tensors reach a graph's variables."""

import numpy as np
import pytest
import tensorflow as tf
from formats import samples
from formats.samples import v1
from tensorflow.core.protobuf import meta_graph_pb2, tensor_bundle_pb2

from tf2xla_py import formats
from tf2xla_py.bounds import limits
from tf2xla_py.errors import LimitError, ModelFileError, UnsupportedOpError
from tf2xla_py.graph import variable_name

both_versions = pytest.mark.parametrize("version", [v1.train.SaverDef.V1, v1.train.SaverDef.V2])


def assert_values(graph, expected):
    for node, value in expected.items():
        found = graph.variables[variable_name(graph.nodes[node])]
        np.testing.assert_array_equal(
            found, np.asarray(value, found.dtype if found.dtype.hasobject else None), strict=True
        )


def edit_meta(path, edit):
    meta_graph = meta_graph_pb2.MetaGraphDef.FromString(path.read_bytes())
    edit(meta_graph)
    path.write_bytes(meta_graph.SerializeToString())


def edit_entry(index, key, edit):
    def replace(entries):
        entry = tensor_bundle_pb2.BundleEntryProto.FromString(entries[key])
        edit(entry)
        entries[key] = entry.SerializeToString()

    samples.rewrite_table(index, replace)


def partitioned(parts=3, axis=0):
    partitioner = v1.fixed_size_partitioner(parts, axis)
    v1.get_variable(
        "table", [200, 70], initializer=v1.random_normal_initializer(seed=1), partitioner=partitioner
    )


@both_versions
def test_types_shards_and_slices(tmp_path, version):
    def build():
        for name in ["float16", "float64", "int8", "int64", "uint8", "bool", "complex64"]:
            v1.Variable(np.array([[1, 0, 100]], name), name=name)
        v1.Variable(np.zeros((0, 3), np.float32), name="empty")
        with tf.device("/cpu:1"):
            v1.Variable([b"", b"caf\xc3\xa9", b"x" * 300], name="strings")
            v1.Variable(7, name="scalar", use_resource=False)
        partitioned()

    expected = samples.save_checkpoint(tmp_path / "m", build, write_version=version, sharded=True)
    assert list(tmp_path.glob("*-of-0000[2-9]"))
    assert_values(formats.read(tmp_path / "m.meta"), expected)


@both_versions
def test_a_variable_is_assembled_from_other_slices(tmp_path, version):
    saved = samples.save_checkpoint(tmp_path / "rows", partitioned, write_version=version)
    samples.save_checkpoint(tmp_path / "columns", lambda: partitioned(2, axis=1))
    graph = formats.read(tmp_path / "columns.meta", checkpoint=tmp_path / "rows")
    halves = np.split(np.concatenate(list(saved.values())), 2, axis=1)
    assert_values(graph, {"table/part_0": halves[0], "table/part_1": halves[1]})


def test_tensors_split_by_shard_size(tmp_path):
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=20)
    samples.save_tf2(tmp_path, experimental_sharding_callback=policy)
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 2
    samples.assert_dense(formats.read(tmp_path))


@pytest.mark.parametrize("name", ["v2/model-7.index", "v1/model-7"])
def test_snappy_blocks(models, name):
    samples.rewrite_table(models / name, pack=samples.snappy)
    assert tf.train.load_variable(str(models / name.removesuffix(".index")), "dense/bias")[0] == 0.5
    samples.assert_dense(formats.read(models / name))


def test_the_saver_says_which_key_is_whose(tmp_path):
    expected = samples.save_checkpoint(
        tmp_path / "m", lambda: {"b": v1.Variable(1.0, name="a"), "a": v1.Variable(2.0, name="b")}
    )
    assert_values(formats.read(tmp_path / "m.meta"), expected)


def test_with_no_saver_variables_go_by_name(tmp_path):
    def build():
        partitioned()
        v1.Variable(3, name="step")
        v1.Variable(0, name="local", collections=[v1.GraphKeys.LOCAL_VARIABLES])

    def drop_saver(meta_graph):
        meta_graph.ClearField("saver_def")
        nodes = [node for node in meta_graph.graph_def.node if not node.name.startswith("save/")]
        meta_graph.graph_def.CopyFrom(v1.GraphDef(node=nodes))

    expected = samples.save_checkpoint(tmp_path / "m", build)
    edit_meta(tmp_path / "m.meta", drop_saver)
    graph = formats.read(tmp_path / "m.meta")
    assert set(graph.variables) == set(expected)
    assert_values(graph, expected)


def test_a_bare_graph_has_values_only_with_a_checkpoint(models):
    with tf.Graph().as_default() as graph:
        samples.dense_v1()
    (models / "graph.pbtxt").write_text(str(graph.as_graph_def()))
    assert not formats.read(models / "graph.pbtxt").variables
    for checkpoint in ["v2", "v2/model-7", "v2/model-7.index", "v2/checkpoint", "v1/model-7", "tf1"]:
        samples.assert_dense(formats.read(models / "graph.pbtxt", checkpoint=models / checkpoint))
    with pytest.raises(ModelFileError, match="no such checkpoint"):
        formats.read(models / "graph.pbtxt", checkpoint=models / "v2/model-8")


def with_savers(folder, *warm_starts):
    """Writes graph.pbtxt with these savers before the real one, which writes the checkpoint."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        a, b = v1.Variable(1.0, name="a"), v1.Variable(2.0, name="b")
        for var_list in warm_starts:
            v1.train.Saver(var_list(a, b))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "m"), write_meta_graph=False)
    (folder / "graph.pbtxt").write_text(str(graph.as_graph_def()))
    return formats.read(folder / "graph.pbtxt", checkpoint=folder)


def test_of_several_savers_the_one_that_wrote_the_checkpoint_counts(tmp_path):
    graph = with_savers(
        tmp_path, lambda a, b: {"a": b}, lambda a, b: {"old/a": a, "a": b}, lambda a, b: [a, b]
    )
    assert dict(graph.variables) == {"a": 1, "b": 2}


def test_savers_that_fit_alike_but_disagree_are_refused(tmp_path):
    with pytest.raises(ModelFileError, match="'save/restore_all' and 'save_1/restore_all' both fit"):
        with_savers(tmp_path, lambda a, b: {"a": b, "b": a})


def test_nodes_with_one_shared_name_are_one_variable(models):
    def add_twin(meta_graph):
        twin = meta_graph.graph_def.node.add(name="twin", op="VarHandleOp")
        twin.attr["shared_name"].s = b"dense/bias"

    edit_meta(models / "v2/model-7.meta", add_twin)
    assert_values(formats.read(models / "v2"), {"twin": samples.BIAS, "dense/bias": samples.BIAS})


def test_a_recursive_restore_op_is_cut_off(models, monkeypatch):
    def recurse(meta_graph):
        meta_graph.saver_def.restore_op_name = meta_graph.graph_def.node.add(name="call", op="f").name
        meta_graph.graph_def.library.function.add(
            signature={"name": "f"}, node_def=[{"name": "a", "op": "f"}]
        )

    monkeypatch.setattr(limits, "max_nodes", 1000)
    edit_meta(models / "v2/model-7.meta", recurse)
    with pytest.raises(LimitError, match="max_nodes"):
        formats.read(models / "v2")


def test_a_value_that_the_saver_computes_is_refused(tmp_path):
    samples.save_checkpoint(tmp_path / "m", reshape=True)
    with pytest.raises(UnsupportedOpError, match="'dense/kernel' is restored through Reshape"):
        formats.read(tmp_path / "m.meta").variables["dense/kernel"]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("dense/kernels", samples.KERNEL, r"no tensor 'dense/kernel' \(did you mean 'dense/kernels'"),
        ("dense/kernel", samples.KERNEL.T, r"is float32\[3,4\], but .* has the shape \[4, 3\]"),
        ("dense/kernel", samples.KERNEL.astype(int), r"is int64\[4,3\], but .* has the type float32"),
    ],
)
def test_a_checkpoint_that_does_not_fit(models, name, value, message):
    tf.raw_ops.SaveV2(
        prefix=str(models / "other"), tensor_names=[name], shape_and_slices=[""], tensors=[value]
    )
    variables = formats.read(models / "v2", checkpoint=models / "other").variables
    with pytest.raises(ModelFileError, match=f"other: the checkpoint does not fit the graph: .*{message}"):
        variables["dense/kernel"]


def test_a_missing_v1_shard_is_named(models):
    (models / "v1/model-7").rename(models / "v1/model-7-00001-of-00002")
    with pytest.raises(ModelFileError, match="model-7-00000-of-00002: the file is missing"):
        formats.read(models / "v1/model-7.meta").variables["dense/bias"]


def test_a_snappy_size_is_limited_before_it_is_allocated(models):
    samples.rewrite_table(models / "v2/model-7.index", pack=lambda block: samples.varint(2**32 - 1) + b"\1")
    with pytest.raises(LimitError, match=r"model-7\.index.*max_bytes"):
        formats.read(models / "v2").variables["dense/bias"]


def test_a_size_that_the_shard_does_not_hold_is_not_allocated(models):
    def inflate(entry):
        entry.shape.dim[0].size, entry.size = 2**40, 3 * 2**42

    edit_entry(models / "v2/model-7.index", b"dense/kernel", inflate)
    with pytest.raises(ModelFileError, match="truncated: it has 60 bytes"):
        formats.read(models / "v2").variables["dense/kernel"]


@pytest.mark.parametrize(
    ("rows", "slices", "error", "message"),
    [
        (2**40, [(0, 1), (1, 2**40 - 1)], LimitError, "max_bytes"),
        (4, [(0, 2), (1, 2)], ModelFileError, "slices overlap"),
        (4, [(0, 2), (2, 1)], ModelFileError, "hold 9 values of 12"),
        (4, [(0, 2), (3, 2)], ModelFileError, "outside the shape"),
        (4, [(0, 2), (2, 2)], ModelFileError, "lacks one of its slices"),
    ],
)
def test_slices_must_tile_their_tensor(models, rows, slices, error, message):
    def cut(entry):
        entry.shape.dim[0].size = rows
        for start, length in slices:
            entry.slices.add(extent=[{"start": start, "length": length}, {}])

    edit_entry(models / "v2/model-7.index", b"dense/kernel", cut)
    with pytest.raises(error, match=message):
        formats.read(models / "v2").variables["dense/kernel"]
