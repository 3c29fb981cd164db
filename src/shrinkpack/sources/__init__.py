"""This package recognises the kind of a source, and makes an inventory of it."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from shrinkpack.errors import UsageError
from shrinkpack.inventory import Inventory
from shrinkpack.labels.kept_columns import set_column_types
from shrinkpack.options import Options, flag
from shrinkpack.options.paths import is_array
from shrinkpack.sources.context import Context
from shrinkpack.sources.filters import account_for_list
from shrinkpack.sources.listing import EXPORT_INDEX, PARQUET, TAR
from shrinkpack.sources.patterns import with_each_source
from shrinkpack.sources.records.files import first_file, has_pictures, is_file
from shrinkpack.sources.source import Source
from shrinkpack.sources.splits import assign_splits
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import BOX_AREAS, IMAGE_ID
from shrinkpack.store.locations import MANIFEST, is_url
from shrinkpack.store.storage import Storage

_PATTERN_OR_FILE = re.compile(r"[*{?]|//.*/.*\.\w+$")  # A URL that matches is no folder.


class SourceKind(NamedTuple):
    """Each kind of source has one row of this in SOURCE_KINDS."""

    name: str
    opener: str  # This names a Source as "MODULE:CLASS", which is imported when it is needed.
    recognises: Callable[[Any, Options, Context], bool]  # It is given one SRC.
    refuses: tuple[str, ...] = ()  # These options have no meaning for it.
    takes_several: bool = False  # Otherwise several sources are opened one by one, and merged.


def _is_hugging_face(source: Any, options: Options, context: Context) -> bool:
    if not (hasattr(source, "features") and hasattr(source, "__len__")):
        return False
    from shrinkpack.sources.records.hugging_face import image_features

    return bool(image_features(source))


def _is_dataset(source: Any, options: Options, context: Context) -> bool:
    return not isinstance(source, str) and (not hasattr(source, "shape") or hasattr(source, "features"))


def _is_array(source: Any, options: Options, context: Context) -> bool:
    return bool(options.raw) or is_array(source)


def _is_pack(source: str, options: Options, context: Context) -> bool:
    """Say whether this is a pack. Data sets often have a manifest.json of their own, so there must be shards too."""
    if is_file(source):
        return False
    storage = open_storage(source, options.storage_options)
    try:
        return bool(storage.stat(MANIFEST)) and any(name.endswith(".pt") for name in storage.list("shards"))
    except PermissionError:
        return False


def _is_parquet(source: str, options: Options, context: Context) -> bool:
    if not (first := first_file(PARQUET, source, options, context)):
        return False
    from shrinkpack.sources.records.parquet import holds_images

    return not has_pictures(source, options, context) or holds_images(first, options)


def _is_webdataset(source: str, options: Options, context: Context) -> bool:
    """Say whether these are tars of records. Among several tars, the first speaks for all."""
    if not first_file(TAR, source, options, context):
        return False
    first, path = next((each, path) for each in options.src if (path := first_file(TAR, each, options, context)))
    from shrinkpack.sources.records.webdataset import is_webdataset

    may_be_tree = has_pictures(first, options, context) or (is_file(first) and not context.names)
    return context.once(("is_webdataset", first), lambda: is_webdataset(path, options, context, is_lone=may_be_tree))


_BY_NAME = ("label_from", "group_from")  # A row number is no name to take anything from.

# The first that recognises SRC wins.
SOURCE_KINDS = (
    SourceKind("a Hugging Face Dataset", "records.hugging_face:HuggingFaceSource", _is_hugging_face, _BY_NAME),
    SourceKind("a Dataset", "datasets:DatasetSource", _is_dataset, ("mask", "pair", *_BY_NAME, "clean_size")),
    SourceKind("arrays", "arrays:ArraySource", _is_array, (*_BY_NAME, "mask_colours", "checksum"), True),
    SourceKind("a pack", "packs:PackSource", _is_pack, ("mask", "pair")),
    SourceKind("Parquet", "records.parquet:ParquetSource", _is_parquet, takes_several=True),
    SourceKind("WebDataset", "records.webdataset:WebDatasetSource", _is_webdataset, takes_several=True),
    SourceKind("a tree", "trees:TreeSource", lambda source, options, context: True),
)


def find_export(options: Options) -> Storage | None:
    """Return the storage of SRC, if it is one folder that `export` wrote."""
    source, *others = options.src
    if others or not isinstance(source, str):
        return None
    if not (os.path.isdir(source) or (is_url(source) and not _PATTERN_OR_FILE.search(source))):
        return None
    storage = open_storage(source, options.storage_options)
    try:
        return storage if storage.stat(EXPORT_INDEX) else None
    except PermissionError:
        return None


def open_source(options: Options) -> Source:
    """Return the source that the options name. Nothing is listed yet."""
    if options.boxes:
        if options.label_from or options.relabel or options.target not in ("class", "none"):
            raise UsageError("With --boxes, the classes are those of the boxes, and an image has no label of its own.")
        options = replace(options, target="none")
    elif options.box_format and "box_format" in options.given:
        raise UsageError("--box-format needs --boxes.")
    if len(options.src) == 1 and isinstance(options.src[0], str) and os.path.lexists(options.src[0]):
        return _open(options, Context())
    return _open(*with_each_source(options))


def _open(options: Options, context: Context, among: Sequence[SourceKind] = SOURCE_KINDS) -> Source:
    kinds = [next(kind for kind in among if kind.recognises(source, options, context)) for source in options.src]
    kind = kinds[0]
    if context.names and (context.are_splits or len(set(kinds)) > 1 or not kind.takes_several):
        if not context.are_splits and any(each.recognises is _is_array for each in kinds):
            raise UsageError("Arrays can be stacked with other arrays, but not merged with files. Pack them apart.")
        from shrinkpack.sources.merging import MergedSource

        # Beside other Datasets, which give arrays, those of Hugging Face are read in the same way.
        others = [each for each in among if each.recognises is not _is_hugging_face]
        is_mixed = any(each.recognises is _is_dataset for each in kinds)
        return MergedSource(options, context, partial(_open, among=others if is_mixed else among))
    for name in kind.refuses:
        if getattr(options, name) is not None and getattr(options, name) is not False:
            raise UsageError(f"{flag(name)} does not apply to {kind.name} as the source. Leave it out.")
    module, _, name = kind.opener.partition(":")
    return getattr(import_module(f"shrinkpack.sources.{module}"), name)(options, context)


def build_inventory(options: Options, source: Source | None = None) -> Inventory:
    """Find what a source holds, with which label and in which split. Every command that reads one begins so."""
    source = source or open_source(options)
    inventory = source.inventory()
    if options.files_from:
        account_for_list(inventory, options.files_from)
    if options.column or inventory.columns:
        # --column chooses among a pack's own columns, but boxes keep the two that belong to them.
        kept = (IMAGE_ID, BOX_AREAS) if options.boxes else ()
        own = [name for name in inventory.columns if not options.column or name in kept]
        set_column_types(inventory, list(dict.fromkeys([*(options.column or ()), *own])))
    if options.split or options.stratify or any(sample.group is not None for sample in inventory.samples):
        assign_splits(inventory, options)
    inventory.check_account()
    return inventory
