"""Runs TensorFlow graphs on XLA, through JAX, with no TensorFlow installed."""

import importlib.util
from typing import TYPE_CHECKING, Any

from tf2xla_py import collector

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tf2xla_py.api import *  # noqa: F403
else:
    # JAX takes a second to import, which `tf2xla --help` should not wait for.
    def __getattr__(name: str) -> Any:
        # Python asks here first for a submodule that it has yet to import.
        if not importlib.util.find_spec(f"{__name__}.{name}"):
            if "__all__" not in globals():
                with collector.paused():
                    api = importlib.import_module(f"{__name__}.api")
                    collector.promote()
                globals().update({public: getattr(api, public) for public in [*api.__all__, "__all__"]})
            if name in globals():
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
