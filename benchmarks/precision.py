"""The error that each precision brings to each model of a folder, against our own float32 results."""

import argparse
import pathlib

import cases
import numpy as np
import timing

from tf2xla_py.backends import PRECISIONS


def results(case: cases.Case, precision: str) -> list[np.ndarray]:
    return list(map(np.asarray, cases.load(case, precision=precision, seed=0)(case.feeds).values()))


def difference(actual: list[np.ndarray], expected: list[np.ndarray]) -> str:
    pairs = list(zip(actual, expected))
    if any(x.shape != y.shape for x, y in pairs):
        return "other sizes"
    floats = [(x, y, np.isfinite(y)) for x, y in pairs if y.dtype.kind == "f"]
    error = np.max([timing.error(x[finite], y[finite]) for x, y, finite in floats], initial=0)
    changed = sum(np.count_nonzero(x != y) for x, y in pairs if y.dtype.kind != "f")
    return f"{error:.0e}" + (f", and {changed} labels" if changed else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS[1:])
    args = parser.parse_args()
    timing.print_header("Model", *args.precision)
    for name, case in cases.recorded(args.folder):
        expected = results(case, "float32")
        cells = [difference(results(case, precision), expected) for precision in args.precision]
        timing.print_row(name, *cells)


if __name__ == "__main__":
    main()
