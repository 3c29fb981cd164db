"""A Loader keeps its ranks, its generation and its position here, from one pass to the next."""
