"""What the command takes and gives: archives, JSON, images, and batches."""

import json
import os
import pathlib
import re
import shlex
import tracemalloc

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import tf2xla_py as tx

DIGITS = pathlib.Path(__file__).parents[2] / "examples" / "digits"
PIXELS = np.random.default_rng(0).integers(256, size=(5, 4, 6, 3), dtype=np.uint8)


def save(build=lambda g, x: x, **specs):
    g = tx.Graph()
    g.op("Identity", build(g, *(g.placeholder(k, *spec) for k, spec in specs.items())), name="y")
    g.save("graph.pb")


@pytest.fixture
def run(tf2xla):
    """Returns the result, and the notes."""

    def run(flags):
        status, _, err = tf2xla("run", "graph.pb", "--out=r.npy", *shlex.split(flags))
        assert status == 0, err
        return np.load("r.npy"), err

    return run


@pytest.fixture
def photos(tf2xla):
    os.mkdir("photos")
    for index, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(f"photos/{index}.{'PNG' if index % 2 else 'bmp'}")
    pathlib.Path("photos/labels.txt").touch()


def test_version(tf2xla):
    assert tf2xla("--version")[:2] == (0, f"tf2xla {tx.__version__}\n")


def test_show_lists_nodes_with_their_ops_and_shapes(tf2xla):
    (node,) = tx.read_graph(DIGITS).find(op="Softmax")
    for flags, shape in ([], "?,10"), (["--shape=image=7,8,8,1"], "7,10"):
        title, row = tf2xla("show", DIGITS, "--nodes", "Softmax$", *flags)[1].splitlines()
        assert title.startswith("Nodes (1 of")
        assert row.split() == [node.name, "Softmax", f"float32[{shape}]"]
    assert "not a regular expression" in tf2xla("show", DIGITS, "--nodes", "(")[2]


@pytest.mark.parametrize(
    "flags",
    [
        "--input both.npz",
        "--input both.json",
        "--input a=both.npz --input b=both.json",
        "--input a=[[1,2e0]] --input b=3",
        """--input '{"net/a": [[1, 2]], "b": 3}'""",
        "--input b=3 --input [[1,2]]",
    ],
)
def test_archives_and_json(run, flags):
    save(
        lambda g, a, b: a * g.op("Cast", b, DstT="float32"),
        **{"net/a": ([None, 2], "float32"), "b": ([], "int64")},
    )
    np.savez_compressed("both.npz", a=np.asfortranarray([[1, 2]]), b=3)
    pathlib.Path("both.json").write_text('{"a": [[1, 2]], "b": 3}', "utf-8-sig")
    assert run(flags)[0].tolist() == [[3, 6]]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", [[0.1, "NaN"], ["-Infinity", 1e-30]]),
        ("float32", "Infinity"),
        ("bfloat16", [1.5]),
        ("float32", []),
        ("int64", [2**63 - 1]),
        ("bool", True),
        ("string", ["é", {"b64": "/wA="}]),
    ],
)
def test_json_comes_back_as_it_went_in(tf2xla, dtype, value):
    save(x=(None, dtype))
    assert tf2xla("run", "graph.pb", f"--input=x={json.dumps(value)}", "--out=r.json")[0] == 0
    assert json.loads(pathlib.Path("r.json").read_bytes(), parse_constant=pytest.fail) == {"y": value}


@pytest.mark.parametrize(
    ("shape", "dtype", "flags", "wanted", "note"),
    [
        ([None, 4, 6, 3], "float32", "x=photos", PIXELS, "from 0 to 255"),
        ([None, None, None, 3], "uint8", "photos/2.bmp --input photos/1.PNG", PIXELS[[2, 1]], "2 images"),
        ([1, 4, 6, 3], "float32", "photos --batch-size 1 --pixel-range=-1,1", PIXELS / 127.5 - 1, "-1 to 1"),
        ([None, 3, 4, 6], "int32", "photos", PIXELS.transpose(0, 3, 1, 2), "channels first"),
        ([4, 6, 3], "uint8", "photos/1.PNG", PIXELS[1], "RGB"),
    ],
)
def test_images(run, photos, shape, dtype, flags, wanted, note):
    save(x=(shape, dtype))
    result, err = run(f"--input {flags}")
    assert result.shape == wanted.shape
    np.testing.assert_allclose(result, wanted, atol=1e-6)
    assert note in err


