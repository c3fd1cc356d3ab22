"""The ops that slide a window over an array, to pool or to collect what it covers."""
