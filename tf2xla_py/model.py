"""A translated graph with its variables."""

import functools
import operator
import os
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import collector, dtypes, formats
from tf2xla_py.errors import InvalidArgumentError, require, suggestion
from tf2xla_py.graph import VARIABLE_OPS, GraphData, TensorSpec, variable_name
from tf2xla_py.inspection import export, hlo
from tf2xla_py.inspection.direct import Direct
from tf2xla_py.inspection.lowering import symbolic_sizes
from tf2xla_py.passes.draws import assign_counters
from tf2xla_py.passes.ends import Ends, cut
from tf2xla_py.passes.generators import generator_states
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.statistics import batch_norm_statistics
from tf2xla_py.passes.support import check_support, unsupported
from tf2xla_py.passes.thaw import Thaw, thaw_constants
from tf2xla_py.runtime import feeds as feeding
from tf2xla_py.runtime.mesh import automatic
from tf2xla_py.runtime.program import Options, Program
from tf2xla_py.runtime.runner import Runner
from tf2xla_py.runtime.seeds import Generators, key_from_rng, key_from_seed
from tf2xla_py.translator.context import RNG, Source
from tf2xla_py.translator.draws import NO_KEY, first_state
from tf2xla_py.translator.values import is_traced

Arrays = dict[str, jax.Array]


