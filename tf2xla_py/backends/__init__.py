"""The jaxpr passes that run between translation and XLA."""
