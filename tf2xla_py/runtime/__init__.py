"""Runs translated graphs: compiles and caches them, and walks those whose shapes depend on data."""
