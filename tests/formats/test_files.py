"""Files as people have them: those that must load, and those that get a message."""

import contextlib
import gzip
import io
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from formats import samples
from formats.samples import v1
from hypothesis import given, settings
from hypothesis import strategies as st

import tf2xla_py as tx
from tf2xla_py import formats
from tf2xla_py.errors import Error, ModelFileError
from tf2xla_py.formats import graph_file, table

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"
SAFETENSORS = (53).to_bytes(8, "little") + b'{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}\7'
INDEX, SHARD = "tf2/variables/variables.index", "tf2/variables/variables.data-00000-of-00001"


def read_everything(path):
    graph = formats.read(path)
    for nodes in [graph.nodes, *(function.nodes for function in graph.functions.values())]:
        for node in nodes.values():
            dict(node.attrs)
    return dict(graph.variables)


@pytest.mark.parametrize(
    "path",
    [
        "tf2/saved_model.pb",
        *["v2", "v2/checkpoint", "v2/model-7", "v2/model-7.meta", "v2/model-7.index"],
        *["v2/model-7.data-00000-of-00001", "v1", "v1/model-7", "v1/model-7.meta"],
    ],
)
def test_every_path_into_a_model(originals, path):
    samples.assert_dense(formats.read(originals / path))


def test_a_serving_folder_gives_its_highest_version(models):
    shutil.copytree(models / "tf2", models / "modèle 模型/10")
    (models / "modèle 模型/9").mkdir()
    (models / "modèle 模型/11").mkdir()
    shutil.copy(models / "frozen.pb", models / "modèle 模型/9/saved_model.pb")
    samples.assert_dense(formats.read(str(models / "modèle 模型")))


def test_upper_case_suffixes(models):
    for path in [*models.glob("v2/model*"), models / "tf2/saved_model.pb"]:
        path.rename(path.with_suffix(path.suffix.upper()))
    for name in ["v2", "v2/model-7.META", "tf2"]:
        samples.assert_dense(formats.read(models / name))


def test_a_meta_file_written_once_serves_later_checkpoints(models):
    (models / "v2/model-7.meta").rename(models / "v2/model-0.meta")
    samples.assert_dense(formats.read(models / "v2"))
    with pytest.raises(
        ModelFileError, match=r"checkpoint is missing.*checkpoint= \(this folder has model-7\)"
    ):
        read_everything(models / "v2/model-0.meta")


@pytest.mark.parametrize("recorded", ["{elsewhere}/model-7", "gs://bucket/run/model-7", r"C:\\runs\\model-7"])
def test_a_state_file_cannot_lead_out_of_its_folder(models, tmp_path, recorded):
    elsewhere = shutil.copytree(models / "v2", tmp_path / "elsewhere")
    (elsewhere / "model-7.index").write_bytes(b"not this one")
    shutil.copy(elsewhere / "model-7.index", models / "v2/model-9.index")
    (models / "v2/checkpoint").write_text(f'model_checkpoint_path: "{recorded.format(elsewhere=elsewhere)}"')
    samples.assert_dense(formats.read(models / "v2"))


@pytest.mark.parametrize(
    "recorded", ["best/model-7", "./best/model-7", "{folder}/best/model-7", "/moved/best/model-7"]
)
def test_a_state_file_may_name_a_checkpoint_in_a_subfolder(models, recorded):
    folder = models / "v2"
    shutil.copytree(folder, folder / "best")
    (folder / "model-7.index").write_bytes(b"not this one")
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{recorded.format(folder=folder)}"')
    samples.assert_dense(formats.read(folder))
    samples.assert_dense(formats.read(folder / "model-7.meta", checkpoint=folder))


@pytest.mark.parametrize(
    "recorded", ["model-9000", "best/model-7", "{folder}/best/model-7", "../v1/model-7", "."]
)
def test_no_other_checkpoint_stands_in_for_the_named_one(models, recorded):
    folder = models / "v2"
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{recorded.format(folder=folder)}"')
    for path, checkpoint in (folder, None), (folder / "model-7.meta", folder / "checkpoint"):
        with pytest.raises(
            ModelFileError, match=r"names .*, which is not in its folder. Pass one of: model-7"
        ):
            formats.read(path, checkpoint=checkpoint)


