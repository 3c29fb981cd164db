"""These are the stages of `pack`, which commands/pack.py runs in order."""
