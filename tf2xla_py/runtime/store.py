"""A model's state between calls."""

import operator
import threading
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from tf2xla_py.errors import InvalidArgumentError, suggestion
from tf2xla_py.graph import TensorSpec
from tf2xla_py.jaxprs.unstable import eval_context
from tf2xla_py.runtime import feeds
from tf2xla_py.translator.state import Key, Kind, State


class Store:
    """`state` is replaced, never changed. Users hold `variables`, and may edit it at any time."""

    def __init__(self, state: State, specs: Mapping[str, TensorSpec]) -> None:
        self.specs = specs
        self.variables: dict[str, Any] = {}
        self.lock = threading.RLock()
        self.has_changed = False
        """Whether a call has updated the state. From then on, calls take turns."""
        self._replace({key: on_device(x) if key.kind is Kind.VARIABLE else x for key, x in state.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        """JAX would narrow 64-bit arrays when it unpickles them."""
        return Store, (jax.tree.map(np.asarray, self.current()), self.specs)

    def current(self) -> State:
        if self._is_edited():
            with self.lock:
                self._replace(self.with_variables(self.variables, self._state))
        return self._state

    def assign(self, values: Mapping[str, Any]) -> None:
        with self.lock:
            state = self.with_variables({**self.variables, **values}, self._state)
            self.variables = {}  # As after any assignment, the old dict is the caller's own.
            self._replace(state)

    def commit(self, before: State, updates: State) -> bool:
        """False if another thread has changed the state since `before`."""
        with self.lock:
            self.has_changed = True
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

    def _is_edited(self) -> bool:
        held, checked = self.variables, self._checked
        return len(held) != len(checked) or not all(map(operator.is_, held.values(), checked.values()))

    def _replace(self, state: State) -> None:
        checked = variables_in(state)
        if list(self.variables) != list(checked):
            self.variables.clear()
        self.variables.update(checked)
        self._state, self._checked = state, checked


def variables_in(state: State) -> dict[str, Any]:
    return {key.name: value for key, value in state.items() if key.kind is Kind.VARIABLE}


def on_device(value: Any) -> Any:
    """Strings stay where they are."""
    if isinstance(value, jax.Array) or value.dtype.hasobject:
        return value
    with jax.enable_x64(True), eval_context():
        return jax.device_put(value)
