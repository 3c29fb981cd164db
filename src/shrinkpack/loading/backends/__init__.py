"""This stage gathers, augments and casts, with torch, the CPU kernel or the CUDA kernel."""
