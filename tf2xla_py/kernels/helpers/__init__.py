"""What the families of kernels share. No op is registered here."""
