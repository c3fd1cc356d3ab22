"""Ops on what outlasts a node: variables, optimizers' slots and lists."""
