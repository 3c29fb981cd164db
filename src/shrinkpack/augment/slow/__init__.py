"""A slow step is the user's own code, or a transform with no batched equivalent, run on one sample at a time."""
