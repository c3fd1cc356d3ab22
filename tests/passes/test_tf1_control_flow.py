import random

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import gen_control_flow_ops as flow

from oracle import compare, floats, graph, ints, raw, variable

x, y = floats(3), floats(3, seed=1)
yes, no = np.array(True), np.array(False)


def tf1(function, *inputs):
    return graph(function.__name__, function, *inputs).in_tf1()


def differentiated(function):
    """Makes TensorFlow's gradient, with its loops and stacks, part of the graph."""

    def with_gradient(*inputs):
        results = tf.nest.flatten(function(*inputs))
        sources = [x for x in inputs if x.dtype.is_floating]
        loss = tf.add_n([tf.reduce_sum(tf.sin(result)) for result in results])
        return results + tf.gradients(loss, sources, unconnected_gradients="zero")

    with_gradient.__name__ = f"{function.__name__}_gradient"
    return with_gradient


def cond(p, a, b):
    return tf.cond(p, lambda: (tf.tanh(a) * b, b), lambda: (a - 1, tf.ones(3)))


def loop(n, a, b):
    return tf.while_loop(lambda i, _: i < n, lambda i, c: (i + 1, tf.tanh(c * b)), (0, a))[1]


def shaped_by_constants(p, a):
    shape, axis = tf.constant([3, 1]), tf.constant(1)

    def body(i, c):
        return i + 1, tf.cond(p, lambda: tf.reduce_sum(tf.reshape(c, shape), axis) * 2, lambda: c)

    return tf.while_loop(lambda i, _: i < 2, body, (0, a))[1]


def far_merge(p, a, b):
    false, true = flow.switch(a, p)
    between = flow.merge([flow.switch(b, p)[0] * false, true + 1])[0]
    return flow.merge([tf.exp(true) * flow.switch(between, p)[1], false * between])


def merge_of_three(p, q, a):
    false, true = flow.switch(a, p)
    neither, only_q = flow.switch(false, q)
    return flow.merge([true + 1, neither * 2, only_q * 3])


def merge_that_may_be_dead(p, q, a, b):
    both = flow.switch(a, p)[1] + flow.switch(b, q)[1]
    either = flow.merge([both, flow.switch(a, p)[0]])[0]
    only_p = flow.switch(flow.switch(b, p)[1], q)[0]
    return flow.merge([either * 2, only_p])


def no_merge(p, a):
    return flow.switch(a, p)[1] * 2


def trigger(p, a):
    with tf.control_dependencies([tf.identity(flow.switch(a, p)[1])]):
        done = flow.control_trigger()
    with tf.control_dependencies([done]):
        return a + 1


def frame_without_a_cycle(a, b):
    return flow._exit(flow.enter(a, "once") * flow.enter(b, "once", is_constant=True))


def condition_shared_with_the_body(a):
    shared = []

    def condition(c):
        shared.append(tf.reduce_sum(c * c))
        return shared[0] < 100

    return tf.while_loop(condition, lambda c: [c * 2 + shared[0]], [a])


def updates_in_branches(p, mean, a):
    def train():
        with tf.control_dependencies([tf.raw_ops.AssignSub(ref=mean, value=0.1 * (mean - a))]):
            return a * 2

    return tf.cond(p, train, lambda: a - mean)


def updates_in_a_loop(n, total, a):
    def body(i):
        added = tf.cond(i > 0, lambda: tf.raw_ops.AssignAddVariableOp(resource=total, value=a), tf.no_op)
        with tf.control_dependencies([added]):
            return [i + 1]

    return tf.while_loop(lambda i: i < n, body, [0], parallel_iterations=1)


def reference_as_a_loop_variable(ref, a):
    def body(i, r):
        with tf.control_dependencies([tf.raw_ops.AssignAdd(ref=r, value=a)]):
            return i + 1, tf.raw_ops.RefIdentity(input=r)

    return tf.while_loop(lambda i, _: i < 3, body, (0, ref), parallel_iterations=1)


def reference_as_a_first_value(p, ref):
    doubled = tf.while_loop(lambda i, _: i < 3, lambda i, c: (i + 1, c * 2), (0, tf.identity(ref)))[1]
    return doubled, tf.cond(p, lambda: tf.identity(ref), lambda: ref + 1)


def reference_as_a_predicate(flag, a, b):
    def choose():
        return flow.merge([flow.switch(a, flag)[0], flow.switch(b, flag)[1]])[0]

    with tf.control_dependencies([before := choose()]):
        flipped = tf.raw_ops.Assign(ref=flag, value=False)
    with tf.control_dependencies([flipped]):
        return before, choose()


