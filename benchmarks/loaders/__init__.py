"""The contenders of the loading benchmark, one a file.

Each has `prepare(job)`, which stores the data untimed and returns the function that opens its loader.
"""
