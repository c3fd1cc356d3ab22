"""The ops that expose XLA's own operations."""
