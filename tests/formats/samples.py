"""Small models and hand-made tables for the tests of the file formats."""

import cramjam
import numpy as np
import tensorflow as tf

from tf2xla_py.formats import table

v1 = tf.compat.v1

KERNEL = np.arange(12, dtype=np.float32).reshape(4, 3)
BIAS = np.array([0.5, -1, 2], np.float32)


class Dense(tf.Module):
    def __init__(self):
        self.kernel = tf.Variable(KERNEL, name="dense/kernel")
        self.bias = tf.Variable(BIAS, name="dense/bias", trainable=False)

    def __call__(self, x):
        return {"y": x @ self.kernel + self.bias}


def save_tf2(folder, module=None, **options):
    module = module or Dense()
    serve = tf.function(module.__call__, autograph=False)
    signature = serve.get_concrete_function(tf.TensorSpec([None, 4], name="x"))
    tf.saved_model.save(module, str(folder), signature, tf.saved_model.SaveOptions(**options))


def dense_v1():
    x = v1.placeholder(tf.float32, [None, 4], "x")
    kernel = v1.get_variable("dense/kernel", initializer=KERNEL, use_resource=False)
    bias = v1.get_variable("dense/bias", initializer=BIAS, trainable=False, use_resource=True)
    return x, tf.add(x @ kernel, bias, "y")


def save_tf1(folder, tag_sets=(["serve"],), as_text=False):
    builder = v1.saved_model.Builder(str(folder))
    with tf.Graph().as_default(), v1.Session() as session:
        x, y = dense_v1()
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder.add_meta_graph_and_variables(session, tag_sets[0], {"serving_default": signature})
        for tags in tag_sets[1:]:
            builder.add_meta_graph(tags, {"_".join(tags): signature})
    builder.save(as_text)


def save_checkpoint(prefix, build=dense_v1, **saver_options):
    """Writes a .meta file with its checkpoint, and returns the variables' values by node."""
    prefix.parent.mkdir(exist_ok=True)
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        var_list = build()
        session.run(v1.global_variables_initializer())
        v1.train.Saver(var_list if isinstance(var_list, dict) else None, **saver_options).save(
            session, str(prefix)
        )
        return session.run({variable.op.name: variable for variable in v1.global_variables()})


def frozen():
    with tf.Graph().as_default() as graph:
        tf.matmul(v1.placeholder(tf.float32, [None, 4], "x"), tf.constant(KERNEL, name="kernel"), name="y")
    return graph.as_graph_def()


def assert_dense(graph):
    assert set(graph.variables) == {"dense/kernel", "dense/bias"}
    np.testing.assert_array_equal(graph.variables["dense/kernel"], KERNEL, strict=True)
    np.testing.assert_array_equal(graph.variables["dense/bias"], BIAS, strict=True)


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def snappy(block):
    return bytes(cramjam.snappy.compress_raw(block)) + b"\1"


def rewrite_table(path, edit=lambda entries: None, pack=lambda block: block + b"\0"):
    """Writes a table again with one block for each entry. `pack` adds a block's compression byte."""
    with path.open("rb") as file:
        entries = dict(table.items(file))
    edit(entries)
    output = bytearray()

    def add_block(items):
        block = b"".join(b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in items)
        packed, offset = pack(block + b"\0\0\0\0\1\0\0\0"), len(output)
        output.extend(packed + table.checksum([packed]).to_bytes(4, "little"))
        return varint(offset) + varint(len(packed) - 1)

    index = [(key, add_block([(key, value)])) for key, value in sorted(entries.items())]
    handles = add_block([]) + add_block(index)
    path.write_bytes(output + handles.ljust(40, b"\0") + path.read_bytes()[-8:])