def test_images_are_made_grey_stretched_or_passed_as_bytes(run, photos):
    save(x=([None, 2, 3, 1], "float32"))
    result, err = run("--input photos --resize 2,3")
    wanted = [Image.fromarray(x).convert("L").resize((3, 2), Image.Resampling.BILINEAR) for x in PIXELS]
    np.testing.assert_allclose(result[..., 0], np.stack(wanted), atol=2)
    assert all(word in err for word in ("grey", "stretched to 2,3", "labels.txt"))
    save(lambda g, x: g.op("StringLength", x), x=([None], "string"))
    assert run("--input photos/1.PNG")[0].tolist() == [os.path.getsize("photos/1.PNG")]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright(run, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS[0]).save("photo.png", exif=exif)
    save(x=([None, None, 3], "uint8"))
    result, err = run("--input photo.png")
    np.testing.assert_array_equal(result, ImageOps.exif_transpose(Image.open("photo.png")))
    assert ("EXIF" in err) == (orientation > 1)


@pytest.mark.parametrize("source", ["x.npy", "x.npz"])
def test_batches_give_the_same_in_bounded_memory(tf2xla, source):
    save(lambda g, x, scale: x * scale, x=([None, 1024], "float32"), scale=([], "float32"))
    x = np.arange(8000 * 1024, dtype=np.float32).reshape(-1, 1024)
    np.save("x.npy", x), np.savez("x.npz", x=x)
    flags = "run", "graph.pb", f"--input=x={source}", "--input=scale=2"
    assert tf2xla(*flags, "--batch-size=300")[1] == tf2xla(*flags)[1]
    tracemalloc.start()
    status, _, err = tf2xla(*flags, "--batch-size=300", "--out=r.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (status, "8,000 of 8,000 rows" in err) == (0, True)
    assert peak < x.nbytes / 2
    np.testing.assert_array_equal(np.load("r.npz")["y"], x * 2)


def test_strings_in_batches(run):
    save(lambda g, x: x + "!", x=([None], "string"))
    assert run("--text x=a --text x=b --text x=long --batch-size 2")[0].tolist() == [b"a!", b"b!", b"long!"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input x=[[1,2],[3]]", "not an array"),
        ("--input x=[1,2", "not JSON"),
        ("--input x=1,2", "not JSON"),
        ("--input x=null", "must be float32"),
        ("--input x=cut.npy", "cut short"),
        ("--input cut.npz", "not an .npz"),
        ("--input x=.", "has no file that ends in"),
        ("--input x=photos/cut.png", "cut.png"),
        ("--input x=photos/0.bmp", "4 high and 6 wide.*--resize 2,2"),
        ("--input x=x.npy --resize 2", "for images"),
        ("--input x=x.npy --batch-size 2 --output total", "'total' is float32.*no batch axis"),
        ("--input x=x.npy --batch-size 2 --output mean", "'mean' is float32.*no batch axis"),
        ("--input x=x.npy --batch-size 2 --output places", "no batch axis"),
    ],
)
def test_refusals(tf2xla, photos, flags, message):
    def build(g, x):
        g.op("Sum", x, [0, 1, 2, 3], name="total"), g.op("Mean", x, 0, name="mean")
        return g.op("Where", x > 0, name="places")

    save(build, x=([None, 2, 2, 3], "float32"))
    np.save("x.npy", np.ones((4, 2, 2, 3))), np.savez("x.npz", x=1)
    for cut, whole in ("cut.npy", "x.npy"), ("cut.npz", "x.npz"), ("photos/cut.png", "photos/1.PNG"):
        pathlib.Path(cut).write_bytes(pathlib.Path(whole).read_bytes()[:-40])
    status, _, err = tf2xla("run", "graph.pb", "--out=r.json", *shlex.split(flags))
    assert status == 1
    assert re.search(message, err)
    assert not os.path.exists("r.json")
