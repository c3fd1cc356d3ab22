import io
import os
import pathlib
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
import tensorflow as tf
from jax.extend.mlir import deserialize_portable_artifact
from jax.interpreters import mlir

import tf2xla_py as tx
from oracle import assert_same, floats
from tf2xla_py.cli import process, results

ROOT = pathlib.Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits"
v1 = tf.compat.v1


def freeze(build, path="graph.pb"):
    with tf.Graph().as_default() as graph:
        build()
    pathlib.Path(path).write_bytes(graph.as_graph_def().SerializeToString())
    return path


def two_inputs():
    hidden = tf.negative(v1.placeholder("float32", [None, 2], "a"), "hidden")
    tf.add(hidden, v1.placeholder("float32", [None, 2], "b"), "sum")


def with_python():
    x = tf.numpy_function(np.sqrt, [v1.placeholder("float32", [2], "x")], tf.float32, name="python")
    tf.negative(x, "y")


def echo(shape=(None,)):
    return freeze(lambda: tf.identity(v1.placeholder("string", shape, "s"), "y")), "--output=y"


def masked(layers=2):
    x = v1.placeholder("float32", [40, 3], "x")
    for i in range(layers):
        x = tf.matmul(x, floats(3, 3, seed=i), name=f"dense_{i}")
        x = tf.gather_nd(x, tf.where(x[:, 0] > -1e9))
    return tf.identity(x, "y")


def unbounded():
    tf.range(abs(masked()[0, 0]), name="steps")


def fresh_process(*argv, **env):
    env = (
        {k: v for k, v in os.environ.items() if not k.startswith("JAX_COMP")}
        | {"PYTHONPATH": str(ROOT)}
        | env
    )
    return subprocess.Popen([sys.executable, *argv], env=env, stdout=-1, stderr=-1, text=True)


def test_show(tf2xla):
    status, out, _ = tf2xla("show", DIGITS)
    assert status == 0
    for row in [
        r"serving_default +\(image\) -> \(probabilities\)",
        r"image +float32\[\?,8,8,1\]",
        r"digits/conv/kernel +float32\[3,3,1,16\] +trainable",
        r"Conv2D +2",
    ]:
        assert re.search(rf"(?m)^  {row}$", out)
    assert "probabilities  float32[5,10]" in tf2xla("show", DIGITS, "--shape", "image=5,8,8,1")[1]


def test_show_lists_what_is_unsupported_and_run_can_start_after_it(tf2xla):
    path = freeze(with_python)
    status, out, _ = tf2xla("show", path)
    assert status == 0 and "PyFunc (it would run Python or touch files): node 'python'" in out
    status, _, err = tf2xla("run", path)
    assert status == 1 and "inputs=['python:0']" in err and "--input" in err
    np.save("x.npy", np.float32([1, 2]))
    assert tf2xla("run", path, "--input", "python=x.npy") == (0, "y: float32[2]\n[-1. -2.]\n", "")


def plan_of(out):
    return re.search(r"(?ms)^Plan.*?\n\n", out)[0].strip().splitlines()


def test_show_prints_the_plan(tf2xla):
    assert plan_of(tf2xla("show", DIGITS)[1])[0] == "Plan (1 region)"

    def build():
        words = v1.placeholder("string", [None, 3], "words")
        x = tf.cast(tf.equal(words, "a"), tf.float32)
        shapes = [tf.TensorShape([]), tf.TensorShape([None, 3])]
        step = lambda i, x: (i + 1, tf.gather_nd(x @ floats(3, 3), tf.where(x[:, 0] > 0)))  # noqa: E731
        tf.identity(tf.while_loop(lambda i, _: i < 3, step, [0, x], shapes)[1], "y")

    plan = "\n".join(plan_of(tf2xla("show", freeze(build), "--output=y")[1]))
    for row in [
        r"  host step +\d+ nodes +strings or tables: Equal",
        r"  loop +\d+ nodes, \d+ compiled +sized by data: Where",
        r"    region +\d+ nodes",
        r"    host step +\d+ nodes +sized by data: Where",
    ]:
        assert re.search(rf"(?m)^{row}$", plan), plan


