"""Reductions over the rows that share an id."""
