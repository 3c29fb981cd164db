"""The CUDA kernels: their source, and compiling and launching it, on a GPU or on the CPU."""
