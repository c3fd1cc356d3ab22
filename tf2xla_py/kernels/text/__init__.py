"""Strings: plain Python on the host, over NumPy arrays of `bytes`."""
