"""The table from op names to kernels."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.registry.inputs import Mode, Parameter
from tf2xla_py.registry.schema import REQUIRED, Arg, Attr, Schema, tensorflow_schema

F = TypeVar("F", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """A function that translates an op. Its signature is read on first use, to keep imports quick."""

    op: str
    function: Callable[..., Any]
    dynamic: bool
    ignores: Sequence[str]
    limit: str
    read_only: bool = False

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)

    @functools.cached_property
    def takes_context(self) -> bool:
        return next(iter(self.signature.parameters), None) == "ctx"

    @functools.cached_property
    def inputs(self) -> list[Parameter]:
        positional = [p for p in self.signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        return [Parameter.parse(p.name, p.annotation) for p in positional[self.takes_context :]]

    @functools.cached_property
    def attrs(self) -> dict[str, inspect.Parameter]:
        return {name: p for name, p in self.signature.parameters.items() if p.kind == p.KEYWORD_ONLY}

    @functools.cached_property
    def takes_any_attr(self) -> bool:
        return any(p.kind == p.VAR_KEYWORD for p in self.signature.parameters.values())

    @functools.cached_property
    def takes_lists(self) -> bool:
        return any(parameter.is_list for parameter in self.inputs)

    @functools.cached_property
    def takes_values(self) -> bool:
        return any(parameter.mode is Mode.VALUE for parameter in self.inputs)

    @functools.cached_property
    def is_foldable(self) -> bool:
        """Whether the kernel is array arithmetic, which can also run in NumPy at compile time."""
        return bool(self.inputs) and not (self.takes_context or self.takes_values or self.dynamic)

    @functools.cached_property
    def is_custom(self) -> bool:
        return tensorflow_schema(self.op) is None

    @functools.cached_property
    def schema(self) -> Schema:
        return tensorflow_schema(self.op) or self._schema_from_signature()

    def _schema_from_signature(self) -> Schema:
        inputs = [Arg(p.name, count_attr="N" if p.is_list else None, is_list=p.is_list) for p in self.inputs]
        attrs = {
            name: Attr(name, "any", REQUIRED if p.default is p.empty else p.default)
            for name, p in self.attrs.items()
        }
        if any(arg.is_list for arg in inputs):
            attrs["N"] = Attr("N", "int")
        returns = self.signature.return_annotation
        count = len(typing.get_args(returns)) if typing.get_origin(returns) is tuple else returns is not None
        outputs = tuple(Arg(f"output_{i}") for i in range(count))
        return Schema(tuple(inputs), outputs, attrs, stateful=not count, is_open=self.takes_any_attr)


KERNELS: dict[str, Kernel] = {}
VARIANT_KERNELS: dict[str, Kernel] = {}
"""What runs in place of an array op's kernel when its inputs are lists or optionals."""


def register_op(
    *names: str,
    override: bool = False,
    dynamic: bool = False,
    ignores: Sequence[str] = (),
    limit: str = "",
    read_only: bool = False,
) -> Callable[[F], F]:
    """Makes the decorated function the kernel of the ops `names`, and returns it unchanged.

    The op's inputs are the positional parameters, and its attributes the keyword-only ones. A first
    parameter named `ctx` gets the translator's `Context`. An attribute that the kernel does not name must
    have its default value.

    Args:
        override: Replace an existing kernel.
        dynamic: The shape of the result depends on the `Static` inputs, and these are data, as in `Where`.
        ignores: Attributes that cannot change the result.
        limit: A sentence for the docs, on what the kernel does not do.
        read_only: TensorFlow calls the op stateful, but it changes nothing that another node could see.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise InvalidArgumentError('register_op takes op names, as in @register_op("Relu")')

    def register(function: F) -> F:
        for name in names:
            if name in KERNELS and not override:
                raise InvalidArgumentError(f"{name} has a kernel already; pass override=True to replace it")
        KERNELS.update({name: Kernel(name, function, dynamic, ignores, limit, read_only) for name in names})
        return function

    return register


def register_for_variants(op: str) -> Callable[[F], F]:
    """Gives an array op a second kernel, so that the first stays plain arithmetic, which folds."""

    def register(function: F) -> F:
        VARIANT_KERNELS[op] = Kernel(op, function, dynamic=False, ignores=(), limit="")
        return function

    return register


def supported_ops() -> list[str]:
    """The names of the ops that translate."""
    return sorted(KERNELS)


def schema_of(op: str) -> Schema | None:
    return KERNELS[op].schema if op in KERNELS else tensorflow_schema(op)
