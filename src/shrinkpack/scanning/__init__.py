"""The `scan` command finds what a source holds and what is wrong with it, and reports that."""
