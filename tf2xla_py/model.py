"""A translated graph with its variables."""

import contextlib
import copy
import dataclasses
import functools
import os
import types
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tf2xla_py import collector, dtypes, formats, saving
from tf2xla_py.backends import PRECISIONS
from tf2xla_py.builder import Graph
from tf2xla_py.errors import Error, InvalidArgumentError, UnsupportedOpError, require
from tf2xla_py.formats.files import about
from tf2xla_py.graph import GraphData, Signature, TensorSpec
from tf2xla_py.inspection import export, hlo
from tf2xla_py.inspection.lowering import symbolic_sizes
from tf2xla_py.inspection.translation import Translation
from tf2xla_py.jaxprs.unstable import eval_context, is_transforming
from tf2xla_py.kernels.state.tables.contents import Entries
from tf2xla_py.passes.draws import assign_counters
from tf2xla_py.passes.ends import Cut, Ends, by_name, cut
from tf2xla_py.passes.generators import generator_states
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.statistics import batch_norm_statistics
from tf2xla_py.passes.support import check_support, unsupported
from tf2xla_py.passes.thaw import Thaw
from tf2xla_py.runtime import feeds as feeding
from tf2xla_py.runtime.family import Choice, Family, Selection
from tf2xla_py.runtime.host import HostContext
from tf2xla_py.runtime.init import initial_state
from tf2xla_py.runtime.mesh import automatic
from tf2xla_py.runtime.peeling import Peeled
from tf2xla_py.runtime.program import Options, Program, name_results
from tf2xla_py.runtime.runner import Runner
from tf2xla_py.runtime.seeds import Generators, key_from_rng, key_from_seed
from tf2xla_py.runtime.store import Store, keep_64_bits, variables_in
from tf2xla_py.runtime.visits import Visit, standalone, visits
from tf2xla_py.runtime.warming import symbols_of, warm
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.draws import NO_KEY, first_state
from tf2xla_py.translator.state import RNG, Key, Kind, State, opened_by
from tf2xla_py.translator.values import is_traced

Arrays = dict[str, jax.Array]

_NO_LOCK = contextlib.nullcontext()