def test_a_long_plan_is_summed_up(tf2xla):
    plan = plan_of(tf2xla("show", freeze(lambda: masked(50)))[1])
    assert plan[0] == "Plan (50 regions, 50 host steps)" and len(plan) == 17
    assert re.fullmatch(r"  85 more steps +\d+ nodes, \d+ compiled +sized by data: Where", plan[-1])


def test_a_model_with_no_signature_is_shown_but_not_run(tf2xla):
    module = tf.Module()
    module.w = tf.Variable([1.0, 2], name="w")
    tf.saved_model.save(module, "m")
    status, out, _ = tf2xla("show", "m")
    assert status == 0 and "Signatures\n  none" in out and "w  float32[2]  trainable" in out
    for command in "run", "verify":
        status, _, err = tf2xla(command, "m")
        assert status == 1 and "has no signature" in err
    assert "[1. 2.]" in tf2xla("run", "m", "--output=w/Read/ReadVariableOp")[1]


def test_an_input_with_a_default_gets_no_random_data(tf2xla):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder_with_default(3.0, [])
        v1.saved_model.simple_save(session, "m", {"x": x}, {"y": -x})
    assert tf2xla("run", "m")[:2] == (0, "y: float32[]\n-3.0\n")
    assert "x  float32[]  has a default" in tf2xla("show", "m")[1]


def test_a_saved_function_and_its_arguments(tf2xla):
    m = tf.Module()
    m.w = tf.Variable(2.0)
    m.words = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [3.0]), 0)
    m.__call__ = tf.function(
        lambda n, training: m.w * m.words.lookup(n) if training else -m.w, autograph=False
    )
    for training in True, False:
        m.__call__.get_concrete_function(tf.TensorSpec([], tf.int32), training)
    tf.saved_model.save(m, "m")
    status, out, _ = tf2xla("show", "m")
    assert status == 0 and "__call__  (n=int32[], training=True)" in out and "--arguments" in out
    assert tf2xla("run", "m", "--arguments", "training=True")[1].endswith("\n6.0\n")
    assert tf2xla("run", "m", "--function", "__call__", "--arguments", '{"training": false}')[1].endswith(
        "-2.0\n"
    )
    assert "All outputs agree" in tf2xla("verify", "m", "--arguments", "training=true")[1]
    assert "2 traces that fit" in tf2xla("run", "m")[2]


def test_a_default_that_is_computed_gets_no_random_data(tf2xla):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder_with_default(tf.sqrt(9.0), [])
        v1.saved_model.simple_save(session, "m", {"x": x}, {"y": -x})
    assert tf2xla("run", "m")[:2] == (0, "y: float32[]\n-3.0\n")


def test_run_saves_what_the_library_computes(tf2xla):
    np.save("x.npy", images := floats(3, 8, 8, 1, dtype=np.float64))
    for out in "r.npz", "r.npy":
        assert tf2xla("run", DIGITS, "--input", "image=x.npy", "--out", out)[0] == 0
    expected = tx.load(DIGITS)(images)["probabilities"]
    assert_same(np.load("r.npz")["probabilities"], expected, exact=True)
    assert_same(np.load("r.npy"), expected, exact=True)


def test_run_feeds_seeded_random_data_and_says_so(tf2xla):
    path = freeze(two_inputs)
    status, out, err = tf2xla("run", path)
    assert status == 0 and "no --input for 'a', so it gets random float32[1,2] data (seed 0)" in err
    assert tf2xla("run", path)[1] == out != tf2xla("run", path, "--seed", -7)[1]


