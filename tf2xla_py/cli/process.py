"""Settings for a whole process, which the command may make and the library may not."""

import atexit
import contextlib
import gc
import io
import os
import sys
import warnings
from pathlib import Path

_MAX_CACHE_BYTES = 1 << 30


def set_up(keeps_programs: bool) -> None:
    """Must come before JAX is imported. A variable that the user has set stays as it is."""
    # Importing and tracing make many objects and little garbage.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # Spares the last collection.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # oneDNN's kernels differ from TensorFlow's own on NaN, and only some CPUs get them.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    if keeps_programs:
        _use_compile_cache()
    else:  # The cache ignores names, so a program from it may carry those of another model's nodes.
        os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")


def _use_compile_cache() -> None:
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "-1")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    # Without a cache, all that is lost is time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tf2xla")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        trim(folder, _MAX_CACHE_BYTES)


def trim(folder: Path, max_bytes: int) -> None:
    """Keeps the programs last used. JAX's own limit would need one more package."""
    entries = [(path.stat(), path) for path in folder.glob("*-cache")]
    for stat, path in sorted(entries, key=lambda entry: -entry[0].st_atime):
        if (max_bytes := max_bytes - stat.st_size) < 0:
            path.unlink()
