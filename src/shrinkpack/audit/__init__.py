"""The checks behind `scan`: pure functions from what was measured to what is wrong."""
