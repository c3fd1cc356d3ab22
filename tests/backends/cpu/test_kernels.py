"""The generated kernels against XLA's own ops, at each vector width. LLVM splits too wide a vector."""

import concurrent.futures
import ctypes
import functools
import mmap
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import check_jaxpr, jaxpr_as_fun

from oracle import assert_same, bfloat16, floats
from tf2xla_py import jaxprs
from tf2xla_py.backends import hoist
from tf2xla_py.backends.cpu import chains, kernels, packing, reductions, views
from tf2xla_py.backends.cpu.codegen import call, chain, machine, parts, rowwise, threads, tiling
from tf2xla_py.jaxprs import numpy_code

pytestmark = pytest.mark.skipif(not call.is_available(), reason="no kernels for this machine")
REPEATS = int(os.environ.get("KERNEL_CASES", 6))


@pytest.fixture(autouse=True)
def however_small(monkeypatch):
    monkeypatch.setattr(kernels, "MIN_TERMS", dict.fromkeys(kernels.MIN_TERMS, 0))
    monkeypatch.setattr(reductions, "MIN_SIZE", 0)
    monkeypatch.setattr(call, "_LARGE", 0)
    monkeypatch.setattr(tiling, "_LARGE", 0)
    monkeypatch.setattr(views, "_MIN_SIZE", 0)


@pytest.fixture(params=["NEON", "AVX2", "AVX512"])
def random(request, monkeypatch):
    """Sets the width, and gives it cases of its own."""
    monkeypatch.setattr(machine, "registers", lambda: getattr(machine, request.param))
    return np.random.default_rng(list(request.node.name.encode()))


def convolution(x, w, strides=None, padding="SAME", groups=1, layout=None, **dilations):
    space = "DHW"[5 - x.ndim :]
    numbers = layout or (f"N{space}C", f"{space}IO", f"N{space}C")
    options = {"dimension_numbers": numbers, "feature_group_count": groups, **dilations}
    return lax.conv_general_dilated(x, w, strides or (1,) * len(space), padding, **options)


def generated(function, *args):
    closed = kernels.generate(jaxprs.inline_calls(jax.make_jaxpr(function)(*args)))
    check_jaxpr(closed.jaxpr)
    return closed


def names(closed):
    return [eqn.primitive.name for eqn in closed.jaxpr.eqns]


def kernels_of(closed):
    return [eqn.params["kernel"] for eqn in closed.jaxpr.eqns if eqn.primitive is call.kernel_p]


def run(closed, *args):
    return list(map(np.asarray, jax.jit(jaxpr_as_fun(closed))(*args)))


def with_gradients(function):
    def all_three(x, w, dy):
        y, pull_back = jax.vjp(function, x, w)
        return [y, *pull_back(dy)]

    return all_three


def whole_numbers(random, shape, dtype=np.float32):
    """Their sums are exact in any order."""
    return random.integers(-3, 4, shape).astype(dtype)


def check(function, *args, then=lambda closed: closed):
    closed = then(generated(function, *args))
    with jax.enable_x64(True):  # In float32, some of XLA's convolutions read past a cropped input.
        wide = jax.jit(function)(*(x.astype(float) if x.dtype == np.float32 else x for x in args))
        expected = [np.asarray(y).astype(x.dtype) for y, x in zip(jax.tree.leaves(wide), closed.out_avals)]
    for results in run(closed, *args), run_between_guards(closed, args):
        for actual, wanted in zip(results, expected, strict=True):
            assert_same(actual, wanted, exact=True)
    return closed


def check_with_gradients(function, random, *shapes, dtype=np.float32):
    x, w = (whole_numbers(random, shape, dtype) for shape in shapes)
    dy = whole_numbers(random, jax.eval_shape(function, x, w).shape, dtype)
    return check(with_gradients(function), x, w, dy, then=views.read_in_place)


def guarded(array, at_end):
    """A copy that starts or ends right beside a page whose touch ends the process."""
    page, size = mmap.PAGESIZE, -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for guard in memory[:page], memory[-page:]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(page), 0) == 0
    copy = (
        memory[page + (size - array.nbytes) * at_end :][: array.nbytes].view(array.dtype).reshape(array.shape)
    )
    copy[...] = array
    return copy


def task_scratch(at_end):
    return guarded(np.full(sum(parts.Scratch()), 255, np.uint8), at_end)


def linked(call):
    return np.array([code.address() for code in call.code()])


