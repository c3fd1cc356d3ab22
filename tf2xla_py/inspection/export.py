"""A program, weights included, in the forms that other processes and compilers read."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.export import Exported

from tf2xla_py.errors import DynamicShapeError, UnsupportedOpError, require
from tf2xla_py.inspection import stablehlo
from tf2xla_py.inspection.lowering import lowering_for
from tf2xla_py.inspection.scopes import Scopes
from tf2xla_py.inspection.translation import Translation
from tf2xla_py.jaxprs.settings import tracing
from tf2xla_py.jaxprs.unstable import deserialize_portable_artifact, ir, mlir, serialize_portable_artifact
from tf2xla_py.jaxprs.unstable import stablehlo as dialect
from tf2xla_py.runtime.program import spec_of
from tf2xla_py.runtime.seeds import key_from_rng


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Export(Exported):
    """An `Exported` that also knows the model's names.

    Attributes:
        arguments: The names of the arguments of `call`.
        results: The names of its results.
        failures: What each status code means. The largest int32 is none of them, and means success.
    """

    arguments: tuple[str, ...]
    results: tuple[str, ...]
    failures: Mapping[int, str]
    _scopes: Scopes

    def __repr__(self) -> str:
        return f"<Export ({', '.join(self.arguments)}) -> ({', '.join(self.results)})>"

    __str__ = __repr__

    def vjp(self) -> Exported:
        """JAX traces the gradient only now, long after the model's own 64-bit scope."""
        try:
            with tracing():
                gradient = super().vjp()
        except (NotImplementedError, ValueError) as error:
            raise UnsupportedOpError(f"The model has no gradient: {error}") from error
        arguments = (*self.arguments, *(f"d {name}" for name in self.results))
        return _named(gradient, arguments, tuple(f"d {name}" for name in self.arguments), {}, self._scopes)

    def text(self) -> str:
        """The module as StableHLO, with the weights in full."""
        with mlir.make_ir_context() as context:
            return stablehlo.text(deserialize_portable_artifact(self.mlir_module_serialized, context))


def export(translation: Translation, platforms: Sequence[str] | str | None) -> Export:
    if platforms is None:
        platforms = jax.export.default_export_platform()
    platforms = [platforms] if isinstance(platforms, str) else list(dict.fromkeys(platforms))
    require(platforms, "platforms must name at least one platform")
    for var in translation.baked.intersection(translation.updated):
        raise DynamicShapeError(
            f"Variable {translation.names[var]!r} is needed at compile time, and each call changes it, "
            "so no one program can stand for the model"
        )
    arrays = [var for var in [*translation.inputs, *translation.updated] if var not in translation.baked]
    parameters = [*arrays, *translation.rng]
    function = translation.function(parameters, transformable=True)

    def model(*args: Any) -> tuple[Any, ...]:
        return tuple(function(*args[: len(arrays)], *map(key_from_rng, args[len(arrays) :])))

    specs = [spec_of(translation.values[var]) for var in arrays]
    specs += [jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32")) for _ in translation.rng]
    with lowering_for(platforms):
        exported = jax.export.export(jax.jit(model, keep_unused=True), platforms=platforms)(*specs)
    return _named(
        exported,
        tuple(translation.names[var] for var in parameters),
        tuple(name for name, _ in translation.results),
        {
            code: failure.message
            for code, failure in enumerate(translation.program.failures)
            if translation.has_status
        },
        translation.scopes,
    )


def _named(
    exported: Exported,
    arguments: tuple[str, ...],
    results: tuple[str, ...],
    failures: Mapping[int, str],
    scopes: Scopes,
) -> Export:
    """Writes the names and the failures into the module too, so that a file explains itself."""
    with mlir.make_ir_context() as context:
        module = deserialize_portable_artifact(exported.mlir_module_serialized, context)
        stablehlo.relabel(module, scopes)
        stablehlo.name_ends(module, [arguments[index] for index in exported.module_kept_var_idx], results)
        if failures:
            messages = [ir.StringAttr.get(text.encode("utf-8", "replace")) for text in failures.values()]
            module.operation.attributes["tf2xla.failures"] = ir.ArrayAttr.get(messages)
        version = dialect.get_version_from_compatibility_requirement(
            dialect.StablehloCompatibilityRequirement.WEEK_4
        )
        serialized = serialize_portable_artifact(module, version, True)
    fields = {field.name: getattr(exported, field.name) for field in dataclasses.fields(Exported)}
    fields["mlir_module_serialized"] = serialized
    return Export(**fields, arguments=arguments, results=results, failures=failures, _scopes=scopes)