@pytest.mark.parametrize(("name", "unfed"), [("a", ["b"]), ("a:0", ["b"]), ("hidden", ["b"]), ("b", ["a"])])
def test_an_input_may_be_any_tensor_and_the_rest_are_filled_in(tf2xla, name, unfed):
    np.save("x.npy", np.float32([[100, 200]]))
    status, _, err = tf2xla("run", freeze(two_inputs), "--input", f"{name}=x.npy", "--out", "r.npz")
    assert status == 0 and re.findall(r"no --input for '(\w+)'", err) == unfed
    np.testing.assert_allclose(abs(np.load("r.npz")["sum"]), [[100, 200]], atol=1)


def test_any_result_name_and_type_can_be_saved(tf2xla):
    def build():
        x = v1.placeholder("float32", [2], "x")
        tf.negative(x, "file"), tf.negative(x, "allow_pickle"), tf.cast(x, tf.bfloat16, "a/b")

    np.save("x.npy", np.float32([1, 2]))
    outputs = ["--output=file", "--output=allow_pickle", "--output=a/b:0"]
    assert tf2xla("run", freeze(build), "--input=x=x.npy", *outputs, "--out=r.npz")[0] == 0
    saved = {name: array.tolist() for name, array in np.load("r.npz").items()}
    assert saved == {"file": [-1, -2], "allow_pickle": [-1, -2], "a/b:0": [1, 2]}


@pytest.mark.parametrize("command", ["show", "run"])
def test_names_stay_text(tf2xla, command):
    graph = v1.GraphDef.FromString(pathlib.Path(freeze(two_inputs)).read_bytes())
    graph.node[-1].name = "[bold]\x1b[2J\x9b:smile:"
    pathlib.Path("odd.pb").write_bytes(graph.SerializeToString())
    status, out, _ = tf2xla(command, "odd.pb")
    assert status == 0 and "[bold]" in out and ":smile:" in out and not re.search("[\x1b\x9b]", out)


def test_strings_come_from_flags_and_files_in_order(tf2xla):
    pathlib.Path("raw").write_bytes(b"\xff\x00\n")
    pathlib.Path("lines").write_bytes(b"one\r\n\ntwo\rthree\n")
    argv = "--text=s=naïve=1", "--bytes=s=raw", "--lines=s=lines", "--text=s=", "--text=s=\udc80"
    assert tf2xla("run", *echo(), *argv, "--out=r.npy")[:2] == (0, "y: string[7]\n")
    expected = ["naïve=1".encode(), b"\xff\x00\n", b"one", b"", b"two\rthree", b"", b"\x80"]
    assert np.load("r.npy").tolist() == expected


@pytest.mark.parametrize(
    ("declared", "argv", "printed"),
    [
        ([], "--text=s=a", "string[]\n'a'"),
        ([None, 1], "--text=s=a --text=s=b", "string[2,1]\n[['a']\n ['b']]"),
        (None, "--text=s=a", "string[1]\n['a']"),
        (None, "--text=s=a --shape=s=", "string[]\n'a'"),
        ([None], "--input=s=s.npy", "string[2]\n['é' 'b']"),
        ([None], "--shape=s=2", "string[2]\n['hello world' 'hello world']"),
    ],
)
def test_strings_take_the_inputs_shape(tf2xla, declared, argv, printed):
    np.save("s.npy", ["é", "b"])
    assert tf2xla("run", *echo(declared), *argv.split())[:2] == (0, f"y: {printed}\n")


def test_strings_print_with_nothing_raw(tf2xla):
    pathlib.Path("lines").write_bytes("\x1b[2J\x9b\u202e\0层\n".encode() + b"\x1b\x9b\xff\n")
    out = tf2xla("run", *echo(), "--lines=s=lines")[1]
    assert out == "y: string[2]\n['\\x1b[2J\\x9b\\u202e\\x00层' b'\\x1b\\x9b\\xff']\n"


