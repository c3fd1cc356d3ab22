"""Times the face detector of github.com/blaueck/tf-mtcnn on ten images, beside plain TensorFlow.

Its image pyramid, and its number of candidate faces at each stage, depend on the data.
"""

import argparse
import functools
import pathlib
import statistics

import numpy as np
import tensorflow as tf
import timing

import tf2xla_py as tx

SETTINGS = {"min_size:0": 40.0, "thresholds:0": [0.6, 0.7, 0.7], "factor:0": 0.709}
OUTPUTS = ["prob:0", "landmarks:0", "box:0"]


def variations(image: np.ndarray) -> list[np.ndarray]:
    """Ten images of one size: shifted, mirrored and lit differently."""
    shifted = [np.roll(image, (3 * n, -5 * n), (0, 1)) * np.float32(1 - 0.04 * n) for n in range(10)]
    return [np.ascontiguousarray(x[:, :: (-1) ** n]) for n, x in enumerate(shifted)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=pathlib.Path, help="mtcnn.pb")
    parser.add_argument(
        "image", type=pathlib.Path, help="a picture with a face, as float32[height, width, 3] in .npy"
    )
    args = parser.parse_args()

    model = tx.load(args.graph, inputs=["input:0", *SETTINGS], outputs=OUTPUTS)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(args.graph.read_bytes()), name="")
    session = tf.compat.v1.Session(graph=graph)
    rivals = {
        "tf2xla_py": lambda image: [np.asarray(y) for y in model({"input:0": image, **SETTINGS}).values()],
        "TensorFlow": lambda image: session.run(OUTPUTS, {"input:0": image, **SETTINGS}),
    }

    images = variations(np.load(args.image))
    new, again = (
        [{name: timing.seconds(functools.partial(call, x)) for name, call in rivals.items()} for x in images]
        for _ in range(2)
    )
    for image in images:
        assert max(map(timing.error, *(call(image) for call in rivals.values()))) < 1e-3

    print("| mtcnn, ms | tf2xla_py | TensorFlow |\n| --- | --- | --- |")
    for label, turns in {
        "First call": new[:1],
        "Nine new images, mean": new[1:],
        "Ten seen before, mean": again,
    }.items():
        print(f"| {label} |", *(f"{statistics.mean(t[name] for t in turns) * 1e3:.0f} |" for name in rivals))


if __name__ == "__main__":
    main()
