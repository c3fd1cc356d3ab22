"""Tools that analyse and edit jaxprs. They know nothing of TensorFlow."""

from tf2xla_py.jaxprs.dataflow import DefUse, assemble, call, dependents, reads, split, variables
from tf2xla_py.jaxprs.primitives import body_of, is_matmul, is_plain
from tf2xla_py.jaxprs.rewriting import (
    Inline,
    Steps,
    inline,
    inline_calls,
    map_bodies,
    rebuild,
    rewrite,
    substitute,
    trace,
)
