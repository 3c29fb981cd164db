"""The contenders of the loading benchmark, one a file.

Each has `prepare(job)`, which stores the data untimed and yields a function that opens its loader.
A peer whose best set-up depends on the machine yields several, such as one thread and all, and the fastest counts.
"""
