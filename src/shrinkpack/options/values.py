"""These functions parse the values of options.

Each takes a flag's text, a TOML value, a Python value or its own result, and raises ValueError with what it expected.
"""

import codecs
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shrinkpack.errors import suggest
from shrinkpack.fields import ITEM_BYTES
from shrinkpack.findings import ALLOWABLE

Parser = Callable[[Any], Any]

MAX_SIDE = 65_535
SPLIT_NAMES = {
    "train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
TABLE_NAME = re.compile(r"(?i)\.(csv|tsv|txt|jsonl?|xlsx|parquet)(\.gz)?$")
RESERVED_FIELDS = ("image", "mask", "label", "index")

_FEW = 64  # A longer list of arrays is a list of samples, and a longer list of texts is one of labels.


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("expected true or false")
    return word in ("true", "yes", "on", "1")


def integer(low: int, high: int = 2**63 - 1) -> Parser:
    def parse(value: Any) -> int:
        match = re.fullmatch(r"([+-]?[0-9][0-9_]{0,30})(?:\.0*)?", str(value).strip())
        if not match or not low <= (whole := int(match[1].replace("_", ""))) <= high:
            raise ValueError(f"expected a whole number from {low}" + (f" to {high:,}" if high < 2**62 else " up"))
        return whole

    return parse


def number(value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError("expected a number")


def seconds(value: Any) -> float:
    if (result := number(value)) <= 0:
        raise ValueError("expected a number of seconds above 0")
    return result


class Choice:
    """This parser takes one of a few words."""

    def __init__(self, *words: str) -> None:
        self.words = words  # A shell completes these.

    def __call__(self, value: Any) -> str:
        word = str(value).strip().lower()
        word = {"jpg": "jpeg"}.get(word, word.removeprefix("torch."))
        if word not in self.words:
            raise ValueError(f"expected one of {', '.join(self.words)}.{suggest(word, self.words)}".rstrip("."))
        return word


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or value == "":
        raise ValueError("expected a text")
    return str(value)


def texts(value: Any) -> tuple[str, ...]:
    return tuple(path(item) if isinstance(item, os.PathLike) else text(item) for item in _several(value))


def kinds(value: Any) -> tuple[str, ...]:
    """Return kinds of finding, of which one word may give several, with commas between them."""
    words = {word.strip().lower().replace("-", "_") for each in texts(value) for word in each.split(",")}
    if unknown := words - set(ALLOWABLE):
        word = min(unknown)
        hint = suggest(word, ALLOWABLE) or " A run that stops names its own"
        raise ValueError(f"'{word}' is no kind of doubt.{hint}")
    return tuple(sorted(words))


def path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fsdecode(value):
        raise ValueError("expected a path")
    return os.fsdecode(value)


def one_path(value: Any) -> str:
    """Refuse a flag that was repeated for each split, since only the last would count."""
    if len(paths := _several(value)) != 1:
        raise ValueError("expected one path. Write {split} in it to name a file for each split")
    return path(paths[0])


def path_or_data(value: Any) -> Any:
    """Take a path or, from Python, an array, a list or a Dataset in its place."""
    return value if hasattr(value, "__len__") and not isinstance(value, str | dict) else path(value)


class Tables(tuple[str, ...]):
    """This type tells the paths of several tables from a list of labels."""


@dataclass(frozen=True, eq=False)
class Rows:
    """This is a table that was passed from Python, held by column."""

    columns: dict[str, list[Any]]

    def __repr__(self) -> str:
        return "<rows from Python>"


def _rows(value: Any) -> Rows | None:
    """Take a list of dicts, or a DataFrame of pandas or Polars, which are known by their methods."""
    if isinstance(value, Rows):
        return value
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
        if not all(isinstance(row, Mapping) for row in value):
            raise ValueError("expected a dict for every row")
        names = dict.fromkeys(name for row in value for name in row)
        return Rows({str(name): [row.get(name) for row in value] for name in names})
    if not (hasattr(value, "columns") and hasattr(value, "to_dict")):
        return None
    if len(set(value.columns)) < len(value.columns):
        raise ValueError("expected a name of its own for each column")
    if hasattr(value, "reset_index"):  # The index of a pandas DataFrame may hold the names of the files.
        has_names = any(value.index.names) or value.index.dtype.kind not in "iu"
        if has_names and set(value.index.names).isdisjoint(value.columns):
            value = value.reset_index()
    return Rows({str(name): value[name].to_list() for name in value.columns})


def boxes(value: Any) -> str | Rows:
    return _rows(value) or one_path(value)


def tables_or_data(value: Any) -> Any:
    """Take the paths of tables, a table from Python, or the labels themselves."""
    if rows := _rows(value):
        return rows
    is_short_list = isinstance(value, list | tuple) and 0 < len(value) <= _FEW
    if is_short_list and all(_is_path(item) and TABLE_NAME.search(os.fsdecode(item)) for item in value):
        return Tables(map(path, value)) if len(value) > 1 else path(value[0])
    return path_or_data(value)


def sources(value: Any) -> tuple[Any, ...]:
    """Take one source or several. A list of samples, such as (image, label) pairs, is one source."""
    return tuple(
        item if isinstance(item, Iterable) and not isinstance(item, str | bytes) else path_or_data(item)
        for item in (value if _are_sources(value) else [value])
    )


def _are_sources(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    if len(value) > _FEW:
        return all(map(_is_path, value))
    return all(_is_path(item) or hasattr(item, "shape") for item in value)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def anything(value: Any) -> Any:
    return value


def mapping(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    entries = [str(item).partition("=") for item in _several(value)]
    if not all(name and equals for name, equals, _ in entries):
        raise ValueError("expected NAME=VALUE")
    if len({name.strip() for name, _, _ in entries}) < len(entries):
        raise ValueError("a name is given twice")
    return {name.strip(): rest.strip() for name, _, rest in entries}


def storage_options(value: Any) -> dict[str, Any]:
    """Parse the values of KEY=VALUE as JSON, since fsspec would take any text for true. Names and secrets stay text."""
    entries = mapping(value)
    if isinstance(value, Mapping):
        return entries
    for name, entry in entries.items():
        with suppress(ValueError, RecursionError):
            if entry.lower() in ("true", "false") or not re.search("key|secret|token|pass|user|name|profile", name):
                entries[name] = json.loads(entry if entry.startswith("{") else entry.lower())
    return entries


def encoding(value: Any) -> str:
    """Take the name of an encoding in which ASCII stays as it is, as an archive's names need."""
    try:
        if b"a/0.png".decode(name := codecs.lookup(text(value)).name) == "a/0.png":
            return name
    except (LookupError, UnicodeError):
        pass
    raise ValueError("expected the name of an encoding, such as cp932, gbk, euc-kr or cp866")


def text_encoding(value: Any) -> str:
    try:
        "".encode(name := codecs.lookup(text(value)).name)
    except (LookupError, UnicodeError):
        raise ValueError("expected the name of an encoding, such as utf-8, cp1250 or gbk") from None
    return name


def pairs(value: Any) -> dict[str, Any]:
    entries = mapping(value)
    for name in entries:
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or name in RESERVED_FIELDS:
            raise ValueError(f"expected NAME=PATH, where NAME is a word other than {', '.join(RESERVED_FIELDS)}")
    return {name: path_or_data(entry) for name, entry in entries.items()}


def regex(value: Any) -> str:
    try:
        return re.compile(value.pattern if isinstance(value, re.Pattern) else text(value)).pattern
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"expected a regular expression ({error})") from None


def size(value: Any) -> tuple[int, int]:
    try:
        sides = [integer(1, MAX_SIDE)(side) for side in _parts(value, "[xX×*,]")]
    except ValueError:
        sides = []
    if len(sides) not in (1, 2):
        raise ValueError(f"expected a side such as 32, or HEIGHTxWIDTH such as 48x64, each from 1 to {MAX_SIDE:,}")
    return sides[0], sides[-1]


def sizes(value: Any) -> tuple[tuple[int, int], ...]:
    sides = _several(value)
    if any(isinstance(each, numbers.Number) for each in sides):
        raise ValueError("expected a list of (height, width)")
    return tuple(dict.fromkeys(map(size, sides)))


def several(value: Any) -> tuple[Any, ...]:
    return tuple(_several(value))


def device(value: Any) -> str | int:
    """Take a name, a GPU's number or a torch.device."""
    return value if isinstance(value, int) else text(str(value))


def function(value: Any) -> Any:
    if not (callable(value) or (isinstance(value, str) and ":" in value)):
        raise ValueError("expected MODULE:NAME or, from Python, a function")
    return value


def normalize(value: Any) -> Any:
    """Take a flag's text, and leave any Python value for the Loader to check."""
    if not isinstance(value, str):
        return value
    if ":" not in value:
        return boolean(value)
    return [[number(part) for part in half.split(",")] for half in value.split(":")]


def value_range(value: Any) -> tuple[float, float]:
    ends = _parts(value, ",")
    if len(ends) != 2 or number(ends[0]) >= number(ends[1]):
        raise ValueError("expected LO,HI with LO below HI, such as 0,4095")
    return number(ends[0]), number(ends[1])


def colour(value: Any) -> tuple[int, ...]:
    word = str(value).strip().lower()
    if re.fullmatch("#[0-9a-f]{6}", word):
        return tuple(bytes.fromhex(word[1:]))
    parts = _parts({"black": 0, "white": 255, "gray": 128, "grey": 128}.get(word, value), ",")
    if len(parts) not in (1, 3) or not all(re.fullmatch(r"\s*\d{1,3}\s*", str(p)) and int(p) < 256 for p in parts):
        raise ValueError("expected black, white, a level from 0 to 255, R,G,B or #rrggbb")
    return tuple(map(int, parts * 3))[:3]


def shares(value: Any) -> dict[str, float]:
    """Return the shares to move out of train, by split. A share for train itself is accepted if the sum is 1."""
    example = "expected shares between 0 and 1, such as val=0.1,test=0.1"
    result: dict[str, float] = {}
    entries = value if isinstance(value, Mapping) else [part for v in _several(value) for part in str(v).split(",")]
    try:
        for name, share in mapping(entries).items():
            split = SPLIT_NAMES.get(name.lower(), name)
            if split in result or not re.fullmatch(r"\w[\w.-]*", split):
                raise ValueError(example)
            result[split] = number(share[:-1]) / 100 if str(share).endswith("%") else number(share)
    except ValueError:
        raise ValueError(example) from None
    if list(result.values()) == [1] and "train" not in result:  # All of the source is held out.
        return result
    if not result or not all(0 < share < 1 for share in result.values()):
        raise ValueError(example)
    if "train" in result and abs(sum(result.values()) - 1) > 1e-6:
        raise ValueError("with a share for train, the shares must add up to 1")
    result.pop("train", None)
    if sum(result.values()) >= 1 - 1e-9:
        raise ValueError("the shares leave nothing for train")
    return result


def seed(value: Any) -> int | str:
    if str(value).strip().lower() == "auto":
        return "auto"
    try:
        return integer(0)(value)
    except ValueError:
        raise ValueError("expected a whole number from 0 up, or auto") from None


def budget(value: Any) -> int | str:
    """Take a count, or a percentage, which is kept as text."""
    word = str(value).strip()
    if re.fullmatch(r"\d+(\.\d+)?\s*%", word, re.ASCII) and float(word[:-1]) <= 100:
        return f"{float(word[:-1]):f}".rstrip("0").rstrip(".") + "%"
    if re.fullmatch(r"\d{1,18}", word, re.ASCII):
        return int(word)
    raise ValueError("expected a count such as 10, or a percentage such as 0.5%")


def percentage(value: Any) -> str:
    """Take a percentage with its sign, since a bare 0.1 could mean a tenth or a thousandth."""
    with suppress(ValueError):
        if isinstance(share := budget("0%" if str(value).strip() == "0" else value), str):
            return share
    raise ValueError("expected a percentage with its sign, such as 5%")


def raw(value: Any) -> str:
    word = str(value).strip().lower().replace("×", "x").replace(",", "x").replace(" ", "")
    dtype, _, shape = word.partition(":")
    if dtype not in ITEM_BYTES or not re.fullmatch(r"(-1|[1-9]\d{0,17})(x[1-9]\d{0,17})+", shape, re.ASCII):
        raise ValueError("expected DTYPE:SHAPE, such as float32:30316x1x160x392 (-1 counts the samples for you)")
    return word


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _parts(value: Any, separator: str) -> list[Any]:
    if isinstance(value, str):
        return list(re.split(separator, value))
    return [value] if isinstance(value, numbers.Number) else _several(value)
