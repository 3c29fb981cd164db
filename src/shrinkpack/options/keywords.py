"""These types show editors and type checkers the keywords of each Python function. None counts as not given.

They repeat the names in `Options`, since an editor runs no code. A test holds them to it.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

Path = str | os.PathLike[str]
Texts = str | Sequence[str]
Size = int | str | Sequence[int]


class CommonKeywords(TypedDict, total=False):
    storage_options: Mapping[str, Any] | None
    json: bool | None
    quiet: bool | None
    config: Path | None


class _SourceKeywords(CommonKeywords, total=False):
    labels: Any
    file_column: str | None
    label_column: Texts | None
    split_column: str | None
    group_by: str | None
    label_from: str | re.Pattern[str] | None
    group_from: str | re.Pattern[str] | None
    classes: Path | Sequence[Any] | None
    target: Literal["class", "multilabel", "numeric", "none"] | None
    label_separator: str | None
    uncertain: int | str | None
    layout: Literal["auto", "classes", "flat", "chw", "hwc", "hw", "any"] | None
    include: Texts | None
    exclude: Path | Sequence[Path] | None
    files_from: Path | None
    null: bool | None
    name_encoding: str | None
    encoding: str | None
    checksum: bool | None
    size: Size | None
    fit: Literal["stretch", "crop", "pad", "short", "long"] | None
    channels: int | Literal["auto", "1", "3", "keep"] | None
    dtype: Any
    range: str | Sequence[float] | None
    filter: Literal["bilinear", "bicubic", "lanczos", "box", "hamming", "nearest"] | None
    exact: bool | None
    background: int | str | Sequence[int] | None
    quality: int | str | None
    workers: int | None
    scheduler: Any
    on_error: Literal["fail", "skip"] | None
    max_errors: int | str | None
    max_pixels: int | None
    timeout: float | None
    allow: Texts | None


class _PlanKeywords(_SourceKeywords, total=False):
    column: Texts | None
    relabel: Path | None
    mask: Any
    ignore_index: int | None
    mask_colours: Path | None
    mask_orientation: Literal["upright", "stored", "none"] | None
    boxes: Any
    box_format: str | None
    pair: Mapping[str, Any] | Texts | None
    raw: str | None
    stack: Literal["channels", "axis"] | None
    encode: Literal["jpeg", "png", "none"] | None
    split: Mapping[str, float] | str | None
    stratify: bool | None
    split_seed: int | None
    augment: Any
    copies: int | None
    clean_size: Size | None
    keep_clean: bool | None


class _WriteKeywords(TypedDict, total=False):
    max_loss: str | None
    wait: bool | None
    force: bool | None


class ScanKeywords(_PlanKeywords, total=False):
    deep: bool | None
    strict: bool | None
    html: Path | None
    findings: Path | None
    table: Path | None


class ShrinkKeywords(_SourceKeywords, _WriteKeywords, total=False):
    format: Literal["png", "jpeg"] | None


class PackKeywords(_PlanKeywords, _WriteKeywords, total=False):
    seed: int | Literal["auto"] | None
    keep: int | str | None
    append: bool | None
    like: Path | None
    fresh: bool | None
    repair: bool | None
    dry_run: bool | None


class PrecomputeKeywords(CommonKeywords, total=False):
    keep: int | str | None
    repair: bool | None
    world_size: int | None
    wait: bool | None


class InfoKeywords(CommonKeywords, total=False):
    generation: int | None


class VerifyKeywords(InfoKeywords, total=False):
    source: Path | Sequence[Path] | None
    device: Any
    count: int | None
    workers: int | None
    timeout: float | None


class LsKeywords(InfoKeywords, total=False):
    from_split: str | None
    ids: Any


class PreviewKeywords(LsKeywords, total=False):
    augment: Any
    copies: int | None
    seed: int | Literal["auto"] | None
    count: int | None


class ExportKeywords(LsKeywords, total=False):
    workers: int | None
    allow: Texts | None
    force: bool | None


class PinKeywords(CommonKeywords, total=False):
    remove: bool | None
    wait: bool | None
