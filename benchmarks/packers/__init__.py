"""The contenders of the packing benchmark, one a file.

Each has `write(job)`, which is timed, and `read(job, rows)`, which gives those rows back as n x C x H x W uint8.
"""
