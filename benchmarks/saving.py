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


def call_saved_function(case: cases.Case) -> list[tf.Tensor]:
    def fed(spec: object) -> object:
        return tf.constant(case.feeds[spec.name]) if isinstance(spec, tf.TensorSpec) else spec

    saved = tf.saved_model.load(str(case.path))
    function = getattr(saved, case.function)
    args, kwargs = tf.nest.map_structure(fed, function.concrete_functions[0].structured_input_signature)
    return tf.nest.flatten(function(*args, **kwargs))


def check(case: cases.Case, folder: pathlib.Path) -> list[str]:
    is_saved_model = bool(case.signature or case.function)
    model = cases.load(case, thaw=not cases.load(case).variables)
    count, seconds = perturb(model), timing.seconds(lambda: model.save(folder))
    saved = case._replace(path=folder, signature=case.signature if is_saved_model else "serving_default")
    expected, ours = model(case.feeds), cases.load(saved)(case.feeds)
    if case.function:
        theirs = dict(zip(expected, call_saved_function(saved), strict=True))
    else:
        session, inputs, outputs = cases.session(saved)
        theirs = session.run(dict(zip(case.outputs, outputs)), dict(zip(inputs, case.feeds.values())))
    names = expected.keys() & case.outputs or expected  # A case leaves out what is drawn at random.
    verdicts = [all(timing.agrees(found[name], expected[name]) for name in names) for found in (ours, theirs)]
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
