"""The pages of --help. Typer's own show Python types, and cannot put the usual options first."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shrinkpack.options import OPTIONS, Option, Options, flag
from shrinkpack.options.resolve import negated_flag

Rows = Sequence[tuple[str, str]]

_WIDEST = 120  # columns


def flags_of(name: str) -> list[str]:
    """A remembered switch needs a way to be switched off again."""
    option = OPTIONS[name]
    return [flag(name), negated_flag(name)] if option.remembered and not option.metavar else [flag(name)]


def options_of(command: str) -> dict[str, Option]:
    return {name: option for name, option in OPTIONS.items() if option.group and command in option.commands}


def option_sections(command: str, usual: Sequence[str]) -> Mapping[str, Rows]:
    """By heading, with the `usual` options first."""
    sections: dict[str, list[tuple[str, str]]] = {}
    for name, option in ({name: OPTIONS[name] for name in usual} | options_of(command)).items():
        default = getattr(Options, name)
        is_shown = isinstance(default, str | int | float) and not isinstance(default, bool)
        row = f"{', '.join(flags_of(name))} {option.metavar}".strip(), option.help + f" Default: {default}." * is_shown
        sections.setdefault("The usual options" if name in usual else option.group, []).append(row)
    return sections


def write_page(formatter: Any, usage: str, text: str, examples: Iterable[str], sections: Mapping[str, Rows]) -> None:
    """`formatter` is the parser's, whose class Typer does not export."""
    formatter.width = max(min(shutil.get_terminal_size().columns, _WIDEST) - 2, 50)
    formatter.write(f"Usage: shrinkpack {usage}\n\n")
    formatter.write_text(text)
    with formatter.section("Examples"):
        formatter.write("".join(f"  shrinkpack {example}\n" for example in examples))
    for heading, rows in sections.items():
        with formatter.section(heading):
            formatter.write_dl(rows)
