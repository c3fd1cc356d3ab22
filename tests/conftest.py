import os

import pytest
from hypothesis import settings

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
# oneDNN's kernels differ from TensorFlow's own on NaN and on what they refuse, and only some CPUs get them.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture
def registry():
    """Lets a test register ops, and forgets them afterwards."""
    from tf2xla_py.api import ops  # noqa: F401  (registers the built-in ops first)
    from tf2xla_py.registry import KERNELS

    before = dict(KERNELS)
    yield KERNELS
    KERNELS.clear()
    KERNELS.update(before)


@pytest.fixture
def compiles():
    """A list that gains an item each time XLA compiles a program."""
    import jax.monitoring

    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def calls_of(monkeypatch):
    """Gives a list that gains the arguments of each call of a module's function."""

    def watch(module, name):
        calls, function = [], getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
        return calls

    return watch