@pytest.mark.parametrize(("shape", "printed"), [([], "'a\\x00\\x00'"), ([None], "['a\\x00\\x00']")])
def test_saved_strings_keep_their_last_nuls(tf2xla, shape, printed):
    pathlib.Path("raw").write_bytes(b"a\0\0")
    assert tf2xla("run", *echo(shape), "--bytes=s=raw", "--out=r.npy")[0] == 0
    saved = np.load("r.npy", allow_pickle=False)
    assert (saved["bytes"].item(), saved["length"].item()) == (b"a", 3)
    assert tf2xla("run", "graph.pb", "--input=s=r.npy", "--output=y")[1].endswith(f"\n{printed}\n")


def test_a_string_input_gets_sample_text_or_a_request(tf2xla):
    status, _, err = tf2xla("run", *echo())
    assert status == 0 and "no --text, --bytes or --lines for 's', so it gets 'hello world'" in err
    assert "needs strings: give it --text" in tf2xla("run", *echo(None))[2]

    def parse():
        features = {"n": tf.io.FixedLenFeature([], tf.int64)}
        tf.identity(tf.io.parse_example(v1.placeholder("string", [None], "s"), features)["n"], "y")

    status, _, err = tf2xla("run", freeze(parse))
    assert status == 1 and err.endswith("Give 's' --text, --bytes or --lines.\n")
    example = tf.train.Example(features={"feature": {"n": {"int64_list": {"value": [7]}}}})
    pathlib.Path("example").write_bytes(example.SerializeToString())
    assert tf2xla("run", "graph.pb", "--bytes=s=example")[1] == "y: int64[1]\n[7]\n"


def test_hlo_and_export_go_region_by_region(tf2xla):
    assert tf2xla("hlo", freeze(masked))[1].startswith("HloModule")
    path = freeze(unbounded)
    status, out, _ = tf2xla("hlo", path)
    regions = re.split(r"(?m)^// Region \d+: .*\n(?=HloModule)", out)[1:]
    assert status == 0 and [re.findall(r'op_name="(dense_\d)"', x) for x in regions] == [
        ["dense_0"],
        ["dense_1"],
    ]
    for flag in "--node=dense_1", "--region=1":
        assert re.findall(r"// Region (\d)", tf2xla("hlo", path, flag)[1]) == ["1"]
    assert "No instruction" in tf2xla("hlo", path, "--node=absent")[2]

    status, _, err = tf2xla("export", path, "--out=m.jax")
    assert status == 1 and "export --region N" in err
    assert "this call has 2 regions" in tf2xla("export", path, "--region=2", "--out=m.jax")[2]
    assert tf2xla("export", path, "--region=1", "--out=m.jax")[0] == 0
    exported, x = jax.export.deserialize(pathlib.Path("m.jax").read_bytes()), floats(40, 3)
    (dense,) = [y for y in exported.call(x) if y.shape == x.shape]
    assert_same(dense, x @ floats(3, 3, seed=1))
    assert "No region" in tf2xla("hlo", *echo())[1]


def test_a_region_that_fills_or_reads_a_list_keeps_its_work(tf2xla):
    def count(rows):
        return tf.cast(tf.reduce_sum(tf.range(tf.norm(rows @ floats(5, 40)))), tf.int32)

    def build():
        x = v1.placeholder("float32", [4, 2, 3], "x") @ floats(3, 5)
        tf.identity(tf.map_fn(count, x, fn_output_signature=tf.int32), "y")

    for switch in v1.disable_control_flow_v2, v1.enable_control_flow_v2:
        switch()
        freeze(build, f"{switch.__name__}.pb")
    for path in sorted(os.listdir()):
        _, out, err = tf2xla("hlo", path, "--output=y")
        first, second, *_ = out.split("// Region ")[1:] or pytest.fail(err)
        assert re.search(r"f32\[(4,2|8),5\]\S* dot\(", first) and re.search(r"f32\[2,40\]\S* dot\(", second)


