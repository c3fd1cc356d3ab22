"""A model's state between calls."""

import contextlib
import operator
import threading
import weakref
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from tf2xla_py.errors import Error, InvalidArgumentError, suggestion
from tf2xla_py.graph import TensorSpec
from tf2xla_py.jaxprs.unstable import eval_context
from tf2xla_py.runtime import feeds
from tf2xla_py.translator.state import RNG, Key, Kind, State


class Shared:
    """The variables and tables of the models that were selected from one another."""

    def __init__(self, state: State, loaded: Collection[Key] = (), changed: Collection[Key] = ()) -> None:
        self.state = _placed(state)
        self.loaded = frozenset(loaded)
        """The keys that some model uses. An empty table, or a variable with no value yet, has no state."""
        self.changed = frozenset(changed)
        """Those that were updated or assigned since."""
        self.lock = threading.RLock()
        self.stores: list[Store] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """JAX would narrow 64-bit arrays when it unpickles them."""
        copy = self.copy()
        return Shared, (jax.tree.map(np.asarray, copy.state), copy.loaded, copy.changed)

    def copy(self) -> "Shared":
        with self.lock:
            self.read_edits()
            return Shared(self.state, self.loaded, self.changed)

    def load(self, keys: Collection[Key], state: State) -> None:
        with self.lock:
            self.state = _placed(state) | self.state
            self.loaded = self.loaded.union(keys)

    def update(self, changes: State) -> None:
        """The caller holds the lock."""
        lasting = {key: x for key, x in changes.items() if key != RNG}
        self.state, self.changed = self.state | lasting, self.changed.union(lasting)
        for store in self.stores:
            store.take(lasting)

    def read_edits(self, but: "Store | None" = None) -> None:
        """Passes on what users have put in any model's `variables`."""
        for store in self.stores:
            if store is not but:
                store.read_edits()

    def join(self, store: "Store") -> None:
        """The caller holds the lock. A store whose model is gone leaves, once its edits are read."""
        self.stores = [*(x for x in self.stores if x.is_needed()), store]


class Store:
    """One model's part of the shared state, and its own random state.

    The state is replaced, never changed. Users hold `variables`, and may edit it at any time.
    """

    def __init__(
        self,
        shared: Shared,
        keys: Collection[Key],
        specs: Mapping[str, TensorSpec],
        random: Any,
        model: object = None,
    ) -> None:
        self.shared, self.specs, self._keys = shared, specs, dict.fromkeys(keys)
        self._model = None if model is None else weakref.ref(model)
        self.takes_turns = False
        """Whether a call has updated the state. From then on, calls hold the lock."""
        with shared.lock:
            self._state = {key: shared.state[key] for key in keys if key in shared.state} | {RNG: random}
            self._checked = variables_in(self._state)
            self._variables = dict(self._checked)
            shared.join(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.shared, [*self._keys], self.specs, np.asarray(self._state[RNG]))

    @property
    def variables(self) -> dict[str, Any]:
        with contextlib.suppress(Error):  # A bad edit is corrected through this, and fails the next call.
            self.shared.read_edits(but=self)
        return self._variables

    def current(self) -> State:
        self.shared.read_edits()
        return self._state

    def assign(self, values: Mapping[str, Any]) -> None:
        with self.shared.lock:
            state = self.with_variables({**self.variables, **values}, self._state)
            self._variables = {}  # As after any assignment, the old dict is the caller's own.
            self._replace(state)

    def commit(self, before: State, updates: State) -> bool:
        """False if another thread has changed the state since `before`."""
        with self.shared.lock:
            self.takes_turns = True
            if is_current := self.current() is before:
                self._replace(before | updates)
            return is_current

    def with_variables(self, values: Mapping[str, Any], state: State) -> State:
        state = dict(state)
        for name, value in values.items():
            if name not in self.specs:
                raise InvalidArgumentError(
                    f"There is no variable {name!r}{suggestion(str(name), self.specs)}"
                )
            if value is not state.get(key := Key(Kind.VARIABLE, name)):
                state[key] = on_device(feeds.conform(value, self.specs[name], "Variable", name))
        return state

    def read_edits(self) -> None:
        if self._is_edited():
            with self.shared.lock:
                self._replace(self.with_variables(self._variables, self._state))

    def take(self, changes: State) -> None:
        """Takes another model's changes, and keeps the edits of other variables."""
        if new := {k: x for k, x in changes.items() if k in self._keys and x is not self._state.get(k)}:
            self._variables.update(variables := variables_in(new))
            self._state, self._checked = self._state | new, self._checked | variables

    def is_needed(self) -> bool:
        return self._model is None or self._model() is not None or self._is_edited()

    def _is_edited(self) -> bool:
        held, checked = self._variables, self._checked
        return len(held) != len(checked) or not all(map(operator.is_, held.values(), checked.values()))

    def _replace(self, state: State) -> None:
        checked, before = variables_in(state), self._state
        if list(self._variables) != list(checked):
            self._variables.clear()
        self._variables.update(checked)
        self._state, self._checked = state, checked
        self.shared.update({key: x for key, x in state.items() if x is not before.get(key)})


def variables_in(state: State) -> dict[str, Any]:
    return {key.name: value for key, value in state.items() if key.kind is Kind.VARIABLE}


def _placed(state: State) -> State:
    return {key: on_device(x) if key.kind is Kind.VARIABLE else x for key, x in state.items()}


def on_device(value: Any) -> Any:
    """Strings stay where they are."""
    if isinstance(value, jax.Array) or value.dtype.hasobject:
        return value
    with jax.enable_x64(True), eval_context():
        return jax.device_put(value)


def keep_64_bits(value: Any) -> Any:
    """The caller's `jit` would narrow a NumPy array, but leaves a JAX array alone."""
    return on_device(value) if isinstance(value, np.ndarray) and value.dtype.itemsize >= 8 else value
