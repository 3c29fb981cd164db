"""A transform's arguments are checked here, and each is put into one canonical form."""

from math import inf, isfinite
from numbers import Integral, Real
from typing import Any, NoReturn

from shrinkpack.errors import UsageError, suggest

MAX_SIDE = 65_536
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
_LARGEST = 1e30  # This leaves room for arithmetic in float32.


def plain(value: object) -> Any:
    """Return a tensor, an array or a numpy scalar as Python values."""
    return value.tolist() if hasattr(value, "tolist") else value


def _bounds(low: float, high: float) -> str:
    if high < inf:
        return f" from {low:g} to {high:g}"
    return f" of at least {low:g}" if low > -inf else ""


class Check:
    """Check one transform's arguments. Each refusal names the transform, the argument and the value."""

    def __init__(self, transform: object) -> None:
        self.owner = type(transform).__name__

    def refuse(self, name: str, wanted: str, value: object, hint: str = "") -> NoReturn:
        raise UsageError(f"{self.owner}: {name} must be {wanted}, not {value!r:.80}.{hint}")

    def flag(self, name: str, value: object) -> bool:
        if not isinstance(value, bool):
            self.refuse(name, "True or False", value)
        return value

    def number(self, name: str, value: object, low: float = -inf, high: float = inf) -> float:
        """Accept a finite number. Integers stay integers."""
        number = plain(value)
        real = isinstance(number, Real) and not isinstance(number, bool)
        if not (real and abs(number) <= _LARGEST and isfinite(number) and low <= number <= high):
            self.refuse(name, f"a number{_bounds(low, high)}", value)
        return int(number) if isinstance(number, Integral) else float(number)

    def probability(self, value: object) -> float:
        return float(self.number("p", value, 0, 1))

    def antialias(self, value: object) -> bool:
        """None means False, as in torchvision."""
        return value is not None and self.flag("antialias", value)

    def whole(self, name: str, value: object, low: int = 1, high: int = MAX_SIDE) -> int:
        number = plain(value)
        if not isinstance(number, int) or isinstance(number, bool) or not low <= number <= high:
            self.refuse(name, f"a whole number from {low:,} to {high:,}", value)
        return number

    def items(self, name: str, value: object, lengths: tuple[int, ...] = ()) -> list[object]:
        """Return the items of a sequence of one of these lengths, or of any. A lone value is a sequence of one."""
        given = plain(value)
        items = list(given) if isinstance(given, list | tuple) else [given]
        if not items or (lengths and len(items) not in lengths):
            self.refuse(name, f"{' or '.join(map(str, lengths)) or '1 or more'} numbers", value)
        return items

    def numbers(
        self, name: str, value: object, lengths: tuple[int, ...] = (), low: float = -inf, high: float = inf
    ) -> tuple[float, ...]:
        return tuple(self.number(name, item, low, high) for item in self.items(name, value, lengths))

    def interval(self, name: str, value: object, low: float = -inf, high: float = inf) -> tuple[float, float]:
        first, last = self.numbers(name, value, (2,), low, high)
        if first > last:
            self.refuse(name, "(min, max), in that order", value)
        return float(first), float(last)

    def positive_interval(self, name: str, value: object) -> tuple[float, float]:
        interval = self.interval(name, value)
        if interval[0] <= 0:
            self.refuse(name, "above 0", value)
        return interval

    def around(
        self, name: str, value: object, centre: float = 0, low: float = -inf, high: float = inf
    ) -> tuple[float, float]:
        """Accept (min, max), or one number for that far on both sides of the centre."""
        if isinstance(plain(value), list | tuple):
            return self.interval(name, value, low, high)
        reach = self.number(name, value, 0, high - centre)
        return float(max(centre - reach, low)), float(centre + reach)

    def size(self, name: str, value: object) -> tuple[int, int]:
        sides = [self.whole(name, item) for item in self.items(name, value, (1, 2))]
        return sides[0], sides[-1]

    def padding(self, value: object) -> int | tuple[int, ...]:
        """Return one number if all sides are alike, and otherwise (left, top, right, bottom)."""
        sides = [self.whole("padding", item, 0) for item in self.items("padding", value, (1, 2, 4))]
        return sides[0] if len(set(sides)) == 1 else tuple(sides * (4 // len(sides)))

    def colour(self, name: str, value: object) -> float | tuple[float, ...]:
        """Accept one number, or one for each channel."""
        numbers = self.numbers(name, 0 if value is None else value)
        return numbers[0] if len(numbers) == 1 else numbers

    def choice(self, name: str, value: object, known: tuple[str, ...]) -> str:
        if not isinstance(value, str) or value not in known:
            self.refuse(name, f"one of {', '.join(known)}", value, suggest(f"{value!s:.80}", known))
        return value

    def interpolation(self, value: object, known: tuple[str, ...]) -> str:
        """Accept a name, a member of torchvision's InterpolationMode or one of Pillow's constants."""
        value = getattr(value, "value", value)
        return self.choice("interpolation", _PILLOW_FILTERS.get(value, value) if type(value) is int else value, known)
