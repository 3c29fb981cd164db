"""A pipeline with a slow step runs up to that step in worker processes, a whole batch in each, ahead of training."""
