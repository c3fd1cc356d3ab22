"""Model files, written once by live TensorFlow. A test that damages one takes a copy."""

import shutil

import pytest
import tensorflow as tf
from formats import samples


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    samples.save_tf2(root / "tf2")
    samples.save_tf1(root / "tf1")
    samples.save_checkpoint(root / "v2" / "model-7")
    samples.save_checkpoint(root / "v1" / "model-7", write_version=tf.compat.v1.train.SaverDef.V1)
    (root / "frozen.pb").write_bytes(samples.frozen().SerializeToString())
    (root / "frozen.pbtxt").write_text(str(samples.frozen()))
    return root


@pytest.fixture
def models(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "models")
