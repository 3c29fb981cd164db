"""Every option, declared once. Flags, TOML keys and Python keywords all reach the same frozen record."""

from shrinkpack.options.record import OPTIONS, Option, Options
from shrinkpack.options.resolve import command_line, flag, flags, resolve

__all__ = ["OPTIONS", "Option", "Options", "command_line", "flag", "flags", "resolve"]
