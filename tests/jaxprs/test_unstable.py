"""A release of JAX that moves its unstable parts takes a change to one module."""

import pathlib
import re

import tf2xla_py

PACKAGE = pathlib.Path(tf2xla_py.__file__).parent
UNSTABLE = re.compile(r"\b(jax\.|from jax import .*\b)(_src|core|extend|interpreters)\b|(from|import) jaxlib")


def test_only_one_module_and_the_kernels_that_emit_stablehlo_name_them():
    users = {path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py") if UNSTABLE.search(path.read_text())}
    others = {path.as_posix() for path in users if path.parts[:2] != ("kernels", "xla")}
    assert others == {"jaxprs/unstable.py"}
