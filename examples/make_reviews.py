"""Trains a tiny classifier of text with TensorFlow, and saves it as examples/reviews."""

import contextlib
import itertools
import pathlib
import tempfile

import tensorflow as tf

GOOD, BAD = ["good", "great", "lovely", "fun"], ["bad", "awful", "dull", "slow"]
NOUNS = ["film", "plot", "cast"]
UNSEEN = ["superb", "dire"]
WORDS = ["[pad]", "[unknown]", "the", "was", "a", *NOUNS, *GOOD, *BAD, *UNSEEN]


class Reviews(tf.Module):
    def __init__(self, vocabulary: pathlib.Path) -> None:
        line, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
        file = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, line, tf.int64, number)
        self.ids = tf.lookup.StaticHashTable(file, default_value=1)
        self.embeddings = tf.Variable(tf.zeros([len(WORDS), 4]), name="embeddings")
        self.kernel = tf.Variable(tf.random.normal([4, 2], seed=0), name="kernel")

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def __call__(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        words = tf.compat.v1.strings.split(tf.strings.regex_replace(tf.strings.lower(text), r"\pP", ""))
        ids = tf.sparse.to_dense(self.ids.lookup(words))
        mask = tf.cast(ids > 0, tf.float32)[..., None]
        logits = tf.reduce_sum(tf.gather(self.embeddings, ids) * mask, 1) @ self.kernel
        return {"logits": logits, "label": tf.gather(["bad", "good"], tf.argmax(logits, 1))}


target = pathlib.Path(__file__).resolve().with_name("reviews")
# The path of the vocabulary ends up in the table's name, so it is kept short.
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    vocabulary = pathlib.Path("vocabulary.txt")
    vocabulary.write_text("".join(f"{word}\n" for word in WORDS))
    model = Reviews(vocabulary)
    cases = list(itertools.product(["The {1} was {0}.", "A {0} {1}!"], GOOD + BAD, NOUNS))
    texts, labels = [form.format(*words) for form, *words in cases], [int(x in GOOD) for _, x, _ in cases]
    for _ in range(100):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(texts)["logits"])
            )
        model.embeddings.assign_sub(tf.convert_to_tensor(tape.gradient(loss, model.embeddings)))
    tf.saved_model.save(model, target, model.__call__)
