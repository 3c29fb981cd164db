"""Every option is declared once. Flags, TOML keys and Python keywords all reach the same frozen record."""

from shrinkpack.options.record import OPTIONS, Option, Options, options_of
from shrinkpack.options.resolve import command_line, flag, flags, negated_flag, resolve

__all__ = ["OPTIONS", "Option", "Options", "command_line", "flag", "flags", "negated_flag", "options_of", "resolve"]
