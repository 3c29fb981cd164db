"""What augments and casts: torch, the CPU kernel or the CUDA kernel."""
