"""Bytes to pixels: decoders, colour, value range and resizing. Never imports torch."""