class Model:
    """What `load` and `translate` return. Call it to run it; `apply` is its pure form.

    Attributes:
        inputs: The specs of the feeds, by name.
        defaults: The values of the feeds that a call may leave out.
        trainable: The names of the variables that training should change.
    """

    def __init__(
        self,
        graph: GraphData,
        *,
        signature: str | None = None,
        inputs: Ends = None,
        outputs: Ends = None,
        checks: bool = True,
        tune: bool = True,
        seed: int | None = None,
        mesh: jax.sharding.Mesh | None = None,
        thaw: Thaw = False,
        custom_calls: Collection[str] = (),
    ) -> None:
        graph, thawed = thaw_constants(graph, thaw)
        library = Library(graph)
        ends = cut(library, signature, inputs, outputs)
        check_support(ends.main, library)
        main, counters = assign_counters(ends.main, library)
        source = Source(library, functools.partial(unsupported, ends.main, library), counters=counters)
        source.custom_calls = frozenset([custom_calls] if isinstance(custom_calls, str) else custom_calls)
        source.mesh = None if mesh is None else automatic(mesh)
        self.runner = Runner(source, main, list(ends.outputs))
        self.options = Options(checks, tune)
        self._ends = ends
        self.inputs, self.defaults = dict(ends.inputs), dict(ends.defaults)
        self._declared_outputs = dict(ends.outputs)

        nodes = [node for function in library.closure(ends.main) for node in function.nodes.values()]
        used = dict.fromkeys(variable_name(node) for node in nodes if node.op in VARIABLE_OPS)
        self._variables = {
            name: _on_device(graph.variables[name]) for name in used if name in graph.variables
        }
        self._specs = {name: TensorSpec.of(value) for name, value in self._variables.items()}
        self._specs |= {name: TensorSpec(None, dtypes.UNKNOWN) for name in used if name not in self._specs}
        trainable = graph.trainable - (thawed and thawed & batch_norm_statistics(ends.main, library))
        self.trainable = [name for name in self._variables if name in trainable]
        self._checked: dict[str, Any] = {
            **self._variables,
            RNG: first_state(key_from_seed(seed, mesh), counters),
        }
        integers = [name for name, value in self._variables.items() if value.dtype.kind in "iu"]
        generators = generator_states(main, library, integers)
        self._generators = Generators(
            {name: np.asarray(self._variables[name]) for name in sorted(generators)}
        )
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {spec}" for name, spec in self.inputs.items())
        return (
            f"<Model ({inputs}) -> ({', '.join(self._declared_outputs)}), {len(self._variables)} variables>"
        )

    @functools.cached_property
    def outputs(self) -> dict[str, TensorSpec]:
        """The specs of the results, by name. A shape that the file leaves open is inferred if it can be."""
        declared = self._declared_outputs
        if all(spec.shape is not None for spec in declared.values()):
            return declared
        inferred = self._infer_outputs()
        return {
            name: inferred.get(name, spec) if spec.shape is None else spec for name, spec in declared.items()
        }

    def _infer_outputs(self) -> dict[str, TensorSpec]:
        if any(spec.shape is None for spec in self.inputs.values()):
            return {}
        scope = jax.export.SymbolicScope()
        feeds = {}
        for name, spec in self.inputs.items():
            # One symbol for each axis, as inputs usually share their batch size and their length.
            sizes = [str(f"d{axis}" if size is None else size) for axis, size in enumerate(spec.shape or ())]
            feeds[name] = jax.ShapeDtypeStruct(
                jax.export.symbolic_shape(",".join(sizes), scope=scope), spec.dtype
            )
        try:
            results = self.program(feeds)[0].results
        except Exception:  # Whatever it was will come up again, for real sizes, when the model is called.
            return {}
        return dict(zip(self._declared_outputs, map(TensorSpec.of, results)))

    @property
    def variables(self) -> Arrays:
        """The variables' values, by name. Assign one, or a dict of some or all."""
        return self._variables

    @variables.setter
    def variables(self, values: Mapping[str, Any]) -> None:
        with self._lock:
            self._replace(self._conform({**self._variables, **values}, self._checked))

    def _replace(self, state: Arrays) -> None:
        self._variables = {name: value for name, value in state.items() if name != RNG}
        self._checked = {**self._variables, RNG: state[RNG]}

    def _state(self) -> Arrays:
        """The variables, checked if the caller has changed their dict, and then the random key."""
        current, checked = self._variables, self._checked
        if len(current) + 1 != len(checked) or not all(map(operator.is_, current.values(), checked.values())):
            self._replace(self._conform(current, checked))
            current.clear()  # The caller may hold on to this dict, and change it again.
            current.update(self._variables)
            self._variables = current
        return self._checked

    def _conform(self, values: Mapping[str, Any], rest: Arrays) -> Arrays:
        conformed = dict(rest)
        for name, value in values.items():
            if name not in self._specs:
                raise InvalidArgumentError(
                    f"There is no variable {name!r}{suggestion(str(name), self._specs)}"
                )
            if value is not rest.get(name):
                conformed[name] = _on_device(feeding.conform(value, self._specs[name], "Variable", name))
        return conformed

    def __call__(self, /, *args: Any, **kwargs: Any) -> Arrays:
        """Runs the model. As in TensorFlow, variable updates persist and random ops advance."""
        feeds = feeding.gather(self._ends, args, kwargs)
        with self._lock:
            state = self._state()
            traced = any(map(is_traced, feeds))
            results, updates = self.runner(feeds, state, self.options, pure=traced)
            if updates:
                require(not traced, "The model has state, so under a JAX transformation call model.apply")
                self._replace(state | updates)
        return dict(zip(self._declared_outputs, results))

    def apply(
        self, variables: Mapping[str, Any], feeds: Any = None, *, rng: Any = None, checks: bool | None = None
    ) -> tuple[Arrays, Arrays]:
        """Runs the model as a pure function, and returns its results and the variables after the call.

        A variable that `variables` leaves out has its value in `self.variables`.
        """
        arrays = feeding.gather(self._ends, [] if feeds is None else [feeds], {})
        with self._lock:
            current = self._state()
        state = self._conform(variables, current)
        options = self.options if checks is None else self.options._replace(checks=checks)
        key = NO_KEY if rng is None else key_from_rng(rng)
        starts = {} if rng is None else self._generators.start(key)
        random = {**starts, RNG: first_state(key, self.runner.source.counters)}
        results, updates = self.runner(list(map(_keep_64_bits, arrays)), state | random, options, pure=True)
        updates |= self._generators.advance(state, starts, updates)
        is_random = updates.pop(RNG, None) is not None
        require(
            rng is not None or not is_random,
            "The model has random ops, so apply needs rng=jax.random.key(...)",
        )
        return dict(zip(self._declared_outputs, results)), {name: state[name] for name in variables} | updates

    def program(self, feeds: Any = None) -> tuple[Program, list[Any]]:
        """The model as one static program for these arrays or shapes, and that program's arguments."""
        arrays = feeding.gather(self._ends, [] if feeds is None else [feeds], {}, abstract=True)
        with self._lock:
            state = self._state()
        return self.runner.program(arrays, state, self.options)

    @collector.paused()
    def hlo(
        self, feeds: Any = None, stage: str = "hlo", platform: str | None = None, node: str | None = None
    ) -> str:
        """The program's text at a stage: "stablehlo", "hlo", "optimized_hlo" or "optimized_hlo_dot".

        `node`, a regular expression, keeps only the instructions of the nodes in whose names it is found.
        """
        return hlo.text(self._direct(feeds), stage, platform, node)

    @collector.paused()
    def export(self, feeds: Any = None, platforms: Sequence[str] | str | None = None) -> export.Export:
        """The model as a `jax.export.Exported` that holds its weights. The feeds' sizes may be symbolic."""
        return export.export(self._direct(feeds), platforms)

    def _direct(self, feeds: Any) -> Direct:
        with symbolic_sizes():
            program, leaves = self.program(feeds)
        return Direct(self.runner, program, leaves, [*self.inputs], [*self._declared_outputs], [*self._specs])


@collector.paused()
def load(
    path: str | os.PathLike[str],
    *,
    tags: Collection[str] | str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Model:
    """Reads a SavedModel, a frozen graph or a `.meta` file. The `options` are those of `Model`."""
    return Model(formats.read(path, tags, checkpoint), **options)


@collector.paused()
def translate(graph: Any, inputs: Ends = None, outputs: Ends = None, **options: Any) -> Model:
    """Takes a `Graph`, a GraphDef as bytes or as a message, or a concrete `tf.function`."""
    data = graph if isinstance(graph, GraphData) else formats.convert(graph)
    return Model(data, inputs=inputs, outputs=outputs, **options)


def _on_device(value: Any) -> jax.Array:
    if isinstance(value, jax.Array):
        return value
    with jax.enable_x64(True), jax.core.eval_context():
        return jax.device_put(value)


def _keep_64_bits(value: Any) -> Any:
    """The caller's `jit` would narrow a NumPy array, but leaves a JAX array alone."""
    return _on_device(value) if isinstance(value, np.ndarray) and value.dtype.itemsize >= 8 else value
