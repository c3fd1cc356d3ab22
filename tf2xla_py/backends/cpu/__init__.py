"""The passes that only the CPU needs. `backends.pipeline` orders them."""
