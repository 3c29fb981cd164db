"""Lowering translates drawn operations into instructions for the kernels. It starts in operations.py."""
