"""This stage splits finished blocks into batches, and hands them out."""
