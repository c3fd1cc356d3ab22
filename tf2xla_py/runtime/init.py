"""A model's first state: what the checkpoint holds, and what the init op makes of that."""

import functools
from collections.abc import Collection
from typing import Any

from tf2xla_py.errors import Error
from tf2xla_py.graph import Function
from tf2xla_py.passes.draws import assign_counters
from tf2xla_py.passes.initializers import needed_initializers
from tf2xla_py.passes.library import Library
from tf2xla_py.passes.support import check_support, unsupported
from tf2xla_py.runtime.program import Options
from tf2xla_py.runtime.runner import Runner
from tf2xla_py.runtime.store import on_device
from tf2xla_py.translator.context import Source
from tf2xla_py.translator.draws import first_state
from tf2xla_py.translator.state import RNG, Key, Kind, State, opened_by


def initial_state(main: Function, source: Source, key: Any, known: Collection[Key] = ()) -> State:
    """The variables and tables that `main` uses, but for those that are `known`.

    The init op draws from the complement of the model's random `key`, so that no call repeats its numbers.
    """
    used = [x for x in opened_by(source.library.closure(main)) if x not in known]
    # A library of its own, so that the model keeps none of these functions.
    library = Library(source.library.graph, source.library.kernels)
    init = needed_initializers(main, source.library, library, [(x.kind.name.lower(), x.name) for x in known])
    stored = library.graph.variables
    state = {
        x: stored[x.name]
        for x in dict.fromkeys([*used, *opened_by(library.closure(init))])
        if x.kind is Kind.VARIABLE and x.name in stored
    }
    if init.effects:
        try:
            state |= _run(init, library, source, state, key)
        except Error as error:
            error.args = (f"The model's init op fails. {error}",)
            raise
    return {x: state[x] for x in used if x in state}


def _run(init: Function, library: Library, model: Source, state: State, key: Any) -> State:
    check_support(init, library)
    init, counters = assign_counters(init, library)
    source = Source(
        library,
        functools.partial(unsupported, init, library),
        custom_calls=model.custom_calls,
        counters=counters,
    )
    state = {x: on_device(value) for x, value in state.items()} | {RNG: first_state(~key, counters)}
    return Runner(source, init, [], [])([], state, Options(tune=False), pure=False)[1]
