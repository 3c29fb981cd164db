"""The commands' work: planning, decoding, assembling and checking."""
