"""The shrink command: the same tree, with small images."""

from shrinkpack.errors import UsageError
from shrinkpack.exporting.shrunk_tree import ShrunkTree
from shrinkpack.options import Options
from shrinkpack.results import Progress, ShrinkResult
from shrinkpack.safeguards.doubts import stop_on_doubts
from shrinkpack.safeguards.new_warnings import show_new_warnings
from shrinkpack.safeguards.overlap import refuse_overlap
from shrinkpack.sources import build_inventory
from shrinkpack.store import open_storage


def shrink(options: Options, progress: Progress) -> ShrinkResult:
    _check_options(options)
    refuse_overlap(options)
    storage = open_storage(options.out, options.storage_options)
    with storage.lock(options.wait):
        inventory = build_inventory(options)
        if inventory.readers["image"].gives_arrays:
            raise UsageError("shrink takes a tree or an archive of image files. For arrays and packs, use pack --size.")
        progress.warn(*inventory.warnings)
        tree = ShrunkTree(storage, options, inventory, progress)
        tree.refuse_foreign()
        to_do = tree.claim()
        tree.stop_early(to_do)
        decoded = tree.make(to_do) if to_do else 0
        progress.warn(*tree.losses())
        stop_on_doubts(inventory, options, progress)
        result = tree.finish(decoded, has_claimed=bool(to_do))
        show_new_warnings(storage, progress, inventory.skipped)
        return result


def _check_options(options: Options) -> None:
    if not options.size:
        raise UsageError("shrink needs --size, such as --size 32.")
    if options.dtype == "float32" or options.channels == "keep":
        raise UsageError("PNG and JPEG hold neither float32 nor further bands. Use pack for those.")
    if options.dtype == "uint16" and options.format == "jpeg":
        raise UsageError("JPEG holds 8 bits. Pass --format png with --dtype uint16.")