class Model:
    """What `load` and `translate` return. Call it to run it; `apply` is its pure form.

    Attributes:
        inputs: The specs of the feeds, by name.
        defaults: The values of the feeds that a call may leave out.
        unread: The names of the feeds that no output needs. A call may pass them or not.
        trainable: The names of the variables that training should change.
    """

    def __init__(
        self,
        graph: GraphData | Selection,
        *,
        signature: str | None = None,
        function: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        inputs: Ends = None,
        outputs: Ends = None,
        checks: bool = True,
        tune: bool = True,
        precision: str = "float32",
        seed: int | None = None,
        mesh: jax.sharding.Mesh | None = None,
        thaw: Thaw = False,
        custom_calls: Collection[str] = (),
    ) -> None:
        require(precision in PRECISIONS, f"precision must be one of {PRECISIONS}, got {precision!r}")
        selection = graph if isinstance(graph, Selection) else Selection(Family(graph, thaw))
        self._family = family = selection.family
        self._choice = Choice(signature, function, copy.copy(arguments))
        self._settings: dict[str, Any] = {
            "checks": checks,
            "tune": tune,
            "precision": precision,
            "seed": seed,
            "mesh": mesh,
            "custom_calls": custom_calls,
        }
        graph, thawed = selection.graph(self._choice, outputs is not None), frozenset(family.thawed)
        library = Library(graph, family.kernels)
        ends = cut(library, signature, inputs, outputs)
        check_support(ends.main, library)
        main, counters = assign_counters(ends.main, library)
        source = Source(library, functools.partial(unsupported, ends.main, library), counters=counters)
        source.custom_calls = frozenset([custom_calls] if isinstance(custom_calls, str) else custom_calls)
        source.mesh = None if mesh is None else automatic(mesh)
        self._assemble(source, dataclasses.replace(ends, main=main), Options(checks, tune, precision))

        key = key_from_seed(seed, mesh)
        shared, keys = family.shared, self._keys()
        shared.load(keys, initial_state(main, source, key, shared.loaded))
        values = variables_in({x: shared.state[x] for x in keys if x in shared.state})
        specs = {name: TensorSpec.of(value) for name, value in values.items()}
        specs |= {x: TensorSpec(None, dtypes.UNKNOWN) for x in self._names(Kind.VARIABLE) if x not in specs}
        self._store = Store(shared, keys, specs, first_state(key, counters), self)
        trainable = graph.trainable - (thawed and thawed & batch_norm_statistics(ends.main, library))
        self.trainable = [name for name in values if name in trainable]
        generators = generator_states(main, library, [k for k, x in values.items() if x.dtype.kind in "iu"])
        self._generators = Generators(
            {Key(Kind.VARIABLE, name): np.array(values[name]) for name in sorted(generators)}
        )

    def _assemble(self, source: Source, ends: Cut, options: Options) -> None:
        self.runner = Runner(source, ends.main, [*ends.inputs.values()], [*ends.outputs])
        has_flags = any(spec.dtype == bool and not spec.shape for spec in ends.inputs.values())
        self._ends, self.options = ends, options._replace(bakes_flags=options.tune and has_flags)
        self.inputs, self.defaults, self.unread = dict(ends.inputs), dict(ends.defaults), ends.unread
        self._unfed: dict[frozenset[str], Model] = {}

    def _keys(self) -> list[Key]:
        return opened_by(self.runner.source.library.closure(self.runner.main))

    def _names(self, kind: Kind) -> list[str]:
        return [key.name for key in self._keys() if key.kind is kind]

    def _derived(self, ends: Cut, family: Family | None = None) -> "Model":
        """A model of the same functions and kernels, with a copy of the state."""
        model = object.__new__(Model)
        model._family = family or self._family.copy()
        model._choice, model._settings, model._generators = self._choice, self._settings, self._generators
        model._assemble(self.runner.source, ends, self.options)
        specs = {name: self._store.specs[name] for name in model._names(Kind.VARIABLE)}
        model._store = Store(model._family.shared, model._keys(), specs, self._store.current()[RNG], model)
        model.trainable = [name for name in self.trainable if name in specs]
        return model

    def __deepcopy__(self, memo: object) -> "Model":
        """Graphs and arrays never change, so the copy shares them."""
        model = self._derived(self._ends)
        model._unfed = {names: x._derived(x._ends, model._family) for names, x in self._unfed.items()}
        return model

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has no graph to cut again, so it takes along the cut that needs the fewest feeds."""
        with contextlib.suppress(Error):
            self._without(self._ends.optional)
        return vars(self)

    @collector.paused()
    def select(
        self,
        *,
        signature: str | None = None,
        function: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        inputs: Ends = None,
        outputs: Ends = None,
        **options: Any,
    ) -> "Model":
        """Another signature, function or cut of the same graph, which shares variables and tables with this.

        A cut keeps the ends that you leave out, and `arguments` alone picks another trace of this model's
        function. The `options` are this model's unless you give others.
        """
        require("thaw" not in options, "Selected models share their variables, so `thaw` goes to load")
        choice, kept = Choice(signature, function, arguments), None
        if signature is None and function is None and arguments is None:
            choice, kept = self._choice, self._cut_at()
            if outputs is not None:
                outputs = {name: kept.outputs.get(str(x), x) for name, x in by_name(outputs).items()}
        elif signature is None and function is None and isinstance(arguments, Mapping):
            choice = Choice(None, self._choice.function, {**(self._choice.arguments or {}), **arguments})
        options = self._settings | options | choice._asdict()
        return Model(Selection(self._family, kept), inputs=inputs, outputs=outputs, **options)

    @collector.paused()
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a SavedModel with today's variables and tables, whole or not at all.

        One that was loaded keeps all its signatures and functions. Any other graph gets this model's ends.
        """
        saving.save(formats.as_path(folder), self._family, self._cut_at())

    def _cut_at(self) -> Signature:
        if self._ends.signature is None:
            raise InvalidArgumentError("A region is no cut of the graph. Use the model that it came from")
        return self._ends.signature

    def _without(self, names: frozenset[str]) -> "Model":
        """The model in which these inputs are not fed, and so get the defaults that the graph computes."""
        if names and names not in self._unfed:
            inputs = {name: x for name, x in self._cut_at().inputs.items() if name not in names}
            if (seed := self._settings["seed"]) is not None:  # Or it would repeat this model's draws.
                seed += zlib.crc32(repr(sorted(names)).encode())
            with about(f"With {min(names)!r} left out"), eval_context():
                self._unfed.setdefault(names, self.select(inputs=inputs, seed=seed))
        return self._unfed[names] if names else self

    def for_feeds(self, feeds: Any) -> tuple["Model", Any]:
        """The model that runs on these feeds, which is another if they leave a default to the graph."""
        if feeds is None or not self._ends.optional:
            return self, feeds
        feeds = feeding.named(self._ends, [feeds], {})
        return self._without(self._ends.optional.difference(feeds)), feeds

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {spec}" for name, spec in self.inputs.items())
        return f"<Model ({inputs}) -> ({', '.join(self._ends.outputs)}), {len(self.variables)} variables>"

    @functools.cached_property
    def outputs(self) -> dict[str, TensorSpec]:
        """The specs of the results, by name. A shape that the file leaves open is inferred if it can be."""
        declared = dict(self._ends.outputs)
        if all(spec.shape is not None for spec in declared.values()):
            return declared
        inferred = self._infer_outputs()
        return {
            name: inferred.get(name, spec) if spec.shape is None else spec for name, spec in declared.items()
        }

    def _infer_outputs(self) -> dict[str, TensorSpec]:
        if any(spec.shape is None for spec in self.inputs.values()):
            return {}
        try:
            results = self.program(feeding.symbolic(self.inputs))[0].results
        except Exception:  # Whatever it was will come up again, for real sizes, when the model is called.
            return {}
        return dict(zip(self._ends.outputs, map(TensorSpec.of, results)))

    @property
    def variables(self) -> Arrays:
        """The variables' values, by name. Assign one, or a dict of some or all."""
        return self._store.variables

    @variables.setter
    def variables(self, values: Mapping[str, Any]) -> None:
        self._store.assign(values)

    @property
    def tables(self) -> Mapping[str, Mapping[Any, Any]]:
        """The lookup tables as they are now, by name. Each is a read-only mapping."""
        state, names = self._store.current(), self._names(Kind.TABLE)
        return types.MappingProxyType({name: Entries(state.get(Key(Kind.TABLE, name))) for name in names})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Arrays:
        """Runs the model. As in TensorFlow, variable updates persist and random ops advance."""
        if self._ends.optional:
            model, given = self.for_feeds(feeding.named(self._ends, args, kwargs))
            if model is not self:
                return model(given)
        feeds, store = feeding.gather(self._ends, args, kwargs), self._store
        traced = any(map(is_traced, feeds))
        with store.shared.lock if store.takes_turns else _NO_LOCK:
            results, updates = self.runner(feeds, state := store.current(), self.options, traced)
            if updates:
                require(
                    not is_transforming(),
                    "The model has state, so under a JAX transformation call model.apply",
                )
                if not store.commit(state, updates):
                    return self(*args, **kwargs)
        return name_results(self._ends.outputs, results) if traced else dict(zip(self._ends.outputs, results))

    def apply(
        self, variables: Mapping[str, Any], feeds: Any = None, *, rng: Any = None, checks: bool | None = None
    ) -> tuple[Arrays, Arrays]:
        """Runs the model as a pure function, and returns its results and the variables after the call.

        A variable that `variables` leaves out has its value in `self.variables`.
        """
        model, feeds = self.for_feeds({} if feeds is None else feeds)
        if model is not self:
            return model.apply(variables, feeds, rng=rng, checks=checks)
        arrays = feeding.gather(self._ends, [feeds], {})
        state = self._store.with_variables(variables, self._store.current())
        options = self.options if checks is None else self.options._replace(checks=checks)
        key = NO_KEY if rng is None else key_from_rng(rng)
        starts = {} if rng is None else self._generators.start(key)
        random = {**starts, RNG: first_state(key, self.runner.source.counters)}
        results, updates = self.runner(list(map(keep_64_bits, arrays)), state | random, options, pure=True)
        _refuse_table_updates(updates, "apply")
        updates |= self._generators.advance(state, starts, updates)
        is_random = updates.pop(RNG, None) is not None
        require(
            rng is not None or not is_random,
            "The model has random ops, so apply needs rng=jax.random.key(...)",
        )
        given = {name: state[Key(Kind.VARIABLE, name)] for name in variables}
        return name_results(self._ends.outputs, results), given | variables_in(updates)

    def program(
        self, feeds: Any = None, pads: bool = False, is_direct: bool = True
    ) -> tuple[Program, list[Any]]:
        """The model as one static program for these arrays or shapes, and that program's arguments."""
        options = self.options._replace(pads=pads, bakes_flags=self.options.bakes_flags and not is_direct)
        return self.runner.program(self.arguments(feeds), self._store.current(), options)

    def arguments(self, feeds: Any) -> list[Any]:
        """One checked array or shape for each input."""
        return feeding.gather(self._ends, [] if feeds is None else [feeds], {}, abstract=True)

    def dry_run(self, feeds: Any, context: Any = HostContext) -> None:
        """Runs the model and keeps no update. A subclass of `HostContext` can watch."""
        self.runner(self.arguments(feeds), self._store.current(), self.options, False, context)

    def compile(self, feeds: Any = None) -> None:
        """Compiles now what a call on these arrays or shapes would, and changes no state.

        Sizes may be symbolic, with bounds: `jax.export.symbolic_shape("n", constraints=["n <= 128"])`.
        """
        if symbols_of(args := self.arguments(feeds)):
            return warm(self.runner, args, self._store.current(), self.options)
        model, feeds = self.for_feeds(feeds)
        for visit in model._visits(feeds):
            visit.program.compile(visit.leaves)

    def regions(self, feeds: Any = None) -> list["Model"]:
        """The compiled parts of a call on these arrays or shapes, as models with fixed input shapes."""
        model, feeds = self.for_feeds(feeds)
        if model is not self:
            return model.regions(feeds)
        found = [x for x in self._visits(feeds) if not isinstance(x.region, Peeled)]
        if [visit.region for visit in found] == [self.runner.whole]:
            inputs = dict(zip(self.inputs, map(TensorSpec.of, found[0].args)))
            return [self._derived(dataclasses.replace(self._ends, inputs=inputs, optional=frozenset()))]
        source = self.runner.source
        return [self._derived(Cut(*standalone(visit, source), True, {}, frozenset())) for visit in found]

    def _visits(self, feeds: Any) -> list[Visit]:
        return visits(self.runner, self.arguments(feeds), self._store.current(), self.options)

    @collector.paused()
    def hlo(
        self, feeds: Any = None, stage: str = "hlo", platform: str | None = None, node: str | None = None
    ) -> str:
        """The program's text at a stage: "stablehlo", "hlo", "optimized_hlo" or "optimized_hlo_dot".

        `node`, a regular expression, keeps only the instructions of the nodes in whose names it is found.
        """
        return hlo.text(self._translation(feeds, "optimized" not in str(stage)), stage, platform, node)

    @collector.paused()
    def export(self, feeds: Any = None, platforms: Sequence[str] | str | None = None) -> export.Export:
        """The model as a `jax.export.Exported` that holds its weights. The feeds' sizes may be symbolic."""
        return export.export(self._translation(feeds), platforms)

    def _translation(self, feeds: Any, is_direct: bool = True) -> Translation:
        model, feeds = self.for_feeds(feeds)
        if model is not self:
            return model._translation(feeds, is_direct)
        with symbolic_sizes():
            program, leaves = self.program(feeds, pads=True, is_direct=is_direct)
        _refuse_table_updates(program.updates, "a compiled program")
        names = [*self.inputs], [*self._ends.outputs], [*self._store.specs]
        return Translation(self.runner.source, self.runner.main, program, leaves, *names)


