"""From the flags that the commands share to a model and its feeds."""

import argparse
import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from tf2xla_py import dtypes, formats
from tf2xla_py.api import Model
from tf2xla_py.cli import files, inputs, terminal
from tf2xla_py.cli.arrays import Rows
from tf2xla_py.cli.images import Images
from tf2xla_py.errors import DynamicShapeError, Error, InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.formats import saved_functions
from tf2xla_py.graph import GraphData, Tensor, TensorSpec
from tf2xla_py.passes.ends import choose_signature, cut
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.lookup import Lookup
from tf2xla_py.registry.schema import Shape
from tf2xla_py.runtime.feeds import respell

T = TypeVar("T")

STRING_FLAGS = "--text, --bytes or --lines"
_SAMPLE = b"hello world"


class Request:
    def __init__(self, args: argparse.Namespace, open_files: contextlib.ExitStack) -> None:
        self.args, self.files = args, open_files
        self.sampled: list[str] = []
        """The string inputs that got sample text."""
        strings: dict[str, list[bytes]] = {}
        for kind, name, argument in args.strings:
            strings.setdefault(name, []).extend(files.read_strings(kind, argument))
        values = inputs.read(args.input, open_files)
        names = [name for name, _ in [*values, *args.shape]]
        names += strings.keys() - dict(args.shape).keys()
        for name in names:
            require(names.count(name) == 1, f"Input {name!r} is given twice")
        scope = jax.export.SymbolicScope()
        self._given: dict[str, Any] = dict(values)
        self._given |= {name: _parse_shape(name, text, scope) for name, text in args.shape}
        for name, items in strings.items():
            self._given[name] = _batch(name, items, self._given[name]) if name in self._given else items
        with terminal.progress("reading the model"):
            with_shapes = getattr(args, "nodes", None) is not None
            self.whole = formats.read(args.model, args.tags, args.checkpoint, with_shapes)
        if inputs.UNNAMED in self._given:
            self._given[self._only_input()] = self._given.pop(inputs.UNNAMED)
        has_images = any(isinstance(value, Images) for _, value in values)
        require(
            has_images or not (args.resize or args.pixel_range), "--resize and --pixel-range are for images"
        )

    def _only_input(self) -> str:
        """The one that a value with no name is for."""
        ends = cut(Library(self.graph), self.args.signature, None, self.args.output)
        names = [
            x for x in ends.inputs if x not in (*ends.defaults, *ends.optional, *ends.unread, *self._given)
        ]
        require(
            len(names) == 1, f"Say which of the inputs {[*ends.inputs]} it is for, as in --input NAME=..."
        )
        return names[0]

    @functools.cached_property
    def graph(self) -> GraphData:
        """The saved function that the flags name, if any, is its signature."""
        args = self.args
        arguments = args.arguments and dict(args.arguments)
        return saved_functions.chosen(self.whole, args.signature, args.function, arguments, bool(args.output))

    @functools.cached_property
    def ends(self) -> dict[str, Any]:
        return {"signature": self.args.signature, "inputs": self._inputs(), "outputs": self.args.output}

    @functools.cached_property
    def model(self) -> Model:
        args = self.args
        with terminal.progress("loading the weights"):
            options = {name: getattr(args, name) for name in ("checks", "tune", "precision", "seed")}
            model = Model(self.graph, **self.ends, **options)
            with contextlib.suppress(Error):  # A default that cannot be computed gets random data too.
                return model.for_feeds(self._given)[0]
            return model

    def _inputs(self) -> dict[str, Tensor] | None:
        """The tensors that the flags name, then those of the model's own inputs that are still needed."""
        graph, signature, outputs = self.graph, self.args.signature, self.args.output
        keys = {key for found in graph.signatures.values() for key in found.inputs}
        keys = keys or {name for name, node in graph.nodes.items() if node.op == "Placeholder"}
        if all(name in keys or name.removesuffix(":0") in keys for name in self._given):
            return None
        whole = cut(Library(graph), signature, None, outputs)
        own = dict(zip(whole.inputs, whole.main.params))
        lookup = Lookup(Library(graph), choose_signature(graph, signature, needed=False))
        named = {name: own.get(name) or lookup.tensor(name) for name in self._given}
        rest = {name: tensor for name, tensor in own.items() if tensor not in named.values()}
        main = cut(Library(graph), signature, named | rest, outputs).main
        used = {*main.results, *(tensor for node in main.nodes.values() for tensor in node.inputs)}
        return named | {name: tensor for name, tensor in rest.items() if tensor in used}

    @property
    def names_inputs(self) -> bool:
        return bool(self._given)

    def given_shapes(self) -> dict[str, Shape]:
        """Those that --shape or an array gives, whether or not the model can run."""
        shapes = {name: getattr(value, "shape", value) for name, value in self._given.items()}
        sized = {name: shape for name, shape in shapes.items() if isinstance(shape, tuple)}
        return {name: tuple(n if isinstance(n, int) else None for n in x) for name, x in sized.items()}

    def is_given(self, name: str) -> bool:
        return name in respell(self.model.inputs, self._given, self.model.unread)

    @functools.cached_property
    def shapes(self) -> dict[str, Any]:
        """An array or a shape for each input that needs one. A size that no flag or default gives is 1."""
        return {name: x.whole() if isinstance(x, Rows) else x for name, x in self._unread.items()}

    @functools.cached_property
    def _unread(self) -> dict[str, Any]:
        """The same, with `Rows` for what is still in files."""
        model = self.model
        given = model.defaults | respell(model.inputs, self._given, model.unread)
        return {
            name: self._feed(name, spec, given.get(name))
            for name, spec in model.inputs.items()
            if name in given or name not in model.unread or dtypes.is_numeric(spec.dtype)
        }

    def _feed(self, name: str, spec: TensorSpec, given: Any) -> Any:
        """`given` is what --input reads, strings, a shape or None. For strings, a shape is not enough."""
        if isinstance(given, inputs.Json):
            return given.as_array(name, spec)
        if isinstance(given, Images):
            if spec.dtype != dtypes.STRING:
                return given.as_pixels(name, spec, self.args.resize, self.args.pixel_range)
            require(
                not (self.args.resize or self.args.pixel_range),
                f"Input {name!r} takes files as they are, not resized or scaled",
            )
            return given.as_strings(name, spec)
        if isinstance(given, list):
            is_text = spec.dtype in (dtypes.STRING, dtypes.UNKNOWN)
            require(is_text, f"Input {name!r} is {spec}, so it takes an --input, not strings")
            return _batch(name, given, (None,) if spec.shape is None else spec.shape)
        if not isinstance(given, tuple | None):
            return given
        dtype = _dtype(name, spec)
        shape = _assume(name, spec) if given is None else given
        if dtype != dtypes.STRING:
            return jax.ShapeDtypeStruct(shape, dtype)
        self.sampled.append(name)
        terminal.note(f"no {STRING_FLAGS} for {name!r}, so it gets {terminal.quoted(_SAMPLE)}")
        return np.full(_sized(name, shape), _SAMPLE, object)

    def on_shapes_or_data(self, function: Callable[[dict[str, Any]], T]) -> T:
        """Where data decides the sizes, the model has to run."""
        try:
            return function(self.shapes)
        except DynamicShapeError:
            return function(self.arrays)

    def regions(self) -> dict[int, Model]:
        """The one that --region names, or else all, by their numbers."""
        for name, feed in self.shapes.items():
            _sized(name, feed.shape)
        regions, wanted = dict(enumerate(self.on_shapes_or_data(self.model.regions))), self.args.region
        if wanted is None:
            return regions
        there = terminal.count(len(regions), "region")
        require(wanted in regions, f"There is no region {wanted}: this call has {there}, counted from 0")
        return {wanted: regions[wanted]}

    @functools.cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """An array for every input: seeded random data, where no file gives one."""
        return self._filled(self.shapes)

    @functools.cached_property
    def rows(self) -> dict[str, np.ndarray | Rows]:
        """The same, for a part at a time."""
        return self._filled(self._unread)

    def _filled(self, shapes: dict[str, Any]) -> dict[str, Any]:
        seed, feeds = self.args.seed or 0, dict(shapes)
        for index, (name, feed) in enumerate(feeds.items()):
            if isinstance(feed, jax.ShapeDtypeStruct):
                generator = np.random.default_rng([seed % 2**64, index])
                feeds[name] = _random(generator, _sized(name, feed.shape), feed.dtype)
                spec = TensorSpec.of(feed)
                terminal.note(f"no --input for {name!r}, so it gets random {spec} data (seed {seed})")
        return feeds


