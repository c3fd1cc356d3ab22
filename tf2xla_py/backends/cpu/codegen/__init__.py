"""The kernel generator: loop nests, written as LLVM IR, that XLA calls on its own threads."""