def test_hlo_has_colour_only_on_a_terminal(tf2xla, monkeypatch):
    argv = "hlo", DIGITS, "--shape=image=2,8,8,1", "--platform=tpu", "--node=classify"
    plain = tx.load(DIGITS).hlo(floats(2, 8, 8, 1), platform="tpu", node="classify")
    assert tf2xla(*argv) == (0, plain, "")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    coloured = tf2xla(*argv)[1]
    assert coloured != plain == re.sub(r"\x1b\[[\d;]*m", "", coloured)


def test_export_writes_each_format(tf2xla):
    for out in "m.jax", "m.mlir", "m.mlirbc":
        status, printed, _ = tf2xla(
            "export", freeze(two_inputs), "--shape=a=n,2", "--shape=b=n,2", "--out", out
        )
        assert status == 0 and "a  float32[n,2]\n  b  float32[n,2]\n\nResults\n  sum  float32[n,2]" in printed
    exported = jax.export.deserialize(pathlib.Path("m.jax").read_bytes())
    a, b = floats(3, 2), floats(3, 2, seed=1)
    assert_same(exported.call(a, b)[0], b - a)
    assert exported.has_vjp()
    assert "stablehlo.negate" in pathlib.Path("m.mlir").read_text()
    with mlir.make_ir_context():
        assert "stablehlo.negate" in str(deserialize_portable_artifact(pathlib.Path("m.mlirbc").read_bytes()))


def test_export_explains_the_status_and_a_missing_gradient(tf2xla):
    def build():
        x = tf.debugging.check_numerics(v1.placeholder("float32", [], "x"), "went wrong")
        tf.identity(tf.while_loop(lambda y: y < 9, lambda y: [y * 2], [x])[0], "y")

    status, out, err = tf2xla("export", freeze(build), "--output=y", "--out=m.jax")
    assert status == 0 and "only the forward pass" in err
    assert re.search(r"Status codes\n  2147483647 +success\n  0 +.*went wrong", out)


def test_ops(tf2xla):
    assert tf2xla("ops")[1].split() == tx.supported_ops()


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("run absent.pb", "no such file"),
        ("run graph.pb --signature s", "no signature 's'"),
        ("run graph.pb --output som", "did you mean 'sum'"),
        ("run graph.pb --shape hiden=1,2", "did you mean 'hidden'"),
        ("run graph.pb --input a", "Cannot read 'a'"),
        ("run graph.pb --input a=absent.npy", "Cannot read 'absent.npy'"),
        ("run graph.pb --input a=graph.pb", "not an .npy file"),
        ("run graph.pb --input a=objects.npy", "not an .npy file of numbers"),
        ("run graph.pb --shape a=1,2 --shape a:0=1,2", "given twice"),
        ("run graph.pb --text a=1", "takes an --input, not strings"),
        ("run graph.pb --bytes a=absent", "Cannot read 'absent'"),
        ("run graph.pb --text a=1 --shape a=2,2", "cannot hold 1 string"),
        ("run graph.pb --shape a=1,3", r"must be float32\[\?,2\]"),
        ("run graph.pb --shape a=-1,2", "must be like 1,224,224,3"),
        ("run graph.pb --shape a=1,,2", "must be like 1,224,224,3"),
        ("run graph.pb --shape a=_,2", "must be like 1,224,224,3"),
        ("run graph.pb --shape a=n,2", "needs sizes"),
        ("run graph.pb --out absent/r.npz", "there is no folder"),
        ("run graph.pb --out .", "it is a folder"),
        ("run graph.pb --output sum --output hidden --out r.npy", "holds one array"),
        ("run graph.pb --input a=records.npy", "not an .npy file of numbers"),
        ("run graph.pb --out r.csv", "must end in .json or .npz or .npy"),
        ("report graph.pb --out r.pdf", "must end in .html"),
        ("hlo graph.pb --stage optimized_hlo_dot --out r.svg", "writes plain text"),
        ("hlo graph.pb --stage mlir", "invalid choice"),
        ("export graph.pb --out m.onnx", "must end in one of"),
        ("export graph.pb --out m.mlir --platform cpu,gpu", "expected some of"),
        ("verify graph.pb --tolerance nan", "expected a number"),
    ],
)
def test_a_mistake_gets_one_message(tf2xla, argv, message):
    freeze(two_inputs)
    np.save("objects.npy", np.array([{}]))
    np.save("records.npy", np.zeros((1, 2), "f4,i4"))
    status, out, err = tf2xla(*argv.split())
    assert status != 0 and out == "" and err.count("error:") == 1 and re.search(message, err)
    assert sorted(os.listdir()) == ["graph.pb", "objects.npy", "records.npy"]


