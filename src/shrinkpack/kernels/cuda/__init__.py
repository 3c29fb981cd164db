"""This package has the source of the CUDA kernels, and compiles and launches it on a GPU or on the CPU."""
