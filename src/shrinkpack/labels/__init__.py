"""This package parses what is said of the samples' labels, splits, groups and boxes, and merges it into one table."""