def _parse_shape(name: str, text: str, scope: jax.export.SymbolicScope) -> tuple[Any, ...]:
    try:
        shape = tuple(jax.export.symbolic_shape(text, scope=scope))
        if all(0 <= size < 2**31 for size in shape if isinstance(size, int)):
            return shape
    except (ValueError, TypeError, ArithmeticError, SyntaxError):
        pass
    raise InvalidArgumentError(f"The shape of {name!r} must be like 1,224,224,3 or b,224,224,3, got {text!r}")


def _sized(name: str, shape: tuple[Any, ...]) -> tuple[int, ...]:
    is_sized = all(isinstance(size, int) for size in shape)
    require(is_sized, f"Input {name!r} needs sizes here, not the symbols in {shape}")
    return shape


def _batch(name: str, strings: list[bytes], shape: tuple[Any, ...]) -> np.ndarray:
    """The first open size takes as many of the strings as there are, and the others are 1."""
    open_sizes = iter([-1])
    sizes = [size if isinstance(size, int) else next(open_sizes, 1) for size in shape]
    try:
        return np.array(strings, object).reshape(sizes)
    except ValueError:
        spec = TensorSpec(tuple(size if isinstance(size, int) else None for size in shape), dtypes.STRING)
        there = terminal.count(len(strings), "string")
        raise InvalidArgumentError(f"Input {name!r} is {spec}, which cannot hold {there}") from None


def _dtype(name: str, spec: TensorSpec) -> np.dtype:
    if spec.dtype == dtypes.UNKNOWN:
        return np.dtype(np.float32)
    if not dtypes.is_numeric(spec.dtype) and spec.dtype != dtypes.STRING:
        raise UnsupportedOpError(f"Input {name!r} is {spec}, but only numbers and strings can be fed")
    return spec.dtype


def _assume(name: str, spec: TensorSpec) -> tuple[int, ...]:
    if spec.shape is None:
        require(spec.dtype != dtypes.STRING, f"Input {name!r} needs strings: give it {STRING_FLAGS}")
        raise InvalidArgumentError(f"Input {name!r} has no declared rank; give it a --shape or an --input")
    shape = [1 if size is None else size for size in spec.shape]
    if None in spec.shape:
        terminal.note(f"{name!r} is {spec}; taking --shape {name}={','.join(map(str, shape))}")
    return tuple(shape)


def _random(generator: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Values that most models accept: as pixels, as indices and, if scalar, as a count or a training flag."""
    try:
        if dtypes.is_inexact(dtype):
            return generator.random(shape, np.float32).astype(dtype, copy=False)
        if not shape:
            return np.array(dtype.kind != "b", dtype)
        return generator.integers(256 if dtype == np.uint8 else 2, size=shape, dtype=np.uint8).astype(dtype)
    except ValueError as error:
        raise InvalidArgumentError(f"Cannot make data of shape {shape}: {error}") from None
