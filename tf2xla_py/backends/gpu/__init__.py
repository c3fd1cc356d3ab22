"""The passes that only a GPU gets."""
