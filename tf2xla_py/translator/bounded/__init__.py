"""Translates a graph whose sizes depend on data into one static program, in which arrays are padded."""

from tf2xla_py.translator.bounded.context import BoundedContext

__all__ = ["BoundedContext"]
