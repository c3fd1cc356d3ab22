"""Tensor lists, and the tensor arrays and stacks of TF1, which are lists held as state."""
