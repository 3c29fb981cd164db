"""The command line: parse, call, render. Nothing else in the package prints."""

from shrinkpack.cli.app import main

__all__ = ["main"]
