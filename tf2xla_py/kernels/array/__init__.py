"""The ops that create, move and pick elements."""
