"""Lookup tables and tensor maps."""
