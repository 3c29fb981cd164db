"""`precompute` runs a function over a pack once, and writes its outputs as another pack."""
