"""Fuzzes one of the parsers with atheris: any exception but tf2xla_py's own is a finding.

    python tools/fuzz_formats.py TARGET [CORPUS_FOLDER] [-max_total_time=60]

Good seeds are small files that TensorFlow wrote: graphs for `graph`, serialized TensorProtos for `tensor`,
and .index files or V1 checkpoints for `checkpoint`. The targets `example`, `csv`, `compressed`, `image` and
`wav` run the ops that read such data.
"""

import contextlib
import pathlib
import sys
import tempfile
import zlib

import atheris
import numpy as np

KERNELS = ["tf2xla_py.kernels.parsing", "tf2xla_py.kernels.image.codecs", "tf2xla_py.kernels.signal.wav"]

with atheris.instrument_imports(include=["tf2xla_py.formats", *KERNELS]):
    from tf2xla_py import dtypes
    from tf2xla_py.bounds import limits
    from tf2xla_py.errors import Error
    from tf2xla_py.formats import checkpoint, graph_file, meta_graph, protos, table, tensors
    from tf2xla_py.kernels.image.codecs import ops, png
    from tf2xla_py.kernels.parsing import compressed, csv, examples, sequence_examples
    from tf2xla_py.kernels.signal import wav

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = pathlib.Path(SCRATCH.name)


class AnyChecksum:
    """Lets mutated blocks through to the code behind their checksums."""

    def __init__(self, parts):
        list(parts)  # A tensor is copied as its parts are taken.

    def __ne__(self, other):
        return False


def visit(mapping):
    """The values whose lookup is not refused."""
    for key in mapping:
        with contextlib.suppress(Error):
            yield mapping[key]


def fuzz_graph(data):
    for message in graph_file.parse(data)[1]:
        graph = meta_graph.to_graph(message, "input", FOLDER / "absent")
        list(visit(graph.variables))
        for owner in [graph, *visit(graph.functions)]:
            for node in owner.nodes.values():
                list(visit(node.attrs))


def fuzz_tensor(data):
    tensors.to_array(protos.parse("TensorProto", data), tensors.Budget())


def fuzz_checkpoint(data):
    for prefix, name in [("v1", "v1"), ("v2", "v2.index")]:
        (FOLDER / name).write_bytes(data)
        with contextlib.suppress(Error):
            opened = checkpoint.Checkpoint(FOLDER / prefix)
            for key in opened:
                with contextlib.suppress(Error):
                    opened.read(key)


def fuzz_example(data):
    types = np.dtype(np.float32), np.dtype(np.int64), dtypes.STRING
    groups = ((b"f", b"i", b"s"), types), ((b"d",), types[:1], ((2,),))
    batch, wanted = examples.Batch(np.array([data, b"", data], object)), examples.Wanted(*groups)
    with contextlib.suppress(Error):
        examples.parse_features(batch, wanted, [np.zeros(2, np.float32)])
    sequence_examples._parse_lists(batch, wanted, [True])


def fuzz_csv(data):
    defaults = [np.array(b"", object), np.zeros(1, np.int32), np.zeros(0, np.float32)]
    options = {"use_quote_delim": len(data) % 4 > 0, "select_cols": [0, 1, 3] * (len(data) % 2)}
    csv.decode_csv(np.array(data, object), defaults, field_delim=",", na_value="NA", **options)


def fuzz_compressed(data):
    for kind in "ZLIB", "GZIP", "ZSTD":
        with contextlib.suppress(Error):
            compressed.decode_compressed(np.array(data, object), compression_type=kind)


def fuzz_image(data):
    contents, channels = np.array(with_png_checksums(data), object), [0, 1, 3, 4][sum(data) % 4]
    with contextlib.suppress(Error):
        ops.decode_and_crop_jpeg(contents, np.array([0, 1, 1, 3]), channels=0, ratio=1 + len(data) % 2)
    ops.decode_image(contents, channels=channels, dtype=np.dtype(np.uint8), expand_animations=True)


def with_png_checksums(data):
    result, start = bytearray(data), len(png.SIGNATURE)
    while data.startswith(png.SIGNATURE) and (end := start + 8 + int.from_bytes(data[start:][:4])) < len(
        data
    ):
        result[end : (start := end + 4)] = zlib.crc32(data[start + 4 : end]).to_bytes(4)
    return bytes(result)


def fuzz_wav(data):
    wav.decode_wav(np.array(data, object), desired_channels=-1, desired_samples=-1)


def main():
    target = globals()[f"fuzz_{sys.argv[1]}"]
    limits.max_bytes = 1 << 24
    table.checksum = AnyChecksum
    (FOLDER / "v2.data-00000-of-00001").write_bytes(bytes(range(256)) * 16)

    def run(data):
        with contextlib.suppress(Error):
            target(data)

    atheris.Setup([sys.argv[0], "-max_total_time=60", "-timeout=10", *sys.argv[2:]], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
