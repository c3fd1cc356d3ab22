"""Compares a model with live TensorFlow."""
