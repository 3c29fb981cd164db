"""This stage turns encoded rows into pixels of one size."""
