"""Checkpoints that are .npz or safetensors files."""

import pathlib

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from formats import samples

import tf2xla_py as tx

WRITERS = {"w.npz": lambda x, path: np.savez(path, **x), "w.safetensors": safetensors.numpy.save_file}
DIGITS = pathlib.Path(__file__).parents[2] / "examples" / "digits"


@pytest.mark.parametrize("name", WRITERS)
def test_the_file_replaces_the_variables_that_it_has(tmp_path, name):
    own = tx.load(DIGITS).variables
    first, *rest = own
    WRITERS[name]({first: np.asarray(own[first], np.float64) + 1}, tmp_path / name)
    found = tx.load(DIGITS, checkpoint=tmp_path / name).variables
    np.testing.assert_array_equal(found[first], own[first] + 1, strict=True)
    for other in rest:
        np.testing.assert_array_equal(found[other], own[other])


@pytest.mark.parametrize("name", WRITERS)
def test_weights_for_a_thawed_graph(originals, tmp_path, name):
    WRITERS[name](
        {"kernel": np.ones_like(samples.KERNEL, ml_dtypes.bfloat16 if "safe" in name else None)},
        tmp_path / name,
    )
    model = tx.load(originals / "frozen.pb", checkpoint=tmp_path / name, thaw=True)
    np.testing.assert_array_equal(model.variables["kernel"], np.ones_like(samples.KERNEL), strict=True)
    with pytest.raises(tx.ModelFileError, match=r"no variable 'kernel'.*thaw"):
        tx.load(originals / "frozen.pb", checkpoint=tmp_path / name)


@pytest.mark.parametrize("name", WRITERS)
def test_refusals(tmp_path, name):
    def refused(says):
        with pytest.raises(tx.ModelFileError, match=says):
            tx.load(DIGITS, checkpoint=tmp_path / name)

    first = next(iter(tx.load(DIGITS).variables))
    refused("missing")
    WRITERS[name]({first: np.zeros(99, np.float32)}, tmp_path / name)
    refused(r"is float32\[99\], but the variable has the shape")
    WRITERS[name]({f"{first}s": np.zeros(99, np.float32)}, tmp_path / name)
    refused(f"did you mean '{first}'")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    refused("not a whole")


def test_a_pickle_is_never_read(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.array([{}], object))
    with pytest.raises(tx.ModelFileError, match="Object arrays"):
        tx.load(DIGITS, checkpoint=tmp_path / "w.npz")