def asserts(a):
    def body(i):
        with tf.control_dependencies([tf.debugging.Assert(a[i] < 1, ["too large", a])]):
            return [i + 1]

    return tf.while_loop(lambda i: i < 3, body, [0])


def mapped(p, a):
    def scan(row):
        return tf.scan(lambda total, item: tf.cond(item > 0, lambda: total * item, lambda: total + item), row)

    return tf.cond(p, lambda: tf.map_fn(scan, a), lambda: -a)


def growing(a):
    def body(i, c):
        return i + 1, tf.concat([c, tf.boolean_mask(a, a > tf.cast(i - 2, tf.float32))], 0)

    return tf.while_loop(lambda i, _: i < 3, body, (0, a), (tf.TensorShape([]), tf.TensorShape([None])))


def random_program(seed):
    """Nested loops and conditionals, whose parts read whatever is in scope."""

    def program(p, q, n, a, b):
        rng = random.Random(seed)

        def block(values, preds, depth):
            for _ in range(rng.randint(1, 2)):
                values = values + step(values, preds, depth)
            return [values[-1], rng.choice(values)]

        def step(values, preds, depth):
            u, v = rng.choice(values[-2:]), rng.choice(values)
            kind = rng.choice(["cond", "loop", "cond", "op", "op"][-2 if depth == 3 else 0 : 3 + 2 * depth])
            if kind == "cond":
                pred = rng.choice([*preds, u[0] > v[1]])
                return tf.cond(pred, *[lambda: block(values, [*preds, pred], depth + 1)] * 2)
            if kind == "loop":
                end, also = rng.choice([0, 1, 2, 3]), rng.choice([n, 5])

                def body(i, *carried):
                    return [i + 1, *block([*values, *carried], [*preds, i > 0], depth + 1)]

                return tf.while_loop(lambda i, *_: (i < end) & (i < also), body, [0, u, v])[1:]
            return [rng.choice([tf.multiply, tf.subtract])(tf.sin(u), v)]

        return block([a, b], [p, q], 0)

    program.__name__ = f"random_{seed}"
    return program


def switch_n(i, a):
    """As a lowered Case is: an N-way switch for each input, in a loop."""

    def step(k, c):
        left, right = (raw("_SwitchN", value, i + k, num_outs=5) for value in (c, a))
        return k + 1, flow.merge([u * port - v for port, (u, v) in enumerate(zip(left, right))])[0]

    looped = tf.while_loop(lambda k, _: k < 2, step, (0, a))[1]
    return looped, flow.merge(raw("_SwitchN", a, i, num_outs=40)), raw("_SwitchN", a, i, num_outs=1)


CASES = [
    *[tf1(switch_n, ints(i), x) for i in (-1, 2, 39)],
    *[tf1(cond, p, x, y).with_gradient() for p in (yes, no)],
    *[tf1(differentiated(cond), p, x, y) for p in (yes, no)],
    *[tf1(loop, ints(n), x, y) for n in (0, 3)],
    tf1(loop, 3, x, y).with_gradient(),
    tf1(shaped_by_constants, yes, x).with_gradient(),
    *[tf1(far_merge, p, x, y) for p in (yes, no)],
    *[tf1(merge_of_three, p, q, x) for p, q in [(yes, no), (no, no), (no, yes)]],
    *[tf1(merge_that_may_be_dead, p, q, x, y) for p, q in [(yes, no), (yes, yes), (no, yes)]],
    tf1(no_merge, yes, x),
    tf1(no_merge, no, x).refused("branch that was not taken"),
    tf1(no_merge, False, x).refused("branch that was not taken"),
    tf1(no_merge, np.array([True]), x).refused("shape"),
    tf1(trigger, no, x),
    tf1(frame_without_a_cycle, x, y),
    tf1(condition_shared_with_the_body, x),
    *[tf1(updates_in_branches, p, variable(x, ref=True), y) for p in (yes, no)],
    tf1(updates_in_a_loop, ints(3), variable(x), y),
    tf1(reference_as_a_loop_variable, variable(x, ref=True), y),
    tf1(reference_as_a_first_value, yes, variable(x, ref=True)),
    tf1(reference_as_a_predicate, variable(yes, ref=True), x, y),
    tf1(asserts, np.zeros(3, np.float32)),
    tf1(asserts, np.array([0, 2, 0], np.float32)).refused("too large"),
    tf1(mapped, yes, floats(2, 3)),
    tf1(differentiated(mapped), yes, floats(2, 3)),
    tf1(growing, x).bounded(),
    *[tf1(random_program(seed), yes, no, ints(2), x, y).with_gradient() for seed in range(4)],
    *[tf1(differentiated(random_program(seed)), no, yes, ints(2), x, y) for seed in range(4, 10)],
]

test_against_tensorflow = compare(CASES)
