"""Compiles tf2xla_py/formats/tensorflow.proto into the descriptor set beside it. Needs grpcio-tools."""

import pathlib
import sys

from grpc_tools import protoc

FOLDER = pathlib.Path(__file__).parents[1] / "tf2xla_py" / "formats"

if __name__ == "__main__":
    flags = [f"--proto_path={FOLDER}", f"--descriptor_set_out={FOLDER / 'tensorflow.binpb'}"]
    sys.exit(protoc.main(["protoc", *flags, "tensorflow.proto"]))
