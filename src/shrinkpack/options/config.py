"""Config files are TOML. A key at the top serves every command that has it, and a table such as [pack] serves one."""

import re
import tomllib
from pathlib import Path
from typing import Any

from shrinkpack.errors import DataError, UsageError, suggest
from shrinkpack.options.paths import map_paths
from shrinkpack.options.record import ALL, OPTIONS
from shrinkpack.store.pipes import is_pipe, read_pipe
from shrinkpack.text import decode_text

_MAX_BYTES = 1 << 20
# The time and memory that tomllib needs grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(r"""(?<![\w-])(?:(?:[\w-]++|"(?:[^"\\\n]|\\.){0,99}+"|'[^'\n]{0,99}+')[ \t]*+\.[ \t]*+){100}""")


def read_config(path: str, command: str) -> dict[str, Any]:
    """Return the unparsed values that a config file holds for a command, by option name."""
    document = _by_name(_load(path), path)
    sections = {name: document.pop(name) for name in ALL if isinstance(document.get(name), dict)}
    _check(document, path, None)
    for name, section in sections.items():
        sections[name] = _by_name(section, path)
        _check(sections[name], path, name)
    shared = {name: value for name, value in document.items() if command in OPTIONS[name].commands}
    if command == "preview":  # A shared `augment` is baked into the pack already.
        shared = {name: value for name, value in shared.items() if not OPTIONS[name].remembered}
    return shared | sections.get(command, {})


def _load(path: str) -> dict[str, Any]:
    try:
        if is_pipe(path):
            data = read_pipe(path, _MAX_BYTES + 1)
        else:
            with Path(path).expanduser().open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise UsageError(f"{path}: a config file may hold at most 1 MiB. Is this the right file?")
        text = decode_text(data, path, "utf-8")
        if _DEEP_KEY.search(text):
            raise UsageError(f"{path}: a key has over 100 parts, and no option has over 3. Is this the right file?")
        return tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"{path}: cannot read the config file: {error.strerror}. Check the path.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = "Write texts in straight quotes, backslashes in single quotes, and true and false in lower case."
        raise UsageError(f"{path}: this is not valid TOML: {error}. {advice}") from None
    except DataError as error:
        raise UsageError(str(error)) from None


def _by_name(table: dict[str, Any], path: str) -> dict[str, Any]:
    """Spell the keys of a table as the names of options."""
    named = {re.sub(r"[-\s]", "_", key.strip().lstrip("-").lower()): value for key, value in table.items()}
    if len(named) < len(table):
        raise UsageError(f"{path}: a key is given twice, in two spellings. Remove one.")
    return named


def _check(table: dict[str, Any], path: str, command: str | None) -> None:
    """Refuse a key that is no option of the command, or of any command if that is None."""
    known = [name for name, option in OPTIONS.items() if command is None or command in option.commands]
    known.remove("config")

    def refuse_escapes(text: str) -> str:
        if re.search(r"[\0-\x1f]", text):
            raise UsageError(f"{path}: TOML reads the backslash in {text!r} as an escape. Use / or single quotes.")
        return text

    for name, value in table.items():
        if name not in known:
            where = f" in [{command}]" if command else ""
            hint = suggest(name, [*known, *ALL]) or " See the command's --help for the keys."
            raise UsageError(f"{path}: unknown key '{name}'{where}.{hint}")
        if isinstance(value, str):
            map_paths(name, (value,) if name in ("src", "source", "exclude") else value, refuse_escapes)
