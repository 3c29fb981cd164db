"""Which rows a rank visits, in which order, and how far it has come."""