def call_between_guards(kernel, operands, at_end):
    plan, tile = kernel.plan(), kernel.tile
    for words in plan[threads.HEADER :].reshape(plan[1], -1):  # A task's arrays fit in its scratch memory.
        part = parts.LAYOUT.unflatten(words)
        rows, size = part.row_cut.size, tile.vector.itemsize
        assert rows <= parts.MAX_ROWS and (tile.window or rows * part.column_cut.size * size <= parts.SUMS)
        assert part.block_taps <= parts.MAX_TAPS and part.block_taps * (rows + parts.MARGIN) <= parts.TABLE
        assert (
            part.block_taps * part.block_run * tile.width * size <= parts.FILTER
            or part.copy_from == part.columns
        )
        assert max(part.block_run, part.column_cut.size) * size <= parts.BLANK
    result = np.full(kernel.shape, 12345, operands[0].dtype)
    arrays = [guarded(x, at_end) for x in (plan, result, *operands)]
    code = linked(kernel)
    job = np.array([x.ctypes.data for x in (code, *arrays)])
    own = task_scratch(at_end)
    for index in range(plan[0]):
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(int(code[0]))(job.ctypes.data, index, own.ctypes.data)
    return arrays[1]


def call_chain_between_guards(fused, operands, at_end):
    """Each task finds NaN in its scratch memory."""
    plan, code, band = fused.plan(), linked(fused), machine.submit(chain.run_band()).address()
    result = np.full(fused.stages[-1].kernel.shape, 12345, operands[0].dtype)
    scratch = guarded(np.empty(plan[threads.HEADER + 1], np.uint8), at_end)
    arrays = [guarded(x, at_end) for x in (plan, result, *operands)]
    job = np.array([x.ctypes.data for x in (code, *arrays)])
    own, task = task_scratch(at_end), ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(band)
    for index in range(plan[0]):
        scratch.fill(255)
        task(job.ctypes.data, index, own.ctypes.data, scratch.ctypes.data)
    return arrays[1]


def call_rowwise_between_guards(kernel, operands, at_end):
    plan, result = kernel.plan(), np.full(kernel.shape, 12345, operands[0].dtype)
    arrays = [guarded(x, at_end) for x in (plan, result, *operands)]
    job = np.array([0, *(x.ctypes.data for x in arrays)])
    for index in range(plan[0]):
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2)(int(linked(kernel)[0]))(job.ctypes.data, index)
    return arrays[1]


CALLERS = {
    call.kernel_p: call_between_guards,
    chain.chain_p: call_chain_between_guards,
    rowwise.rowwise_p: call_rowwise_between_guards,
}


def run_between_guards(closed, args):
    values = dict(zip([*closed.jaxpr.constvars, *closed.jaxpr.invars], [*closed.consts, *args]))
    for eqn in closed.jaxpr.eqns:
        if caller := CALLERS.get(eqn.primitive):
            operands = [np.asarray(values[x]) for x in eqn.invars]
            results = [caller(*eqn.params.values(), operands, at_end) for at_end in (False, True)]
            np.testing.assert_array_equal(*results)
        else:
            step = jaxprs.assemble(values, [eqn], eqn.outvars)
            results = (hoist.evaluate if numpy_code.can_evaluate(step) else jaxprs.call)(step, values)
        values.update(zip(eqn.outvars, results))
    return [values[x] for x in closed.jaxpr.outvars]


def test_a_guard_page_cannot_be_read(tmp_path):
    array = guarded(np.ones(3, np.float32), at_end=True)
    with open(tmp_path / "file", "wb", buffering=0) as file, pytest.raises(OSError, match="Bad address"):
        file.write((ctypes.c_char * 1).from_address(array.ctypes.data + array.nbytes))


def random_geometry(random):
    rank = random.integers(1, 4)

    def draw(low, high, count=rank):
        return tuple(random.integers(low, high + 1, count).tolist())

    dense, depthwise, grouped = (
        (1, *draw(1, 70, 2)),
        (*draw(2, 70, 1), 1, 1),
        (*draw(2, 4, 2), *draw(1, 20, 1)),
    )
    groups, inputs, outputs = [dense, dense, depthwise, grouped][random.integers(4)]
    x = (*draw(1, 3, 1), *draw(1, [300, 24, 9][rank - 1]), groups * inputs)
    geometry = {
        "strides": draw(1, 3),
        "padding": list(zip(draw(-1, 4), draw(1, 4))),
        "lhs_dilation": draw(1, random.choice([1, 3])),
        "rhs_dilation": draw(1, 2),
    }
    return (
        functools.partial(convolution, groups=groups, **geometry),
        x,
        (*draw(1, 4), inputs, groups * outputs),
    )


def test_random_convolutions_and_their_gradients(random):
    for _ in range(REPEATS):
        function, x, w = random_geometry(random)
        check_with_gradients(function, random, x, w)


