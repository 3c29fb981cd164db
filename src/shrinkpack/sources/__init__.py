"""The kinds of source, and the way from any of them to an inventory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from shrinkpack.errors import UsageError
from shrinkpack.inventory import BOX_AREAS, IMAGE_ID, Inventory
from shrinkpack.labels.kept_columns import set_column_types
from shrinkpack.options import Options, flag
from shrinkpack.options.paths import is_array
from shrinkpack.sources.filters import account_for_list
from shrinkpack.sources.listing import PARQUET, TAR
from shrinkpack.sources.patterns import with_each_source
from shrinkpack.sources.records.files import first_file, has_pictures, is_file
from shrinkpack.sources.source import Source
from shrinkpack.sources.splits import assign_splits
from shrinkpack.store import open_storage
from shrinkpack.store.locations import MANIFEST


class SourceKind(NamedTuple):
    name: str  # for messages
    opener: str  # "MODULE:CLASS" in this package: a Source, imported when it is needed
    recognises: Callable[[Any, Options], bool]  # given one SRC
    refuses: tuple[str, ...] = ()  # options that have no meaning for it
    takes_several: bool = False  # by itself. Otherwise they are opened one by one, and merged


def _is_hugging_face(source: Any, options: Options) -> bool:
    if not (hasattr(source, "features") and hasattr(source, "__len__")):
        return False
    from shrinkpack.sources.records.hugging_face import image_features

    return bool(image_features(source))


def _is_dataset(source: Any, options: Options) -> bool:
    return not isinstance(source, str) and (not hasattr(source, "shape") or hasattr(source, "features"))


def _is_array(source: Any, options: Options) -> bool:
    return bool(options.raw) or is_array(source)


def _is_pack(source: str, options: Options) -> bool:
    """Datasets often have a manifest.json of their own, so a pack is told by its shards too."""
    if is_file(source):
        return False
    storage = open_storage(source, options.storage_options)
    try:
        return bool(storage.stat(MANIFEST)) and any(name.endswith(".pt") for name in storage.list("shards"))
    except PermissionError:
        return False


def _is_parquet(source: str, options: Options) -> bool:
    if not (first := first_file(PARQUET, source, options)):
        return False
    from shrinkpack.sources.records.parquet import holds_images

    return not has_pictures(source, options) or holds_images(first, options)


def _is_webdataset(source: str, options: Options) -> bool:
    """Among several tars, the first speaks for all."""
    if not first_file(TAR, source, options):
        return False
    first, path = next((each, path) for each in options.src if (path := first_file(TAR, each, options)))
    if (key := f"{first}\0") not in options.found:
        from shrinkpack.sources.records.webdataset import is_webdataset

        may_be_tree = has_pictures(first, options) or (is_file(first) and not options.src_names)
        options.found[key] = is_webdataset(path, options, is_lone=may_be_tree)
    return options.found[key]


_BY_NAME = ("label_from", "group_from")  # a row number is no name to take anything from

# The first that recognises SRC wins.
SOURCE_KINDS = (
    SourceKind("a Hugging Face Dataset", "records.hugging_face:HuggingFaceSource", _is_hugging_face, _BY_NAME),
    SourceKind("a Dataset", "datasets:DatasetSource", _is_dataset, ("mask", "pair", *_BY_NAME, "clean_size")),
    SourceKind("arrays", "arrays:ArraySource", _is_array, (*_BY_NAME, "mask_colours", "checksum"), True),
    SourceKind("a pack", "packs:PackSource", _is_pack, ("mask", "pair")),
    SourceKind("Parquet", "records.parquet:ParquetSource", _is_parquet, takes_several=True),
    SourceKind("WebDataset", "records.webdataset:WebDatasetSource", _is_webdataset, takes_several=True),
    SourceKind("a tree", "trees:TreeSource", lambda source, options: True),
)


def open_source(options: Options) -> Source:
    if options.boxes:
        if options.label_from or options.relabel or options.target not in ("class", "none"):
            raise UsageError("With --boxes, the classes are those of the boxes, and an image has no label of its own.")
        options = replace(options, target="none")
    elif options.box_format and "box_format" in options.given:
        raise UsageError("--box-format needs --boxes.")
    return _open(with_each_source(options))


def _open(options: Options, among: Sequence[SourceKind] = SOURCE_KINDS) -> Source:
    kinds = [next(kind for kind in among if kind.recognises(source, options)) for source in options.src]
    kind = kinds[0]
    if options.src_names and (options.are_splits or len(set(kinds)) > 1 or not kind.takes_several):
        if not options.are_splits and any(each.name == "arrays" for each in kinds):
            raise UsageError("Arrays can be stacked with other arrays, but not merged with files. Pack them apart.")
        from shrinkpack.sources.merging import MergedSource

        # Beside other Datasets, which give arrays, those of Hugging Face are read in the same way.
        others = [each for each in among if each.recognises is not _is_hugging_face]
        is_mixed = any(each.recognises is _is_dataset for each in kinds)
        return MergedSource(options, partial(_open, among=others if is_mixed else among))
    for name in kind.refuses:
        if getattr(options, name) is not None and getattr(options, name) is not False:
            raise UsageError(f"{flag(name)} does not apply to {kind.name} as the source. Leave it out.")
    module, _, name = kind.opener.partition(":")
    return getattr(import_module(f"shrinkpack.sources.{module}"), name)(options)


def build_inventory(options: Options, source: Source | None = None) -> Inventory:
    """The first stage of every command that reads a source: what is there, with which label and in which split."""
    source = source or open_source(options)
    inventory = source.inventory()
    account_for_list(inventory, options)
    own = [
        name for name in inventory.columns if not options.column or (options.boxes and name in (IMAGE_ID, BOX_AREAS))
    ]
    set_column_types(inventory, list(dict.fromkeys([*(options.column or ()), *own])))
    assign_splits(inventory, options)
    inventory.check_account()
    return inventory
