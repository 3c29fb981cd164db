"""Each command is a Python function here. Every flag is a keyword, with underscores for its dashes."""

import inspect
import os
import sys
import textwrap
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, Unpack, get_args

from shrinkpack import commands
from shrinkpack.errors import ShrinkpackWarning, UsageError
from shrinkpack.options import OPTIONS, keywords, resolve
from shrinkpack.results import (
    ExportResult,
    InfoResult,
    LsResult,
    PackResult,
    PinResult,
    PrecomputeResult,
    PreviewResult,
    Progress,
    ShrinkResult,
    VerifyResult,
)
from shrinkpack.scanning.result import ScanResult
from shrinkpack.store.locations import Location

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


def _with_keywords(function: Function) -> Function:
    """Spell out a function's `**options` in its signature and its docstring, for `help()` and for notebooks."""
    signature = inspect.signature(function)
    *named, options = signature.parameters.values()
    (typed,) = get_args(options.annotation)
    usual = commands.COMMANDS[function.__name__].usual
    names = [name for name in dict.fromkeys([*usual, *OPTIONS]) if name in typed.__annotations__]
    spelled = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]
    function.__signature__ = signature.replace(parameters=[*named, *spelled])  # type: ignore[attr-defined]
    lines = [f"{name}: {OPTIONS[name].description}" for name in names]
    listed = "\n".join(textwrap.fill(line, 112, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines)
    function.__doc__ = (
        f"{inspect.getdoc(function)}\n\nKeywords, which take a list where their flag may be repeated:\n{listed}"
    )
    return function


@_with_keywords
def scan(src: Any = None, **options: Unpack[keywords.ScanKeywords]) -> ScanResult:
    """Say what a source holds, what is wrong with it, and how to pack it, as in `scan("raw", deep=True)`.

    It reads only headers unless `deep` is set, and `html` names a page to write. Give it the `size`, `split` and
    `labels` that you will pack with.

    Args:
        src: Any source that `pack` takes.

    Returns:
        The counts, the `problems` and `doubts` that were found, and the `command` that packs the source.
    """
    return _run("scan", src=src, **options)


@_with_keywords
def shrink(
    src: Location | Sequence[Location] | None = None,
    out: Location | None = None,
    **options: Unpack[keywords.ShrinkKeywords],
) -> ShrinkResult:
    """Write the same tree with small images, as in `shrink("raw", "small", size=32)`.

    A second call does only what has changed, and removes its own outputs whose sources are gone.

    Args:
        src: One or more folders, archives or Parquet files of images.
        out: The folder or URL to write.

    Raises:
        DataError: Some files are bad, or the result could be wrong. Its `skipped` and `doubts` list them all.
    """
    return _run("shrink", src=src, out=out, **options)


@_with_keywords
def pack(src: Any = None, out: Location | None = None, **options: Unpack[keywords.PackKeywords]) -> PackResult:
    """Make a pack or bring it up to date, as in `pack("raw", "data", size=32, split={"val": 0.1})`.

    Only new and changed files are decoded. An option that is not given, or is None, stays as the pack remembers it,
    and the value "none" switches one off. For photos of any shape, pass `size=256, encode="jpeg"`. `labels` and
    `boxes` take the path of a table, a list of dicts or a DataFrame.

    Args:
        src: A folder, an archive, Parquet files, WebDataset tars or a pack, by path, pattern or URL. It may also be
            an array, a Dataset, or a dict of splits. A list of paths is merged, and a list of arrays is stacked.
        out: The folder or URL of the pack.

    Returns:
        The counts of `samples` and of those that were `decoded`, the `generation`, and whether anything `changed`.

    Raises:
        DataError: Some files are bad, or the result could be wrong. Its `skipped` and `doubts` list them all.
    """
    return _run("pack", src=src, out=out, **options)


@_with_keywords
def precompute(
    function: Callable[..., Any],
    pack: Location,
    out: Location,
    *,
    batch_size: int = 32,
    augment: Any = None,
    normalize: Any = False,
    buckets: Sequence[tuple[int, int]] | None = None,
    variants: Sequence[Any] | None = None,
    seed: int | str = 0,
    version: str | int | None = None,
    device: Any = None,
    **options: Unpack[keywords.PrecomputeKeywords],
) -> PrecomputeResult:
    """Run a function over a pack once, and write its outputs as a pack with the same ids, splits and labels.

    A later call gives the function only new and changed samples. Under torchrun, every rank must make the call.

    Args:
        function: Takes a batch of images. A tensor that it returns is the field `features`, and a dict gives a field
            for each key. A module runs in evaluation mode and without gradients, and is left as it was found.
        pack: The folder or URL of the pack to read.
        out: The folder or URL of the pack to make or update.
        batch_size: How many images the function gets at once.
        augment: Transforms that every sample gets, such as a resize and a centre crop. They may not be random.
        normalize: Subtract the pack's mean and divide by its standard deviation, or use a given (mean, std).
        buckets: A list of (height, width). Each image is resized and cropped to the nearest in aspect ratio.
        variants: A list of further pipelines, with None for no change. Train is computed with each, and a Loader
            draws one for each sample in each epoch.
        seed: The seed of the random variants. Another one computes those again.
        version: Names this state of a function that is no module. Without it, such a function's outputs are not reused.
        device: Where the function runs. The default is a module's own device, or else the best that there is.

    Raises:
        DataError: The function failed, or gave a wrong output. It names the samples, and `out` stays as it was.
    """
    if not callable(function) and any(map(callable, (pack, out))):
        raise UsageError("The function comes first, as in precompute(function, pack, out).")
    named = {"batch_size": batch_size, "augment": augment, "normalize": normalize, "buckets": buckets}
    named |= {"variants": variants, "seed": seed, "version": version, "device": device}
    return _run("precompute", os.fspath(pack), os.fspath(out), model=function, **named, **options)


@_with_keywords
def verify(pack: Location, **options: Unpack[keywords.VerifyKeywords]) -> VerifyResult:
    """Check every file of a pack and, with `source`, whether the pack is stale.

    Args:
        pack: The folder or URL of the pack.

    Returns:
        Whether all is `ok`, and the `problems`. Damage raises no exception.
    """
    return _run("verify", os.fspath(pack), **options)


@_with_keywords
def info(pack: Location, **options: Unpack[keywords.InfoKeywords]) -> InfoResult:
    """Describe a pack: its splits, classes, statistics, recipe and generations.

    Args:
        pack: The folder or URL of the pack.
    """
    return _run("info", os.fspath(pack), **options)


@_with_keywords
def preview(pack: Location, file: Location, **options: Unpack[keywords.PreviewKeywords]) -> PreviewResult:
    """Write a labelled contact sheet. With `augment`, it shows what the network will see.

    Args:
        pack: The folder or URL of the pack.
        file: The picture to write, such as "sheet.png".
    """
    return _run("preview", os.fspath(pack), os.fspath(file), **options)


@_with_keywords
def ls(pack: Location, **options: Unpack[keywords.LsKeywords]) -> LsResult:
    """List the samples of a pack.

    Args:
        pack: The folder or URL of the pack.

    Returns:
        The `samples`, each a dict with the keys id, split, label, group and columns.
    """
    result = _run("ls", os.fspath(pack), **options)
    return replace(result, samples=list(result.samples))


@_with_keywords
def export(pack: Location, out: Location, **options: Unpack[keywords.ExportKeywords]) -> ExportResult:
    """Write a pack's samples as image files with a table, which `pack` turns back into the same samples.

    Args:
        pack: The folder or URL of the pack.
        out: The folder or URL to write.
    """
    return _run("export", os.fspath(pack), os.fspath(out), **options)


@_with_keywords
def pin(pack: Location, generation: int | None = None, **options: Unpack[keywords.PinKeywords]) -> PinResult:
    """Keep a generation from being pruned. With `remove=True`, let it go again.

    Args:
        pack: The folder or URL of the pack.
        generation: Its number. The default is the newest.
    """
    return _run("pin", os.fspath(pack), generation=generation, **options)


class _Tqdm(Progress):
    """Progress is shown by tqdm, and warnings are Python's own."""

    def show_progress(self, title: str, total: int, results: Iterable[T]) -> Iterable[T]:
        from tqdm.auto import tqdm

        return tqdm(results, title, total, leave=False, delay=0.5, disable=None)

    def show_warning(self, message: str) -> None:
        warnings.warn(message, ShrinkpackWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    """Return the stack level of the first frame outside this package, so that a warning points at the user's line."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next((level for level, name in enumerate(modules, 1) if name.partition(".")[0] != "shrinkpack"), 1)


def _run(name: str, /, *arguments: str, **given: Any) -> Any:
    options = resolve(name, given)
    with commands.running():
        return commands.run(*arguments, options=options, progress=_Tqdm(options.quiet))
