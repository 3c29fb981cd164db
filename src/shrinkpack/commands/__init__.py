"""This table of commands serves both the command line and the Python functions."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any, NamedTuple

from shrinkpack.errors import ShrinkpackError, StorageError
from shrinkpack.findings import reporting_to
from shrinkpack.options import Options
from shrinkpack.results import Progress
from shrinkpack.sources import find_export
from shrinkpack.sources.tree.exported import with_exported_options
from shrinkpack.store.locations import pack_folder


class Command(NamedTuple):
    """A command names its function and holds its page of help. Its options are those that name it in `Options`."""

    function: str  # as MODULE:NAME, so that a run imports only its own. It takes (*arguments, options, progress).
    help: str
    examples: tuple[str, ...]
    arguments: dict[str, str]  # the help of each. SRC and OUT, which a config file may give, are "paths".
    usual: tuple[str, ...] = ()  # the options with which its help opens


_SOURCES = "One or more folders, archives, Parquet files, WebDataset tars, packs or arrays, by path, pattern or URL"
_PACK = "The folder or URL of a pack."

COMMANDS = {
    "scan": Command(
        "shrinkpack.scanning.command:scan",
        help="Say what a source holds, what is wrong with it, and how to pack it.\n\n"
        "It reads only headers, unless --deep is given.",
        examples=("raw", "raw --size 32 --deep --html audit.html", "raw --deep --strict --findings bad.txt"),
        arguments={"paths": f"{_SOURCES}."},
        usual=("size", "labels", "deep", "html"),
    ),
    "shrink": Command(
        "shrinkpack.exporting.shrink:shrink",
        help="Write the same tree with small images, which any tool can read.\n\n"
        "A second run does only what changed, and removes its own outputs whose sources are gone.",
        examples=("raw small --size 32", "raw.zip small --size 224 --fit crop --format jpeg"),
        arguments={"paths": "One or more folders, archives or Parquet files of images, and then the folder to write."},
        usual=("size", "fit", "format", "on_error"),
    ),
    "pack": Command(
        "shrinkpack.commands.pack:pack",
        help="Turn a source into .pt shards and a manifest, or bring a pack up to date.\n\n"
        "Only new and changed files are decoded. The pack remembers its options, so a later run needs none. "
        "To switch one off, give it the value none.",
        examples=(
            "raw data --size 32 --split val=0.1",
            "photos data --size 256 --encode jpeg",
            "raw data --size 64 --labels labels.csv --group-by patient",
        ),
        arguments={"paths": f"{_SOURCES}, and then the folder of the pack."},
        usual=("size", "fit", "encode", "split", "labels", "on_error", "dry_run"),
    ),
    "precompute": Command(
        "shrinkpack.precomputing.command:precompute",
        help="Run a model over a pack once, and write its features or latents as another pack.\n\n"
        "Only new and changed samples reach the model. Give the same options on every run.",
        examples=(
            "data features --model nets:backbone --normalize true",
            "data latents --model nets:encoder --variants none --variants 'RandomHorizontalFlip(p=1)'",
        ),
        arguments={"pack": _PACK, "out": "The folder or URL of the pack to write."},
        usual=("model", "batch_size", "augment", "normalize", "buckets", "variants", "seed", "version", "device"),
    ),
    "verify": Command(
        "shrinkpack.verifying.command:verify",
        help="Check the manifest, and the checksum, shapes, counts and labels of every shard.",
        examples=("data", "data --source raw", "data --device cuda"),
        arguments={"pack": _PACK},
        usual=("source", "device", "count"),
    ),
    "info": Command(
        "shrinkpack.commands.info:info",
        help="Describe a pack: its splits, classes, statistics, recipe and generations.",
        examples=("data", "data --json"),
        arguments={"pack": _PACK},
        usual=("generation",),
    ),
    "preview": Command(
        "shrinkpack.commands.preview:preview",
        help="Write a labelled contact sheet. With --augment, it shows what the network will see.",
        examples=("data sheet.png", "data sheet.png --augment 'RandomRotation(20)' --copies 3"),
        arguments={"pack": _PACK, "file": "The picture to write, such as sheet.png."},
        usual=("augment", "copies", "seed", "count"),
    ),
    "ls": Command(
        "shrinkpack.commands.ls:ls",
        help="List the samples of a pack, one a line: id, split, label, group and any columns, separated by tabs.",
        examples=("data | head", "data --from-split val | cut -f1", "data --json"),
        arguments={"pack": _PACK},
        usual=("from_split", "ids"),
    ),
    "export": Command(
        "shrinkpack.exporting.export:export",
        help="Write the samples of a pack as image files with a table, which pack turns back into the same samples.",
        examples=("data images", "data val-images --from-split val"),
        arguments={"pack": _PACK, "out": "The folder or URL to write."},
        usual=("from_split", "ids"),
    ),
    "pin": Command(
        "shrinkpack.commands.pin:pin",
        help="Keep a generation from being pruned, for a reader that opens it by number.",
        examples=("data", "data --generation 3 --remove"),
        arguments={"pack": _PACK},
        usual=("generation", "remove"),
    ),
}


def run(*arguments: Any, options: Options, progress: Progress) -> Any:
    """Run the command that the options are for, and return its result. A first argument is always a pack."""
    function = resolve_name(COMMANDS[options.command].function)
    with reporting_to(progress.warn):
        if arguments:
            pack, *others = arguments
            return function(os.fspath(pack_folder(pack)), *others, options, progress)
        if export := find_export(options):
            options = with_exported_options(options, export)
        return function(options, progress)


@contextmanager
def running() -> Iterator[None]:
    """Surround a command, so that any failure of the system becomes a StorageError."""
    # An inventory is millions of small objects with no cycles, which the collector would walk again and again.
    thresholds = gc.get_threshold()
    gc.set_threshold(max(thresholds[0], 200_000), *thresholds[1:])
    try:
        yield
    except ShrinkpackError:
        raise
    except MemoryError as error:
        raise StorageError("There is not enough memory. Allow the command more, or pass fewer --workers.") from error
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise StorageError(f"{where}{error.strerror or error}. Put that right and run the command again.") from error
    finally:
        gc.set_threshold(*thresholds)
