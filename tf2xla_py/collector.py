"""Keeps Python's garbage collector from scanning a large graph over and over."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Loading and tracing make many objects and few cycles; collections would take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def promote() -> None:
    """Moves all objects to the oldest generation unscanned. Only once, or cycles might never be collected."""
    # With more, the caller has frozen them. Python 3.12 starts with a few hundred.
    if gc.get_freeze_count() < 1000:
        gc.freeze()
        gc.unfreeze()