@collector.paused()
def load(
    path: str | os.PathLike[str],
    *,
    tags: Collection[str] | str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Model:
    """Reads a SavedModel, a frozen graph or a `.meta` file. The `options` are those of `Model`."""
    if formats.weights.are_in(checkpoint):  # It may have values for what is yet to thaw.
        family = Family(formats.read(path, tags), options.pop("thaw", False), checkpoint)
        return Model(Selection(family), **options)
    return Model(formats.read(path, tags, checkpoint), **options)


@collector.paused()
def translate(graph: Any, inputs: Ends = None, outputs: Ends = None, **options: Any) -> Model:
    """Takes a `Graph`, a GraphDef as bytes or as a message, or a concrete `tf.function`."""
    graph = graph.snapshot(with_dropped=outputs is not None) if isinstance(graph, Graph) else graph
    data = graph if isinstance(graph, GraphData) else formats.convert(graph)
    return Model(data, inputs=inputs, outputs=outputs, **options)


def _refuse_table_updates(updates: State, what: str) -> None:
    """Nothing is lost with a static table, as a call that fills one does so every time."""
    for key, table in updates.items():
        if key.kind is Kind.TABLE and not table.is_static:
            raise UnsupportedOpError(f"The model changes {key}, which {what} cannot return. Call model(...)")
