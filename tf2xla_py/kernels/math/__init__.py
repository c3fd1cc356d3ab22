"""Matmuls, reductions, sorting and linear algebra."""
