"""The commands as Python functions. Every flag is a keyword, with underscores for its dashes."""

import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from shrinkpack import commands
from shrinkpack.errors import ShrinkpackWarning
from shrinkpack.options import resolve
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
from shrinkpack.store.locations import Location

if TYPE_CHECKING:
    from shrinkpack.scanning.result import ScanResult

T = TypeVar("T")


def scan(src: Any = None, **options: Any) -> "ScanResult":
    """Say what a source holds. With `deep=True`, decode everything and audit it."""
    return _run("scan", src=src, **options)


def shrink(src: Location | None = None, out: Location | None = None, **options: Any) -> ShrinkResult:
    """Write the same tree with small images, as in `shrink("raw", "small", size=32)`."""
    return _run("shrink", src=src, out=out, **options)


def pack(src: Any = None, out: Location | None = None, **options: Any) -> PackResult:
    """Make or update a pack, as in `pack("raw", "data", size=32, split="val=0.1")`.

    `src` is a folder, an archive, Parquet files, WebDataset tars, a pack, an array, a Dataset, or a dict of splits.
    A list of paths is merged, and a list of arrays is stacked. `labels=` and `boxes=` also take a list of dicts or a
    DataFrame, with a column of files.
    Options that are not given are inherited from the pack. Raises DataError, which lists every bad file.
    """
    return _run("pack", src=src, out=out, **options)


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
    **options: Any,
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
        **options: The further flags of the command, such as `wait=True` and `world_size=1`.

    Raises:
        DataError: The function failed, or gave a wrong output. It names the samples, and `out` stays as it was.
    """
    options |= {"batch_size": batch_size, "augment": augment, "normalize": normalize, "buckets": buckets}
    options |= {"variants": variants, "seed": seed, "version": version, "device": device}
    return _run("precompute", os.fspath(pack), os.fspath(out), model=function, **options)


def verify(pack: Location, **options: Any) -> VerifyResult:
    """Check a pack and, with `source=`, whether it is stale. Damage is no exception: look at `ok` and `problems`."""
    return _run("verify", os.fspath(pack), **options)


def info(pack: Location, **options: Any) -> InfoResult:
    """Describe a pack and list its generations."""
    return _run("info", os.fspath(pack), **options)


def preview(pack: Location, file: Location, **options: Any) -> PreviewResult:
    """Write a labelled contact sheet. With `augment=`, it shows what the network will see."""
    return _run("preview", os.fspath(pack), os.fspath(file), **options)


def ls(pack: Location, **options: Any) -> LsResult:
    """List a pack. The result's `samples` are dicts with the keys id, split, label, group and columns."""
    result = _run("ls", os.fspath(pack), **options)
    return replace(result, samples=list(result.samples))


def export(pack: Location, out: Location, **options: Any) -> ExportResult:
    """Write a pack's samples as image files with a table, which `pack` turns back into the same samples."""
    return _run("export", os.fspath(pack), os.fspath(out), **options)


def pin(pack: Location, generation: int | None = None, **options: Any) -> PinResult:
    """Keep a generation, by default the newest, from being pruned. `remove=True` lets it go again."""
    return _run("pin", os.fspath(pack), generation=generation, **options)


class _Tqdm(Progress):
    def show_progress(self, title: str, total: int, results: Iterable[T]) -> Iterable[T]:
        from tqdm.auto import tqdm

        return tqdm(results, title, total, leave=False, delay=0.5, disable=None)

    def show_warning(self, message: str) -> None:
        warnings.warn(message, ShrinkpackWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    """The stack level of the first frame outside this package, so that a warning points at the user's line."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next((level for level, name in enumerate(modules, 1) if name.partition(".")[0] != "shrinkpack"), 1)


def _run(name: str, /, *arguments: str, **keywords: Any) -> Any:
    options = resolve(name, keywords)
    with commands.running():
        return commands.run(*arguments, options=options, progress=_Tqdm(options.quiet))
