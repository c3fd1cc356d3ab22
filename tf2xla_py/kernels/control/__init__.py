"""Conditionals, loops and optionals."""
