"""The table from op names to kernels."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tf2xla_py.errors import InvalidArgumentError
from tf2xla_py.registry.inputs import STATIC_MODES, Mode, Parameter
from tf2xla_py.registry.schema import REQUIRED, Arg, Attr, Schema, tensorflow_schema

F = TypeVar("F", bound=Callable[..., Any])
SizedBy = Callable[[Mapping[str, Any]], Mapping[str, int]]


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """A function that translates an op. Its signature is read on first use, to keep imports quick."""

    op: str
    function: Callable[..., Any]
    dynamic: bool = False
    host: bool = False
    heavy: bool = False
    sized_by: SizedBy | None = None
    shape_only: bool = False
    read_only: bool = False
    ignores: Sequence[str] = ()
    limit: str = ""

    def __reduce__(self) -> tuple[Any, ...]:
        """Many of ours are closures, which pickle cannot name."""
        if BUILT_IN.get(self.op) is self:
            return _built_in, (self.op,)
        return Kernel, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def sizing_entries(self, attrs: Mapping[str, Any], count: int) -> list[int]:
        """For each of a node's inputs, a mask of the entries that decide the size of a result."""
        masks = self.sized_by({**self.schema.defaults, **attrs}) if self.sized_by else {}
        lists = sum(p.is_list for p in self.inputs)
        length = lists and (count - len(self.inputs)) // lists + 1
        flat = [p for p in self.inputs for _ in range(length if p.is_list else 1)]
        return [-1 if p.mode in STATIC_MODES else masks.get(p.name, 0) for p in flat]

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
        return bool(self.inputs) and not (
            self.takes_context or self.takes_values or self.dynamic or self.host
        )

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


class Kernels(dict[str, Kernel]):
    """The registry as it was at one time. It never changes, so it can be part of a cache's key."""

    __hash__ = object.__hash__  # type: ignore[assignment]


KERNELS: dict[str, Kernel] = {}
BUILT_IN: dict[str, Kernel] = {}
VARIANT_KERNELS: dict[str, Kernel] = {}
"""What runs in place of an array op's kernel when its inputs are lists or optionals."""
BOUNDED_KERNELS: dict[str, Kernel] = {}
"""What runs in place of an op's kernel in a static program, when data decides the size of a result."""
VECTORIZED: dict[Kernel, tuple[Callable[..., Any], Sequence[str]]] = {}
ON_HOST: dict[Kernel, Callable[..., Any]] = {}


def register_op(
    *names: str,
    override: bool = False,
    dynamic: bool = False,
    host: bool = False,
    heavy: bool = False,
    sized_by: SizedBy | None = None,
    shape_only: bool = False,
    read_only: bool = False,
    ignores: Sequence[str] = (),
    limit: str = "",
) -> Callable[[F], F]:
    """Makes the decorated function the kernel of the ops `names`, and returns it unchanged.

    The op's inputs are the positional parameters, and its attributes the keyword-only ones. A first
    parameter named `ctx` gets the translator's `Context`. An attribute that the kernel does not name must
    have its default value.

    Args:
        override: Replace an existing kernel.
        dynamic: The shape of the result depends on the `Static` inputs, and these are data, as in `Where`.
        host: The kernel is plain Python on `Static` inputs, but their shapes decide that of the result.
        heavy: The op is worth a compile for each size, as a convolution is.
        sized_by: From the attributes, the `MaybeStatic` inputs whose values decide the shape of the result,
            each with a bit for every entry that does, or -1 for all.
        shape_only: The result depends only on the shapes of the inputs.
        read_only: TensorFlow calls the op stateful, but it changes nothing that another node could see.
        ignores: Attributes that cannot change the result.
        limit: A sentence for the docs, on what the kernel does not do.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise InvalidArgumentError('register_op takes op names, as in @register_op("Relu")')

    def register(function: F) -> F:
        for name in names:
            if name in KERNELS and not override:
                raise InvalidArgumentError(f"{name} has a kernel already; pass override=True to replace it")
        options = dynamic, host, heavy, sized_by, shape_only, read_only, ignores, limit
        KERNELS.update({name: Kernel(name, function, *options) for name in names})
        return function

    return register


def register_for_variants(op: str) -> Callable[[F], F]:
    """Gives an array op a second kernel, so that the first stays plain arithmetic, which folds."""

    def register(function: F) -> F:
        VARIANT_KERNELS[op] = Kernel(op, function)
        return function

    return register


def register_vectorized(op: str, *varying: str) -> Callable[[F], F]:
    """Gives an op a form that serves many steps of a host loop at once, if only the inputs `varying` differ.

    It takes the context, the node's attributes, and then the inputs, with a sequence for each that varies.
    It gives a sequence for each output. If it raises, the steps run one by one.
    """

    def register(function: F) -> F:
        VECTORIZED[KERNELS[op]] = function, varying
        return function

    return register


def register_on_host(op: str) -> Callable[[F], F]:
    """Gives a heavy op a form for NumPy arrays of any size, and so keeps it beside the host op that feeds it.

    It takes what the kernel does, and gives its one output. If it gives None, the kernel runs.
    """

    def register(function: F) -> F:
        ON_HOST[KERNELS[op]] = function
        return function

    return register


def register_bounded(*ops: str) -> Callable[[F], F]:
    """Gives ops that run on the host a second kernel, which returns a `PaddedArray`."""

    def register(function: F) -> F:
        BOUNDED_KERNELS.update({op: Kernel(op, function, ignores=["tensor_array_name"]) for op in ops})
        return function

    return register


def current_kernels() -> Kernels:
    """One object for as long as nothing is registered."""
    return _snapshot(tuple(KERNELS.values()))


@functools.lru_cache(1)
def _snapshot(kernels: tuple[Kernel, ...]) -> Kernels:
    return Kernels({kernel.op: kernel for kernel in kernels})


def _built_in(op: str) -> Kernel:
    return BUILT_IN[op]


def supported_ops() -> list[str]:
    """The names of the ops that translate."""
    return sorted(KERNELS)


def schema_of(op: str) -> Schema | None:
    return KERNELS[op].schema if op in KERNELS else tensorflow_schema(op)
