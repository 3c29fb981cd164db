"""The command line parses arguments, calls a command and shows its result. Nothing else in the package prints."""

from shrinkpack.cli.app import main

__all__ = ["main"]
