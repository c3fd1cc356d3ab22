"""The ops that hold a graph together: constants, identities, assertions, optionals and gradient rules."""
