"""A SPEC is calls of known transforms with literal arguments. It is parsed, and never evaluated."""

import ast
import operator
import re
import warnings
from collections.abc import Callable
from inspect import signature
from typing import Any

from shrinkpack.augment.libraries.pillow import as_written
from shrinkpack.augment.libraries.torchvision import CONVERSIONS
from shrinkpack.augment.transform import TRANSFORMS, Transform
from shrinkpack.errors import UsageError, suggest

MAX_LENGTH = 10_000
MAX_DEPTH = 20

_EXAMPLE = 'Write calls with commas between them, as in "RandomCrop(32, padding=4), RandomHorizontalFlip()".'
_ASSIGNMENT = re.compile(r"\A\s*[\w.]+\s*=")
# The last name before a constant, as in InterpolationMode.BILINEAR, Image.BICUBIC and torch.float32.
_NAMESPACES = ("InterpolationMode", "Image", "Resampling", "AutoAugmentPolicy", "BoundingBoxFormat", "torch")
# Albumentations gives some of torchvision's names other arguments, so that `A.RandomCrop(32, 32)` would pad by 32.
_ALBUMENTATIONS = ("A", "alb", "albu", "albumentations")
# Real transforms of torchvision and timm. They are no slips of the pen, so no similar name is suggested.
_UNBATCHED = (
    "FiveCrop", "JPEG", "Lambda", "LinearTransformation", "RGB", "RandomChannelPermutation", "RandomOrder", "TenCrop",
)  # fmt: skip
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def parse(spec: str) -> list[object]:
    """Return the transforms that a SPEC names, some perhaps in lists."""
    if len(spec) > MAX_LENGTH:
        raise UsageError(f"The SPEC has {len(spec):,} characters, and the limit is {MAX_LENGTH:,}.")
    try:
        with warnings.catch_warnings(action="ignore"):  # The compiler warns of odd literals.
            # Inside brackets, line breaks, indentation and comments need no care.
            tree = ast.parse(f"[{_ASSIGNMENT.sub('', spec)}\n]", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = "its brackets do not match" if re.search("parenthes|unmatched|never closed", str(error)) else ""
        cause = cause or getattr(error, "msg", "") or "it is not valid Python"
        raise UsageError(f"The SPEC {spec!r:.200} cannot be read: {cause.rstrip('.?')}. {_EXAMPLE}") from None
    if _depth(tree) > MAX_DEPTH:
        raise UsageError(f"The SPEC is nested more than {MAX_DEPTH} deep. Flatten it.")
    if not isinstance(tree, ast.List):
        raise UsageError(f"The SPEC {spec!r:.200} is not a list of transforms. {_EXAMPLE}")
    return _transforms(tree)


def _depth(tree: ast.AST) -> int:
    """Count level by level, since the tree may be too deep for recursion."""
    depth, level = 0, [tree]
    while level := [
        child
        for node in level
        for child in ast.iter_child_nodes(node)
        if isinstance(child, ast.expr | ast.keyword | ast.comprehension | ast.arguments)
    ]:
        depth += 1
    return depth


def _transforms(node: ast.expr) -> list[object]:
    if isinstance(node, ast.Call):
        return [_call(node)]
    if isinstance(node, ast.List | ast.Tuple):
        items = [_call(item) if isinstance(item, ast.Call) else _transforms(item) for item in node.elts]
        return as_written([(isinstance(item, ast.Call) and _last_name(item.func)) or "" for item in node.elts], items)
    if name := _last_name(node):
        _maker(name)
        raise UsageError(f"{name} needs brackets in a SPEC: write {name}(...).")
    raise UsageError(f"{_shown(node)} is not a transform. {_EXAMPLE}")


def _last_name(node: ast.expr) -> str | None:
    """Return the end of a dotted name. What comes before it, such as `transforms.v2.`, does not matter."""
    if isinstance(node, ast.Attribute):
        return node.attr if _last_name(node.value) else None
    return node.id if isinstance(node, ast.Name) else None


def _maker(name: str) -> Callable[..., Transform | None]:
    makers: dict[str, Callable[..., Transform | None]] = {**TRANSFORMS, **CONVERSIONS}
    makers["RandomResizedCropAndInterpolation"] = TRANSFORMS["RandomResizedCrop"]  # That is timm's name for it.
    if name not in makers:
        alike = [known for known in makers if known.lower() == name.lower().replace("_", "")]
        hint = "" if name in _UNBATCHED else suggest(alike[0] if alike else name, makers)
        raise UsageError(
            f"There is no batched transform '{name:.80}'.{hint} There are: {', '.join(TRANSFORMS)}. "
            "For any other, pass torchvision's own object from Python, which runs on one sample at a time."
        )
    return makers[name]


def _call(node: ast.Call) -> Transform | None:
    name = _last_name(node.func)
    if name is None:
        raise UsageError(f"{_shown(node)} is not a transform. {_EXAMPLE}")
    if isinstance(node.func, ast.Attribute) and ast.unparse(node.func).partition(".")[0] in _ALBUMENTATIONS:
        raise UsageError(
            f"{_shown(node.func)} looks like a step of Albumentations, and a SPEC takes torchvision's names and "
            "arguments. Pass the pipeline itself from Python, without quotes."
        )
    maker = _maker(name)
    parameters = signature(maker).parameters
    keywords = {keyword.arg or "**": keyword.value for keyword in node.keywords}
    takes = f"It takes {', '.join(parameters) or 'no arguments'}."
    if unknown := [keyword for keyword in keywords if keyword not in parameters]:
        raise UsageError(f"{name} has no argument '{unknown[0]:.80}'.{suggest(unknown[0], parameters)} {takes}")
    if len(keywords) < len(node.keywords):
        raise UsageError(f"{name}: an argument is given twice. {takes}")
    try:
        nodes = signature(maker).bind(*node.args, **keywords).arguments
    except TypeError as error:
        raise UsageError(f"{name}: {error}. {takes}") from None
    return maker(**{key: _transforms(n) if key == "transforms" else _value(n, name) for key, n in nodes.items()})


def _value(node: ast.expr, owner: str) -> Any:
    match node:
        case ast.Constant(value) if value is None or isinstance(value, float | str) or _is_number(value):
            return value
        case ast.Constant(bool(value)):
            return value
        case ast.List(items) | ast.Tuple(items):
            return [_value(item, owner) for item in items]
        case ast.Attribute(namespace, constant) if _last_name(namespace) in _NAMESPACES:
            return constant.lower().replace("_", "-")
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand) if _is_number(value := _value(operand, owner)):
            return -value if isinstance(sign, ast.USub) else value
        case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
            first, second = _value(left, owner), _value(right, owner)
            if _is_number(first) and _is_number(second) and (second or not isinstance(operation, ast.Div)):
                return _ARITHMETIC[type(operation)](first, second)
            repeats = isinstance(operation, ast.Mult) and type(second) is int and 0 < second <= 1024
            if repeats and isinstance(first, list) and len(first) == 1 and _is_number(first[0]):
                return first * second  # This allows [0.5] * 3.
    raise UsageError(
        f"{owner}: {_shown(node)} is not a plain value, and a SPEC is never evaluated. Write the value out."
    )


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e100


def _shown(node: ast.expr) -> str:
    try:
        return f"{ast.unparse(node):.80}"
    except ValueError:  # An integer may have too many digits to print.
        return "a very long number"
