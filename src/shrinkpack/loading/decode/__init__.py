"""Turning encoded rows into pixels of one size."""
