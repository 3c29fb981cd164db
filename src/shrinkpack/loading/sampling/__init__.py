"""This stage decides which rows a rank visits, and in which order."""
