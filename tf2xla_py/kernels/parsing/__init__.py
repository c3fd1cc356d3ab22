"""Ops that read and write serialized data: Examples, CSV, tensors, protos and raw bytes."""
