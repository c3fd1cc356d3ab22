"""From the flags that the commands share to a model and its feeds."""

import argparse
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from tf2xla_py import dtypes, formats
from tf2xla_py.api import Model
from tf2xla_py.cli import files, terminal
from tf2xla_py.errors import InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.graph import Tensor, TensorSpec
from tf2xla_py.passes.ends import cut
from tf2xla_py.passes.library import Library
from tf2xla_py.runtime.feeds import respell


class Request:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        names = [name for name, _ in [*args.input, *args.shape]]
        for name in names:
            require(names.count(name) == 1, f"Input {name!r} is given twice")
        scope = jax.export.SymbolicScope()
        self._given = {name: files.read_array(path) for name, path in args.input}
        self._given |= {name: _parse_shape(name, text, scope) for name, text in args.shape}
        with terminal.progress("reading the model"):
            self.graph = formats.read(args.model, args.tags, args.checkpoint)

    @functools.cached_property
    def ends(self) -> dict[str, Any]:
        return {"signature": self.args.signature, "inputs": self._inputs(), "outputs": self.args.output}

    @functools.cached_property
    def model(self) -> Model:
        args = self.args
        with terminal.progress("loading the weights"):
            return Model(self.graph, **self.ends, checks=args.checks, tune=args.tune, seed=args.seed)

    def _inputs(self) -> dict[str, Tensor] | None:
        """The tensors that the flags name, then those of the model's own inputs that are still needed."""
        graph, signature, outputs = self.graph, self.args.signature, self.args.output
        keys = {key for found in graph.signatures.values() for key in found.inputs}
        keys = keys or {name for name, node in graph.nodes.items() if node.op == "Placeholder"}
        if all(name in keys or name.removesuffix(":0") in keys for name in self._given):
            return None
        whole = cut(Library(graph), signature, None, outputs)
        own = dict(zip(whole.inputs, whole.main.params))
        named = {name: own.get(name) or Tensor.parse(name) for name in self._given}
        rest = {name: tensor for name, tensor in own.items() if tensor not in named.values()}
        main = cut(Library(graph), signature, named | rest, outputs).main
        used = {*main.results, *(tensor for node in main.nodes.values() for tensor in node.inputs)}
        return named | {name: tensor for name, tensor in rest.items() if tensor in used}

    def given(self, specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
        """An array for each --input, and a `ShapeDtypeStruct` for each --shape."""
        return {
            name: jax.ShapeDtypeStruct(x, _dtype(name, specs[name])) if isinstance(x, tuple) else x
            for name, x in respell(specs, self._given).items()
        }

    def shapes(self) -> dict[str, Any]:
        """An array or a shape for every input. A size that no flag or default gives is 1."""
        specs = self.model.inputs
        given = self.model.defaults | self.given(specs)
        return {name: given[name] if name in given else _assume(name, spec) for name, spec in specs.items()}

    def arrays(self) -> dict[str, np.ndarray]:
        """An array for every input: seeded random data, where no file gives one."""
        seed = self.args.seed or 0
        feeds = self.shapes()
        for index, (name, feed) in enumerate(feeds.items()):
            if isinstance(feed, jax.ShapeDtypeStruct):
                is_sized = all(isinstance(size, int) for size in feed.shape)
                require(is_sized, f"To run, input {name!r} needs sizes, not the symbols in {feed.shape}")
                feeds[name] = _random(np.random.default_rng([seed % 2**64, index]), feed.shape, feed.dtype)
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


def _dtype(name: str, spec: TensorSpec) -> np.dtype:
    if spec.dtype == dtypes.UNKNOWN:
        return np.dtype(np.float32)
    if not dtypes.is_numeric(spec.dtype):
        raise UnsupportedOpError(f"Input {name!r} is {spec}, but only numeric tensors can be fed")
    return spec.dtype


def _assume(name: str, spec: TensorSpec) -> jax.ShapeDtypeStruct:
    dtype = _dtype(name, spec)
    if spec.shape is None:
        raise InvalidArgumentError(f"Input {name!r} has no declared rank; give it a --shape or an --input")
    shape = [1 if size is None else size for size in spec.shape]
    if None in spec.shape:
        terminal.note(f"{name!r} is {spec}; taking --shape {name}={','.join(map(str, shape))}")
    return jax.ShapeDtypeStruct(shape, dtype)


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
