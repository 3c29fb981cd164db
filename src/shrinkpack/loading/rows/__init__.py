"""This stage reads rows from where they lie: in mapped files, in memory, on the device or at a URL."""
