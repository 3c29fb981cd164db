"""The command line. Each command's file parses, calls and renders; nothing else in the package prints."""

from shrinkpack.cli.app import main

__all__ = ["main"]
