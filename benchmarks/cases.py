"""Published models with their feeds, and how we and TensorFlow load one."""

import json
import pathlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

Feeds = dict[str, np.ndarray]


class Case(NamedTuple):
    path: pathlib.Path
    signature: str | None
    feeds: Feeds
    outputs: list[str]
    function: str | None = None
    tags: frozenset[str] = frozenset()


def recorded(folder: pathlib.Path) -> Iterator[tuple[str, Case]]:
    """The models in the folders that have a case.json."""
    for file in sorted(folder.glob("*/case.json")):
        case, home = json.loads(file.read_text()), file.parent
        feeds = {name: np.load(home / npy) for name, npy in case["feeds"].items()}
        feeds = {name: x.astype(object) if x.dtype.kind == "S" else x for name, x in feeds.items()}
        ends = case.get("signature"), feeds, [*case["fetches"]], case.get("function")
        yield home.name, Case(home / case["path"], *ends, frozenset(case["tags"]))


def load(case: Case, **options: Any) -> Any:
    import tf2xla_py as tx

    if case.signature or case.function:
        return tx.load(case.path, signature=case.signature, function=case.function, **options)
    return tx.load(case.path, inputs=[*case.feeds], outputs=case.outputs, **options)


def session(case: Case) -> tuple[Any, list[str], list[str]]:
    """TensorFlow's session, and the tensors in it for the feeds and the outputs."""
    import tensorflow.compat.v1 as tf
    from tensorflow.python.tools.saved_model_utils import get_saved_model_tag_sets

    tf.logging.set_verbosity(tf.logging.ERROR)
    opened, inputs, outputs = tf.Session(graph=tf.Graph()), [*case.feeds], case.outputs
    with opened.graph.as_default():
        if case.signature:
            tags = min(get_saved_model_tag_sets(str(case.path)), key=len)
            meta_graph = tf.saved_model.loader.load(opened, tags, str(case.path))
            ends = meta_graph.signature_def[case.signature]
            inputs, outputs = [ends.inputs[k].name for k in inputs], [ends.outputs[k].name for k in outputs]
        elif case.path.suffix == ".meta":
            # Training graphs hold ops and shapes that today's TensorFlow refuses, so it gets the needed part.
            meta_graph = tf.MetaGraphDef.FromString(case.path.read_bytes())
            saver, needed = meta_graph.saver_def, [name.split(":")[0] for name in [*inputs, *outputs]]
            part = tf.graph_util.extract_sub_graph(meta_graph.graph_def, [saver.restore_op_name, *needed])
            for node in part.node:
                node.device = ""
                node.attr.pop("_output_shapes", None)
            tf.import_graph_def(part, name="")
            shards = "" if case.path.with_suffix(".index").exists() else "-?????-of-?????"
            prefix = f"{case.path.with_suffix('')}{shards}"
            opened.run(saver.restore_op_name, {saver.filename_tensor_name: prefix})
        else:
            tf.import_graph_def(tf.GraphDef.FromString(case.path.read_bytes()), name="")
    return opened, inputs, outputs
