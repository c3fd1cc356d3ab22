"""Saves each model of a folder with changed weights, and holds `tx.load` and TensorFlow to its results."""

import argparse
import os
import pathlib
import sys
import tempfile

os.environ |= {"TF_ENABLE_ONEDNN_OPTS": "0", "TF_CPP_MIN_LOG_LEVEL": "3"}

import cases
import numpy as np
import tensorflow as tf
import timing

import tf2xla_py as tx


def perturb(model: tx.Model) -> int:
    """Returns how many variables it has changed."""
    floats = {name: np.asarray(x) for name, x in model.variables.items() if x.dtype.kind == "f"}
    # A thawed constant of a few elements may be a shape's factor.
    model.variables = changed = {name: x * 0.98 for name, x in floats.items() if x.size > 8 or not x.ndim}
    return len(changed)


def in_tensorflow(case: cases.Case) -> list[np.ndarray]:
    if case.function:
        saved = tf.saved_model.load(str(case.path))
        results = getattr(saved, case.function)(**{name: tf.constant(x) for name, x in case.feeds.items()})
        return list(map(np.asarray, tf.nest.flatten(results)))
    session, inputs, outputs = cases.session(case)
    return list(map(np.asarray, session.run(outputs, dict(zip(inputs, case.feeds.values())))))


def check(case: cases.Case, folder: pathlib.Path) -> list[str]:
    model = cases.load(case, thaw=not (case.signature or case.function))
    count, seconds = perturb(model), timing.seconds(lambda: model.save(folder))
    saved = case if case.signature or case.function else case._replace(signature="serving_default")
    saved = saved._replace(path=folder)
    expected, found = model(case.feeds), cases.load(saved)(case.feeds)
    names = list(expected) if case.function else case.outputs
    rivals = [found[name] for name in names], in_tensorflow(saved)
    verdicts = [all(map(timing.agrees, results, map(expected.get, names))) for results in rivals]
    return [str(count), f"{seconds:.2f}", *("agrees" if right else "DIFFERS" for right in verdicts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path, help=cases.recorded.__doc__)
    parser.add_argument("-k", default="", help="only the models whose name holds this")
    args, failed = parser.parse_args(), False
    timing.print_header("Model", "Variables changed", "Save, s", "tx.load", "TensorFlow")
    for name, case in cases.recorded(args.folder):
        if args.k in name:
            with tempfile.TemporaryDirectory() as folder:
                timing.print_row(name, *(cells := check(case, pathlib.Path(folder))))
            failed |= "DIFFERS" in cells
    sys.exit(failed)


if __name__ == "__main__":
    main()
