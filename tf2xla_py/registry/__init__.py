"""Which ops exist, what they take, and the kernel that translates each."""
