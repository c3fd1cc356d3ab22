"""Fuzzes a parser of tf2xla_py.formats with atheris: any exception but tf2xla_py's own is a finding.

    python tools/fuzz_formats.py {graph,tensor,checkpoint} [CORPUS_FOLDER] [-max_total_time=60]

Good seeds are small files that TensorFlow wrote: graphs for `graph`, serialized TensorProtos for `tensor`,
and .index files or V1 checkpoints for `checkpoint`.
"""

import contextlib
import pathlib
import sys
import tempfile

import atheris

with atheris.instrument_imports(include=["tf2xla_py.formats"]):
    from tf2xla_py.bounds import limits
    from tf2xla_py.errors import Error
    from tf2xla_py.formats import checkpoint, graph_file, meta_graph, protos, table, tensors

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


def main():
    target = {"graph": fuzz_graph, "tensor": fuzz_tensor, "checkpoint": fuzz_checkpoint}[sys.argv[1]]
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