def test_infinities_and_nan_reach_only_the_outputs_that_read_them(random):
    for _ in range(REPEATS // 2):
        function, x, w = random_geometry(random)
        x, w, wild = whole_numbers(random, x), whole_numbers(random, w), np.zeros(x, np.float32)
        wild.flat[random.integers(x.size, size=3)] = np.inf, -np.inf, np.nan
        with jax.enable_x64(True):  # XLA itself may spread them across groups.
            is_reached = np.asarray(function((wild != 0).astype(float), np.ones(w.shape))) > 0
            expected = np.asarray(function(x.astype(float), w.astype(float)))
        (y,) = run(generated(function, x, w), x + wild, w)
        assert not np.isfinite(y[is_reached]).any() and (y == expected)[~is_reached].all()


SHAPES = {
    "many taps": ((1, 20, 21, 5), (13, 12, 5, 9), {"rhs_dilation": (1, 2)}),
    "many taps, depthwise": ((1, 15, 15, 4), (13, 13, 1, 4), {"groups": 4, "strides": (2, 1)}),
    "deep": ((1, 4, 5, 1100), (2, 1, 1100, 40), {}),
    "wide, depthwise": ((1, 3, 2, 2100), (2, 2, 1, 2100), {"groups": 2100}),
    "long sum": ((3, 50, 51, 3), (3, 3, 3, 8), {}),
    "long sum, depthwise": ((1, 60, 61, 8), (3, 3, 1, 8), {"groups": 8}),
    "few outputs": ((2, 9, 8, 37), (3, 2, 37, 3), {"rhs_dilation": (2, 1)}),
    "eight outputs": ((1, 6, 50, 8), (3, 13, 8, 8), {}),
    "few outputs, deep groups": ((1, 5, 1200), (2, 600, 4), {"groups": 2}),
    "margins": ((2, 9, 30, 3), (7, 7, 3, 16), {"strides": (2, 2)}),
    "multiplier": ((2, 9, 8, 3), (3, 2, 1, 6), {"groups": 3, "rhs_dilation": (2, 1)}),
    "1-D as 2-D": ((2, 40, 1, 8), (7, 1, 8, 11), {"strides": (4, 1)}),
    "channels first": ((2, 6, 9, 8), (4, 3, 3, 3), {"groups": 2, "layout": ("NCHW", "OIHW", "NCHW")}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_that_chance_seldom_gives(shape):
    x, w, geometry = SHAPES[shape]
    closed = check_with_gradients(functools.partial(convolution, **geometry), np.random.default_rng(0), x, w)
    assert names(closed).count("cpu_kernel") == 3


@pytest.mark.parametrize(("x", "w"), [((0, 5, 3), (2, 3, 4)), ((2, 5, 3), (2, 3, 0)), ((2, 1, 3), (2, 3, 4))])
def test_empty_arrays_are_left_to_xla(x, w):
    closed = check(functools.partial(convolution, padding="VALID"), floats(*x), floats(*w))
    assert "cpu_kernel" not in names(closed)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, bfloat16, np.int32, np.complex64])
@pytest.mark.parametrize("groups", [1, 6])
def test_other_types(dtype, groups):
    x, w = (whole_numbers(np.random.default_rng(0), x, dtype) for x in [(2, 9, 6), (3, 6 // groups, 6)])
    with jax.enable_x64(True):
        closed = check(functools.partial(convolution, groups=groups), x, w)
    assert ("cpu_kernel" in names(closed)) == jnp.issubdtype(dtype, jnp.floating)


def test_random_matmuls_and_their_gradients(random):
    equations = ["ab,bc->ac", "ba,cb->ac", "abc,cde->abde", "aecd,abcd->acbe", "abcde,cbadf->abcef"]
    for equation in random.permutation(equations * REPEATS)[:REPEATS]:
        most = 150 if len(equation) < 10 else 9
        sizes = dict(zip("abcdef", random.integers(1, most, 6).tolist()))
        shapes = [[sizes[axis] for axis in term] for term in equation.split("->")[0].split(",")]
        check_with_gradients(functools.partial(jnp.einsum, str(equation)), random, *shapes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("x", "w", "strides"), [((2, 5, 6, 37), (3, 2, 37, 70), (2, 1)), ((1, 3, 150), (1, 150, 600), None)]
)
def test_an_input_gradient_reads_the_filter_as_it_lies(x, w, strides, dtype, random):
    with jax.enable_x64(dtype == np.float64):
        closed = check_with_gradients(
            functools.partial(convolution, strides=strides), random, x, w, dtype=dtype
        )
    calls = [eqn for eqn in closed.jaxpr.eqns if eqn.primitive is call.kernel_p]
    assert [eqn.invars[1] for eqn in calls if eqn.params["kernel"].view.axes] == closed.jaxpr.invars[1:2]


def test_weights_that_are_moved_about_at_random(random):
    viewed = 0
    for _ in range(5 * REPEATS):
        shape, order = random.permutation([3, 4, 20]).tolist(), random.permutation(3).tolist()
        reversed_axes = np.flatnonzero(random.random(3) < 0.2).tolist()
        rows = random.choice([shape[order[0]], 240 // shape[order[2]], 6, 10])

        def product(x, w, order=order, reversed_axes=reversed_axes):
            return x @ lax.rev(w, reversed_axes).transpose(order).reshape(x.shape[1], -1)

        x, w = whole_numbers(random, (5, rows)), whole_numbers(random, shape)
        viewed += bool(kernels_of(check(product, x, w, then=views.read_in_place))[0].view.axes)
    assert 0 < viewed < 5 * REPEATS


def test_packed_weights(random):
    x, w = whole_numbers(random, (2, 7, 6, 10)), whole_numbers(random, (3, 2, 5, 2 * 137))
    function = functools.partial(convolution, w=w, groups=2)
    closed = packing.pack_weights(generated(function, x), hoist.Weights({}))
    assert closed.jaxpr.eqns[-1].invars[1].aval.ndim == 5
    assert_same(run_between_guards(closed, [x])[0], function(x), exact=True)


@pytest.mark.parametrize("corner", [1, np.inf, np.nan])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_padding_is_skipped_only_if_all_weights_are_finite(corner, dtype, random, monkeypatch):
    def network(x):
        return convolution(convolution(x, first) + bias, second)

    def specialize(closed):
        return chains.fuse_layers(packing.pack_weights(closed, hoist.Weights({})))

    shapes = (2, 9, 20, 33), (5, 3, 33, 40), 40, (3, 1, 40, 24)
    x, first, bias, second = (whole_numbers(random, shape, dtype) for shape in shapes)
    second[0, 0, 0, 0] = corner
    for spill in 0, 10**9:
        monkeypatch.setattr(chains, "_spills", lambda _, spill=spill: spill)
        monkeypatch.setattr(chains, "_SPILL", spill)
        with jax.enable_x64(True):
            closed = specialize(generated(network, x))
            results = run(closed, x)[0], run_between_guards(closed, [x])[0]
            for y in results:
                assert_same(y, network(x), exact=True)
        assert np.isnan(y[:, 0, :, 0]).all() == (corner != 1)
        assert ("cpu_chain" in names(closed)) == bool(spill)
        assert all(kernel.skips_padding for kernel in kernels_of(closed))


def test_small_weights_share_one_argument():
    random = np.random.default_rng(0)
    layers = [(whole_numbers(random, (3, n, n + 9)), whole_numbers(random, n + 9)) for n in range(5, 50, 9)]

    def network(x):
        return functools.reduce(
            lambda x, layer: lax.clamp(-3.0, convolution(x, layer[0]) + layer[1], 3.0), layers, x
        )

    x = whole_numbers(random, (2, 11, 5))
    closed = packing.pack_weights(generated(network, x), hoist.Weights({}))
    assert len({var for eqn in closed.jaxpr.eqns[-5:] for var in eqn.invars[1:]}) == 1
    assert_same(run(closed, x)[0], network(x), exact=True)


def test_a_shared_argument_comes_after_the_broadcasts_that_its_weights_read():
    random = np.random.default_rng(0)
    filters = [whole_numbers(random, (80, 80)) for _ in range(8)]

    def network(x):
        for w in filters:
            x = lax.clamp(-3.0, x @ lax.max(w, lax.full(w.shape, -2.0)), 3.0)
        return x

    x = whole_numbers(random, (5, 80))
    closed = packing.pack_weights(generated(network, x), hoist.Weights({}))
    check_jaxpr(closed.jaxpr)
    assert len({eqn.invars[1] for eqn in closed.jaxpr.eqns if eqn.primitive is call.kernel_p}) == 1
    assert_same(run(closed, x)[0], network(x), exact=True)


POOLS = [(-np.inf, lax.max), (0.0, lax.add), (-2.0, lambda a, b: lax.select((a < b) | (a != a), b, a))]


@pytest.mark.parametrize(("start", "combine"), POOLS)
def test_pooling(start, combine, random):
    def pool(x):
        padding = [(0, 0), (1, 2), (0, 1), (0, 0)]
        return lax.reduce_window(x, start, combine, (1, 3, 2, 1), (1, 2, 1, 1), padding, None, (1, 1, 2, 1))

    x = whole_numbers(random, (2, 7, 6, random.integers(4, 70)))
    x.flat[::17] = np.nan
    assert names(check(pool, x)) == ["cpu_kernel"]


@pytest.mark.parametrize(("start", "combine"), POOLS)
@pytest.mark.parametrize("sides", [(1, 2, 0), (0, 0, 1), (-1, 1, 0)])
def test_pooling_takes_the_pad_before_it(start, combine, sides):
    def pool(x):
        x = lax.pad(x, 1.0, [(0, 0, 0), (3, 1, 0), sides, (0, 0, 0)])
        return lax.reduce_window(x, start, combine, (1, 3, 3, 1), (1, 2, 2, 1), "VALID")

    x = whole_numbers(np.random.default_rng(0), (2, 9, 14, 21))
    x.flat[::17] = np.nan
    assert ("pad" not in names(check(pool, x))) == (sides == (1, 2, 0))


def test_windows_that_slide_along_a_line(random):
    for _ in range(REPEATS):
        taps, channels, width = (int(random.integers(*span)) for span in [(3, 8), (2, 120), (12, 40)])
        strides, padding = random.integers(1, 3, 2).tolist(), random.integers(-1, 4, (2, 2)).tolist()
        layer = functools.partial(convolution, strides=strides, padding=padding, groups=channels)
        closed = check_with_gradients(layer, random, (2, 9, width, channels), (2, taps, 1, channels))
        assert kernels_of(closed)[0].tile.window == (taps, strides[1])


def test_the_last_panel_has_a_narrower_tile(random):
    x, w = (
        whole_numbers(random, (48, 30)),
        whole_numbers(random, (30, machine.registers().size // 4 * 13 - 1)),
    )
    assert kernels_of(check(jnp.dot, x, w))[0].tile.last


def test_an_image_of_few_channels_is_scaled_by_a_kernel():
    random = np.random.default_rng(0)
    x, mean, w = (whole_numbers(random, shape) for shape in [(2, 99, 120, 3), 3, (3, 3, 3, 4)])
    closed = check(lambda x, mean, w: convolution((x - mean) / 4, w), x, mean, w)
    assert [kernel.columns for kernel in kernels_of(closed)] == [360, 4] and "div" not in names(closed)


FUSED = {
    "relu": lambda y, x, b: lax.max(y + b, 0.0),
    "relu6": lambda y, x, b: lax.clamp(0.0, (y - b) * b, 6.0),
    "leaky relu": lambda y, x, b: lax.select(y > 0, y, y * b[0]),
    "residual": lambda y, x, b: lax.max(x + (y + b), 0.0),
    "hard swish": lambda y, x, b: y * lax.clamp(0.0, y + 3, 6.0) * 0.25,
    "reshaped": lambda y, x, b: y.reshape(-1, 21) + b,
    "fewer columns": lambda y, x, b: y.reshape(-1, 7) + b[:7],
    "two kernels": lambda y, x, b: y.reshape(-1, 21) + (x @ jnp.diag(b)).reshape(-1, 21),
}
NOT_FUSED = {
    "by row": lambda y, x, b: y + b[:, None],
    "by image": lambda y, x, b: y + x[:, :1],
    "read twice": lambda y, x, b: (y, y + b),
    "read by a sum": lambda y, x, b: y + y.sum(),
    "transposed": lambda y, x, b: lax.reshape(y, y.shape, (0, 2, 1)) + b,
    "other columns": lambda y, x, b: y.reshape(-1, 9) + b[:9],
}


@pytest.mark.parametrize("name", [*FUSED, *NOT_FUSED])
def test_epilogues(name):
    random = np.random.default_rng(0)
    x, w, b = (whole_numbers(random, shape) for shape in [(2, 21, 21), (3, 21, 21), 21])
    x[1, 5, 5] = np.nan
    closed = check(lambda x, w, b: (FUSED | NOT_FUSED)[name](convolution(x, w), x, b), x, w, b)
    assert (names(closed)[-1] == "cpu_kernel") == (name in FUSED)


def test_what_lies_between_two_kernels_is_one_too():
    def block(x, w, b):
        y = jnp.concatenate([x, convolution(x, w[:, :21])], 2)
        return y, convolution(lax.max((y - b) * y, 0.0), w)

    random = np.random.default_rng(0)
    closed = check(block, *(whole_numbers(random, shape) for shape in [(2, 9, 21), (3, 26, 5), 26]))
    assert names(closed).count("cpu_kernel") == 3 and "max" not in names(closed)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_concatenation(axis, random):
    def block(a, b, c, shift):
        first = jnp.concatenate([a, b], axis)
        return lax.max(first - shift[0], 0.0), jnp.concatenate([c, first, a], axis) * shift[:1]

    shapes = np.tile([3, 5, 17], (3, 1))
    shapes[:, axis] += random.integers(60, size=3)
    closed = check(block, *(whole_numbers(random, shape) for shape in shapes), whole_numbers(random, 2))
    assert [kernel.arity for kernel in kernels_of(closed)] == [2, 4]


def test_a_concatenation_takes_a_batch_norm_and_a_residual(random):
    a, b, mean, other = (whole_numbers(random, x) for x in [(9, 17), (9, 70), 87, (9, 87)])
    closed = check(lambda a, b, m, y: (jnp.concatenate([a, b, a], 1) - m[0]) * y[0, 0], a, b, mean, other)
    assert names(closed)[-1] == "cpu_kernel"
    closed = check(lambda a, b, m, y: (jnp.concatenate([a, b], 1) - m) * y, a, b, mean, other)
    assert names(closed)[-1] == "cpu_kernel"


@pytest.mark.parametrize("bound", [0.0, -0.0, 2.0, -2.0, np.nan])
@pytest.mark.parametrize("function", [lax.max, lax.min])
def test_a_fused_bound_passes_nan_on(function, bound):
    x = np.float32([[np.nan], [np.inf], [-np.inf], [0], [-1], [1], [3], [-3]])
    x = np.concatenate([x, np.zeros_like(x)], 1)
    for ends in lambda y: (y, bound), lambda y: (bound, y):
        closed = check(lambda x, w, ends=ends: function(*ends(x @ w)), x, np.ones((2, 1), np.float32))
        assert names(closed)[-1] == "cpu_kernel"


def broadcast_shape(random, shape):
    return tuple(np.where(random.random(len(shape)) < 0.5, shape, 1).tolist())


TERMS = [
    lambda y, a, b: y,
    lambda y, a, b: lax.square(y - a),
    lambda y, a, b: jnp.where((y > a) & (b < 2), y * b, 1),
    lambda y, a, b: lax.select(a.sum() > b.max(), y, jnp.zeros_like(y)) / 4 - b,
    lambda y, a, b: jnp.broadcast_to(a, y.shape) * (y + b) + jnp.floor(y / 2),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_sums(random, dtype):
    fused = 0
    for _ in range(3 * REPEATS):
        shape = (*random.choice([1, 2, 9, 40], random.integers(1, 4)).tolist(), int(random.integers(8, 50)))
        start, stop = sorted(random.choice(len(shape) + 1, 2, replace=False).tolist())
        x, w = whole_numbers(random, (*shape[:-1], 2), dtype), whole_numbers(random, (2, shape[-1]), dtype)
        a, b = (whole_numbers(random, broadcast_shape(random, shape), dtype) for _ in "ab")
        x.flat[random.integers(x.size)] = random.choice([0, np.nan])

        def total(x, w, a, b, term=TERMS[random.integers(len(TERMS))], axes=range(start, stop)):  # noqa: B008
            return (y := x @ w), term(y, a, b).sum(tuple(axes))

        with jax.enable_x64(dtype == np.float64):
            fused += "cpu_rowwise" in names(check(total, x, w, a, b))
    assert fused > REPEATS


def results_of(closed):
    return [x.params["kernel"].result for x in closed.jaxpr.eqns if x.primitive is rowwise.rowwise_p]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_rows_less_their_maxima(random, dtype):
    def shifted(x, w, scale, last):
        y = x @ w
        return ((y - y.max(-1, keepdims=True)) * scale - y.sum(-1, keepdims=True)) @ last

    for _ in range(REPEATS):
        *rows, columns = *random.integers(2, 30, random.integers(1, 4)).tolist(), int(random.integers(16, 99))
        shapes = (*rows, 2), (2, columns), columns, (columns, 3)
        x, *weights = (whole_numbers(random, shape, dtype) for shape in shapes)
        x.flat[random.integers(x.size)] = random.choice([0, np.nan, np.inf])
        with jax.enable_x64(dtype == np.float64):
            found = results_of(check(shifted, x, *weights))
        assert found == [rowwise.Result.ROW_MAXIMA, rowwise.Result.ROW_SUMS, rowwise.Result.ELEMENTS]


def test_a_maximum_equals_one_of_its_operands():
    def hits(x, w):
        y = lax.tanh(lax.rev(x @ w, [0])) * 3
        return y == y.max(1, keepdims=True)

    x, w = floats(500, 4) / 3, floats(4, 32, seed=1) / 3
    closed = generated(hits, x, w)
    assert results_of(closed) == [rowwise.Result.ROW_MAXIMA] and run(closed, x, w)[0].any(1).all()


def test_a_softmax_is_four_kernels_and_keeps_its_masks_and_nans(random):
    def attention(x, mask, values):
        weights = lax.exp((y := x @ values.T + mask) - y.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True) @ values

    x, mask, values = (
        floats(37, 5) * 9,
        np.triu(np.full((37, 37), -np.inf, np.float32)),
        floats(37, 5, seed=1),
    )
    mask[5, 2], mask[9, 3] = np.nan, np.inf
    closed, wanted = generated(attention, x, mask, values), attention(jnp.asarray(x), mask, values)
    assert len(results_of(closed)) == 4 and np.isnan(wanted).any(1).nonzero()[0].tolist() == [0, 5, 9]
    for (y,) in run(closed, x, mask, values), run_between_guards(closed, [x, mask, values]):
        assert_same(y, wanted)


def test_a_variance_writes_out_nothing_and_keeps_its_precision():
    def variance(x):
        y = x @ np.eye(19, dtype=np.float32)
        return lax.square(y - y.sum(0, keepdims=True) / len(x)).sum(0) / len(x)

    x = floats(300_000, 19) + 100
    closed = generated(variance, x)
    assert [eqn.outvars[0].aval.size for eqn in closed.jaxpr.eqns].count(x.size) == 1
    np.testing.assert_allclose(run(closed, x)[0], x.var(0, dtype=float), 2e-6)


def test_a_sum_of_weights_is_left_to_be_computed_once():
    closed = generated(lambda x, w: x @ (w / lax.square(w).sum(0)), floats(9, 20), floats(20, 20))
    assert "cpu_rowwise" not in names(closed)


def random_layer(random, shape):
    """A function, and the arguments that it takes after `x`."""
    rank, channels = len(shape) - 2, shape[-1]
    window, strides, spread = (
        tuple(random.integers(1, n, rank).tolist()) for n in (4, 3, random.choice([2, 3]))
    )
    padding = [tuple(random.integers(-1, 4, 2).tolist()) for _ in range(rank)]
    groups, outputs = [(1, random.integers(4, 40)), (channels, channels), (2, 20)][
        random.integers(3 - channels % 2)
    ]
    if (kind := random.integers(5)) == 0:
        sides = [(0, 0), *[(size // 2, 0) for size in window], (0, 0)]
        return lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, *window, 1), (1, *strides, 1), sides), []
    if kind == 1:
        window, strides, spread, padding = (1,) * rank, None, None, "VALID"

    def layer(x, w):
        return convolution(x, w, strides, padding, groups, lhs_dilation=spread)

    w = whole_numbers(random, (*window, channels // groups, outputs))
    others = [
        whole_numbers(random, x) for x in (outputs, jax.eval_shape(layer, np.zeros(shape, "f"), w).shape)
    ]
    return lambda x, w, bias, residual: lax.clamp(-3.0, layer(x, w) + bias + residual, 3.0), [w, *others]


def random_concatenation(random, shape):
    axis = int(random.choice([-1, -1, random.integers(len(shape))]))
    sizes = random.integers(*((16, 40) if axis in (-1, len(shape) - 1) else (1, 5)), random.integers(1, 4))
    pieces = [whole_numbers(random, np.zeros(shape).take([0] * n, axis).shape) for n in sizes]
    return lambda x, *pieces: jnp.maximum(jnp.concatenate([*pieces, x], axis), -1), pieces


@pytest.mark.parametrize(("first_layer", "channels"), [(random_layer, 4), (random_concatenation, 16)])
def test_random_layers_in_bands(first_layer, channels, random, monkeypatch):
    def any_split(whole, most_slabs, _):
        slabs = random.choice([n for n in range(1, most_slabs + 1) if most_slabs % n == 0])
        return [whole._replace(slabs=int(slabs), bands=int(random.choice([1, 2, 3, 7, 50])))]

    monkeypatch.setattr(chains, "_spills", lambda _: True)
    monkeypatch.setattr(chains, "_splits", any_split)
    monkeypatch.setattr(chains, "_cost", lambda _: 0)
    found = []
    for _ in range(REPEATS):
        rank = random.integers(1, 4)
        shape = (
            random.choice([1, 2, 6]),
            *random.integers(8, [99, 24, 11][rank - 1], rank),
            channels + random.integers(16),
        )
        x, layers, weights = (y := whole_numbers(random, shape)), [], []
        while len(layers) < 4 and min(y.shape) > 0 and min(y.shape[1:]) > 3:
            layer, own = (random_layer if layers else first_layer)(random, y.shape)
            layers.append(layer), weights.append(own)
            y = jax.eval_shape(layer, y, *own)

        def network(x, *flat, layers=layers, tree=jax.tree.structure(weights)):  # noqa: B008
            return functools.reduce(
                lambda x, pair: pair[0](x, *pair[1]), zip(layers, tree.unflatten(flat)), x
            )

        closed = check(network, x, *jax.tree.leaves(weights), then=chains.fuse_layers)
        found += [eqn.params["chain"] for eqn in closed.jaxpr.eqns if eqn.primitive is chain.chain_p]
    assert max(len(x.stages) for x in found) > 2
    assert any(len(x.x_sizes) > 1 for x in found) == (first_layer is random_concatenation)


@pytest.mark.parametrize(("images", "size", "stages"), [(1, 8, []), (1, 112, [3]), (64, 16, [3])])
def test_layers_are_fused_if_their_results_would_leave_the_cache(images, size, stages, monkeypatch):
    def block(x, expand, depthwise, project):
        return convolution(convolution(convolution(x, expand), depthwise, groups=96), project) + x

    monkeypatch.setattr("tf2xla_py.cores.count", lambda: 2)
    shapes = (images, size, size, 16), (1, 1, 16, 96), (3, 3, 1, 96), (1, 1, 96, 16)
    closed = check(
        block, *(whole_numbers(np.random.default_rng(0), x) for x in shapes), then=chains.fuse_layers
    )
    assert [
        len(x.params["chain"].stages) for x in closed.jaxpr.eqns if x.primitive is chain.chain_p
    ] == stages


def test_an_epilogue_rounds_each_step():
    x, b, c = floats(50, 24), floats(24, seed=1), floats(24, seed=2)
    closed = generated(lambda x: x @ np.eye(24, dtype=np.float32) * b / 49 * b + c, x)
    assert names(closed)[-1] == "cpu_kernel"
    assert_same(run(closed, x)[0], x * b / np.float32(49) * b + c, exact=True)


@pytest.mark.parametrize("function", [lax.logistic, lax.tanh, lax.erf, lax.erfc, lax.exp, lax.expm1])
def test_fused_functions_are_accurate_everywhere(function):
    sizes = [*np.linspace(0, 10, 20_000), *np.linspace(10, 100, 2000), *np.logspace(-37, 38, 2000), np.inf]
    x = np.float32([*sizes, *np.negative(sizes), np.nan])
    closed = generated(lambda x: function(jnp.stack([x, jnp.zeros_like(x)], 1) @ np.ones((2, 1), x.dtype)), x)
    assert names(closed)[-1] == "cpu_kernel"
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            run(closed, x)[0][:, 0], np.float32(function(x.astype(float))), 4e-7, 2e-38
        )


@pytest.mark.parametrize("loop", ["scan", "while"])
def test_a_loops_weights_are_packed_before_it(loop):
    def function(x, w, steps):
        return lax.fori_loop(
            0, steps if loop == "while" else 3, lambda _, x: lax.clamp(-3.0, x @ w.T, 3.0), x
        )

    random = np.random.default_rng(0)
    args = whole_numbers(random, (5, 150)), whole_numbers(random, (150, 150)), 3
    closed = packing.pack_before_loops(generated(function, *args))
    check_jaxpr(closed.jaxpr)
    (body,) = (eqn.params.get("jaxpr") or eqn.params["body_jaxpr"] for eqn in closed.jaxpr.eqns[-1:])
    assert set(names(body)) - {"add"} == {"cpu_kernel"} and 5 in [x.ndim for x in body.in_avals]
    assert_same(run(closed, *args)[0], function(*args), exact=True)


def test_every_thread_flushes_denormals():
    x, w = np.full((4000, 256), 1e-39, np.float32), np.full((256, 256), 1e30, np.float32)
    assert not run(generated(jnp.dot, x, w), x, w)[0].any()


def test_many_threads_at_once(random):
    x, w = whole_numbers(random, (12, 1, 30, 30, 24)), whole_numbers(random, (3, 3, 24, 40))
    function = jax.jit(jaxpr_as_fun(generated(lambda x: [convolution(x, w), convolution(-x, w)], x[0])))
    expected = np.asarray(convolution(x[:, 0], w))

    def work(index):
        for _ in range(10):
            np.testing.assert_array_equal(
                np.concatenate(function(x[index])), [expected[index], -expected[index]]
            )

    with concurrent.futures.ThreadPoolExecutor(len(x)) as pool:
        list(pool.map(work, range(len(x))))
