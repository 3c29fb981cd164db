"""The `shrink` and `export` commands write samples as image files."""
