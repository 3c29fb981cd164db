"""The contenders of the photos benchmark. Each has `prepare`, and `write` if it needs a format of its own."""