@pytest.mark.parametrize(
    ("source", "name", "change"),
    [
        ("frozen.pbtxt", "text.pb", lambda data: data),
        ("frozen.pb", "binary.PBTXT", lambda data: data),
        ("frozen.pb", "saved_model.pb", lambda data: data),
        ("frozen.pbtxt", "windows.pbtxt", lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")),
        (
            "frozen.pbtxt",
            "names.pbtxt",
            lambda data: b"# graph_def {\n" + data.replace(b'"y"', '"é"'.encode()),
        ),
        ("frozen.pbtxt", "newer.pbtxt", lambda data: data.replace(b"  op:", b"  novel { a: [1, 2] } op:")),
        ("frozen.pb", "newer.pb", lambda data: data + b"\xfa\x07\x03new"),
    ],
)
def test_a_graph_is_known_by_its_content(models, source, name, change):
    (models / name).write_bytes(change((models / source).read_bytes()))
    (models / f"{name}.meta").write_text("fileFormatVersion: 2")  # As Unity leaves beside every file.
    graph = formats.read(models / name)
    assert len(graph.nodes) == 3
    np.testing.assert_array_equal(graph.nodes["kernel"].attrs["value"], samples.KERNEL)


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "{}")
    return buffer.getvalue()


def flip(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("frozen.pb", lambda _: b"", "empty"),
        ("frozen.pb", lambda data: data[:100], "truncated"),
        ("frozen.pb", lambda _: LFS_POINTER, "git lfs pull"),
        ("frozen.pb", lambda _: b"\x89HDF\r\n\x1a\n\0\0", "Keras HDF5 file. Keras 3 runs it on JAX"),
        ("frozen.pb", lambda _: zipped("metadata.json"), "Keras file. Keras 3 runs it on JAX"),
        ("frozen.pb", lambda _: SAFETENSORS, "safetensors file"),
        ("frozen.pb", lambda _: b"GGUF\3\0\0\0", "GGUF file"),
        ("frozen.pb", lambda _: zipped("w.npy"), "NumPy file"),
        ("frozen.pb", lambda _: zipped("archive/data.pkl"), "PyTorch"),
        ("frozen.pb", lambda _: zipped("saved_model.pb"), "zip archive"),
        ("frozen.pb", gzip.compress, "archive"),
        ("frozen.pb", lambda _: tarfile.TarInfo("model").tobuf(), "archive"),
        ("frozen.pb", lambda _: b"\x1c\0\0\0TFL3\x14\0", "TFLite"),
        ("frozen.pb", lambda _: b"\x08\x07\x12\x07tf2onnx\x3a\x00", "ONNX"),
        ("frozen.pb", lambda _: b"<!DOCTYPE html><html>", "web page"),
        ("frozen.pbtxt", lambda data: data[:100], "text format"),
        ("frozen.pbtxt", lambda data: data.decode().encode("utf-16"), "UTF-16"),
        ("frozen.pbtxt", lambda _: b"item { id: 1 }", "no graph nodes"),
        ("frozen.pbtxt", lambda _: b"a {" * 5000, "text format"),
        ("tf2/saved_model.pb", lambda data: data[:-9], "truncated"),
        (INDEX, lambda _: LFS_POINTER, "git lfs pull"),
        (INDEX, lambda _: b"", "empty"),
        (INDEX, lambda data: data[:-1], "truncated"),
        (INDEX, lambda data: flip(data, 20), "checksum"),
        (INDEX, None, "missing"),
        (SHARD, lambda _: LFS_POINTER, "git lfs pull"),
        (SHARD, lambda data: data[:20], "truncated"),
        (SHARD, lambda data: flip(data, 20), "checksum"),
        (SHARD, None, "missing"),
        ("v1/model-7", lambda data: flip(data, 20), "checksum"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(models, name, change, message):
    file = models / name
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(ModelFileError, match=f"{file.name}: .*{message}"):
        read_everything(models / name.split("/")[0])


def test_missing_weights_fail_only_when_read(models):
    shutil.rmtree(models / "tf2/variables")
    variables = formats.read(models / "tf2").variables
    assert "dense/kernel" in variables
    with pytest.raises(ModelFileError, match="variables folder, with the weights, is missing"):
        variables["dense/kernel"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("frozen.bp", "no such file or folder .did you mean 'frozen.pb'"),
        ("v2/model-8.meta", "no such file"),
        (".", "Pass one of its files: frozen.pb, frozen.pbtxt, tf1/saved_model.pb"),
        ("tf2/variables", "weights but no graph"),
        (INDEX, "weights but no graph"),
    ],
)
def test_a_path_that_is_no_model(originals, path, message):
    with pytest.raises(ModelFileError, match=message):
        formats.read(originals / path)


def test_reading_does_not_import_tensorflow(originals):
    code = "import sys, tf2xla_py.formats as f; dict(f.read(sys.argv[1]).variables); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, originals / "tf2"], text=True).split()
    assert "tf2xla_py.formats" in modules and "tensorflow" not in modules


@pytest.mark.parametrize(
    "name", ["frozen.pb", "frozen.pbtxt", "tf2/saved_model.pb", INDEX, SHARD, "v1/model-7", "v2/model-7.meta"]
)
def test_mutated_files_raise_only_our_errors(models, name):
    original = (models / name).read_bytes()
    edits = st.tuples(st.integers(0, len(original) - 1), st.integers(0, 2), st.binary(max_size=2))

    @settings(max_examples=100, derandomize=True, database=None, deadline=None)
    @given(st.lists(edits, min_size=1, max_size=3))
    def check(changes):
        data = bytearray(original)
        for start, length, replacement in changes:
            data[start : start + length] = replacement
        (models / name).write_bytes(data)
        with contextlib.suppress(Error):
            variables = read_everything(models / name.split("/")[0])
            if name in (INDEX, SHARD, "v1/model-7"):
                np.testing.assert_array_equal(variables["dense/kernel"], samples.KERNEL)

    check()


@pytest.fixture
def large(tmp_path):
    """Weights that span many blocks, at an aligned and an unaligned offset, in a checkpoint and frozen."""
    random = np.random.default_rng(0)
    weights = {name: random.random(900_001, np.float32) for name in "ab"}

    def build():
        for name, value in weights.items():
            v1.Variable(value, name=name, use_resource=False)

    samples.save_checkpoint(tmp_path / "m", build)
    with tf.Graph().as_default() as graph:
        for name, value in weights.items():
            tf.constant(value, name=name)
    (tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return weights


@pytest.mark.parametrize("name", ["m.meta", "frozen.pb"])
def test_files_may_be_overwritten_after_load(tmp_path, large, name):
    model = tx.load(tmp_path / name, outputs=list(large))
    for path in tmp_path.iterdir():
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
    for found, expected in zip(model().values(), large.values(), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_the_checksum_covers_the_last_byte(tmp_path, large):
    shard = tmp_path / "m.data-00000-of-00001"
    data = bytearray(shard.read_bytes())
    data[-1] ^= 1
    shard.write_bytes(data)
    variables = formats.read(tmp_path / "m.meta").variables
    np.testing.assert_array_equal(variables["a"], large["a"])
    with pytest.raises(ModelFileError, match="fail their checksum"):
        variables["b"]


def test_a_large_text_graph(tmp_path):
    path = tmp_path / "frozen.pbtxt"
    path.write_text(f"# {'é' * (1 << 20)}\n{samples.frozen()}", "utf-8-sig")
    np.testing.assert_array_equal(formats.read(path).nodes["kernel"].attrs["value"], samples.KERNEL)


def test_a_shard_that_is_cut_short_while_it_loads(tmp_path, large, monkeypatch):
    def cut_after_one(parts):
        for part in parts:
            yield part
            if isinstance(part, np.ndarray):
                os.truncate(tmp_path / "m.data-00000-of-00001", 10)

    checksum = table.checksum
    monkeypatch.setattr(table, "checksum", lambda parts: checksum(cut_after_one(parts)))
    with pytest.raises(ModelFileError, match="became shorter"):
        tx.load(tmp_path / "m.meta", outputs="a")


def test_a_graph_that_is_cut_short_while_it_loads(tmp_path, large, monkeypatch):
    def cut_first(data):
        os.truncate(tmp_path / "frozen.pb", 10)
        return parse(data)

    parse = graph_file.parse
    monkeypatch.setattr(graph_file, "parse", cut_first)
    np.testing.assert_array_equal(tx.load(tmp_path / "frozen.pb", outputs="b")()["b"], large["b"])
