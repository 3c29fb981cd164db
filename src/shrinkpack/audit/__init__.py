"""The checks behind `scan` and `verify`."""
