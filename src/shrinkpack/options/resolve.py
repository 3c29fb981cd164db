"""Flags, keywords and a config file become one record of options here, and a record becomes a command line again."""

import os
import reprlib
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from shrinkpack.errors import UsageError, counted, suggest
from shrinkpack.options.paths import LIST_MARK, anchor, map_paths
from shrinkpack.options.record import OPTIONS, Options
from shrinkpack.store.locations import redact


def resolve(command: str, keywords: Mapping[str, Any]) -> Options:
    """Return the options of a command.

    A keyword that is None counts as not given, and keywords win over a config file.
    """
    known = [name for name, option in OPTIONS.items() if command in option.commands]
    for name in keywords:
        if name not in known:
            raise UsageError(f"{command} has no option '{name}'.{suggest(name, known)}")
    chosen = {
        name: anchor(name, parse(name, value, flag(name)), "") for name, value in keywords.items() if value is not None
    }
    if path := chosen.get("config"):
        from shrinkpack.options.config import read_config

        for name, value in read_config(path, command).items():
            chosen.setdefault(name, anchor(name, parse(name, value, f"{path}: {name} ="), os.path.dirname(path)))
    for name in ("src", "out"):
        if name in known and not chosen.get(name):
            raise UsageError(f"{name.upper()} is missing. Give it as an argument, or as '{name}' in a --config file.")
    return Options(command=command, given=frozenset(chosen), **chosen)


def parse(name: str, value: Any, where: str) -> Any:
    """Parse the value of an option. The word "none" switches it off, and `where` begins any error."""
    default = OPTIONS[name].default
    if default in (None, ()) and OPTIONS[name].group and _says_none(value):
        return default
    try:
        return OPTIONS[name].parse(value)
    except ValueError as error:
        shown = "..." if name == "storage_options" else reprlib.repr(value)
        ending = "" if str(error).endswith("?") else "."
        raise UsageError(f"{where} {shown}: {error}{ending}") from None


def _says_none(value: Any) -> bool:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    return isinstance(value, str) and value.lower() == "none"


def flag(name: str) -> str:
    """Return an option's name on the command line, such as --on-error or SRC."""
    return f"--{name.replace('_', '-')}" if OPTIONS[name].group else name.upper()


def negated_flag(name: str) -> str:
    return flag(name).replace("--", "--no-", 1)


def flags(values: Mapping[str, Any]) -> list[str]:
    """Return the words of the flags that would give these values, leaving out the defaults."""
    words = []
    for name in OPTIONS:
        has_other_default = name in ("fit", "filter") and values.get("encode") and values.get("size")
        if name in values and (has_other_default or not _is_default(name, values[name])):
            value = map_paths(name, values[name], redact)
            if isinstance(value, bool):
                words.append(flag(name) if value else negated_flag(name))
            else:
                words += [word for text in _spell(name, value) for word in (flag(name), text)]
    return words


def command_line(options: Options, command: str, arguments: Iterable[str], **changes: Any) -> str:
    """Return a command to paste into a shell, with those of the given options that a pack would remember."""
    values = {name: getattr(options, name) for name in options.given if OPTIONS[name].remembered} | changes
    taken = {name: value for name, value in values.items() if command in OPTIONS[name].commands}
    return shlex.join(["shrinkpack", command, *map(redact, arguments), *flags(taken)])


def _is_default(name: str, value: Any) -> bool:
    default = OPTIONS[name].default
    return type(value) is type(default) and value == default


def _spell(name: str, value: Any) -> list[str]:
    """Return the text of a value for each time that its flag is given."""
    if name in ("size", "clean_size"):
        return [str(value[0]) if value[0] == value[1] else f"{value[0]}x{value[1]}"]
    if name in ("range", "background"):
        return [",".join(f"{part:.15g}" for part in value)]
    if isinstance(value, dict):
        entries = [f"{key}={entry}" for key, entry in value.items()]
        return entries if OPTIONS[name].repeats else [",".join(entries)]
    if name == "classes" and not isinstance(value, str):  # No flag can give the names themselves.
        return [f"<{counted(len(value), 'name')}>"]
    if name == "exclude":
        return [entry.removeprefix(LIST_MARK) for entry in value]
    return list(value) if OPTIONS[name].repeats and isinstance(value, tuple) else [str(value)]
