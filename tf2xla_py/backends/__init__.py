"""The jaxpr passes that run between translation and XLA."""

PRECISIONS = ("float32", "tensorfloat32", "bfloat16", "float16")
