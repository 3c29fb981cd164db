"""Benchmarks against what a user would pick instead.

Run each as `python -m benchmarks.NAME`. Its docstring, which `--help` prints, is its method.
"""
