"""The kinds of source, and the way from any of them to an inventory."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from shrinkpack.errors import UsageError
from shrinkpack.inventory import Inventory
from shrinkpack.options import Options, flag
from shrinkpack.options.paths import is_array
from shrinkpack.sources.source import Source
from shrinkpack.sources.splits import assign_splits
from shrinkpack.store import open_storage
from shrinkpack.store.locations import MANIFEST, redact


class SourceKind(NamedTuple):
    name: str  # for messages
    opener: str  # "MODULE:CLASS" in this package: a Source, imported when it is needed
    recognises: Callable[[Any, Options], bool]  # given the first SRC
    refuses: tuple[str, ...] = ()  # options that have no meaning for it
    stacks: bool = False  # several SRC are its channels


def _is_dataset(source: Any, options: Options) -> bool:
    return not isinstance(source, str) and not hasattr(source, "shape")


def _is_array(source: Any, options: Options) -> bool:
    return bool(options.raw) or is_array(source)


def _is_pack(source: str, options: Options) -> bool:
    """Datasets often have a manifest.json of their own, so a pack is told by its shards too."""
    storage = open_storage(source, options.storage_options)
    try:
        return bool(storage.stat(MANIFEST)) and any(name.endswith(".pt") for name in storage.list("shards"))
    except PermissionError:
        return False


_BY_NAME = ("label_from", "group_from")  # a row number is no name to take anything from

# The first that recognises SRC wins.
SOURCE_KINDS = (
    SourceKind("a Dataset", "datasets:DatasetSource", _is_dataset, ("mask", "pair", *_BY_NAME, "clean_size")),
    SourceKind("arrays", "arrays:ArraySource", _is_array, (*_BY_NAME, "mask_colours", "checksum"), stacks=True),
    SourceKind("a pack", "packs:PackSource", _is_pack, ("mask", "pair")),
    SourceKind("a tree", "tree.source:TreeSource", lambda source, options: True),
)


def open_source(options: Options) -> Source:
    first = options.src[0]
    kind = next(kind for kind in SOURCE_KINDS if kind.recognises(first, options))
    if len(options.src) > 1 and not kind.stacks:
        raise UsageError(
            f"Only arrays can be stacked, and {redact(first)} is none. Give one SRC, quoted if it has spaces."
        )
    for name in kind.refuses:
        if getattr(options, name) is not None and getattr(options, name) is not False:
            raise UsageError(f"{flag(name)} does not apply to {kind.name} as the source. Leave it out.")
    module, _, name = kind.opener.partition(":")
    return getattr(import_module(f"shrinkpack.sources.{module}"), name)(options)


def build_inventory(options: Options, source: Source | None = None) -> Inventory:
    """The first stage of every command that reads a source: what is there, with which label and in which split."""
    inventory = (source or open_source(options)).inventory()
    assign_splits(inventory, options)
    inventory.check_account()
    return inventory