def test_an_interrupted_write_leaves_the_old_file(tf2xla, monkeypatch):
    def interrupt(file, array):
        file.write(b"partial")
        raise KeyboardInterrupt

    monkeypatch.setattr(results, "_write_npy", interrupt)
    pathlib.Path("r.npz").write_text("old")
    status, _, err = tf2xla("run", freeze(two_inputs), "--out=r.npz")
    assert status == 130 and err.endswith("interrupted\n")
    assert sorted(os.listdir()) == ["graph.pb", "r.npz"] and pathlib.Path("r.npz").read_text() == "old"


def test_out_follows_a_link_and_keeps_the_mode(tf2xla):
    pathlib.Path("real.txt").touch(0o600)
    os.symlink("real.txt", "link.txt")
    assert tf2xla("hlo", freeze(two_inputs), "--out=link.txt")[:2] == (0, "")
    assert os.path.islink("link.txt") and os.stat("real.txt").st_mode & 0o777 == 0o600
    assert pathlib.Path("real.txt").read_text().startswith("HloModule")


def test_out_may_be_a_pipe(tf2xla):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert tf2xla("run", freeze(two_inputs), "--out=pipe")[0] == 0
        assert list(np.load(io.BytesIO(reader.read()))) == ["sum"]


def test_help_imports_neither_jax_nor_numpy():
    out, err = fresh_process("-X", "importtime", "-m", "tf2xla_py", "run", "--help").communicate()
    assert "--input NAME=FILE.npy" in out and "absl" in err and not re.search(r"\b(jax|numpy|rich)\b", err)


def test_run_keeps_its_program_in_the_users_cache_and_imports_nothing_needless(tmp_path):
    argv = "-X", "importtime", "-m", "tf2xla_py", "run", DIGITS
    out, err = fresh_process(*argv, XDG_CACHE_HOME=str(tmp_path)).communicate()
    assert out.startswith("probabilities: float32[1,10]") and not re.search(r"(?m) (tensorflow|rich)$", err)
    assert list((tmp_path / "tf2xla").glob("jit_model-*"))


def test_a_closed_pipe_and_an_unusable_cache_are_harmless(tmp_path):
    (tmp_path / "file").touch()
    with fresh_process("-m", "tf2xla_py", "run", DIGITS, XDG_CACHE_HOME=str(tmp_path / "file")) as child:
        child.stdout.close()
        assert all(line.startswith("tf2xla: ") and "error" not in line for line in child.stderr)
    assert child.returncode == 141


def test_the_users_cache_folder_wins(tmp_path, monkeypatch):
    monkeypatch.setattr(
        os, "environ", {"JAX_COMPILATION_CACHE_DIR": "theirs", "XDG_CACHE_HOME": str(tmp_path)}
    )
    process._use_compile_cache()
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == "theirs" and not list(tmp_path.iterdir())


def test_the_cache_keeps_the_programs_last_used(tmp_path):
    for time, name in enumerate(["old-cache", "other", "new-cache", "newest-cache"]):
        (tmp_path / name).write_bytes(b"1234")
        os.utime(tmp_path / name, (time, time))
    process.trim(tmp_path, max_bytes=9)
    assert sorted(os.listdir(tmp_path)) == ["new-cache", "newest-cache", "other"]
