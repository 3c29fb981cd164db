"""The `pin` command keeps a generation from being pruned."""

from shrinkpack.options import Options
from shrinkpack.results import PinResult, Progress
from shrinkpack.store import open_storage
from shrinkpack.store.manifest import read_manifest
from shrinkpack.store.publish import pin_name


def pin(pack: str, options: Options, progress: Progress) -> PinResult:
    """Pin a generation, or with --remove let it go."""
    storage = open_storage(pack, options.storage_options)
    newest = read_manifest(storage).generation
    number = options.generation or newest
    with storage.lock(options.wait):  # This makes sure that no pruning is under way.
        if options.remove:
            storage.delete([pin_name(number)])
        else:
            read_manifest(storage, number)
            storage.write(pin_name(number), [])
    return PinResult(pack=storage.label, generation=number, pinned=not options.remove)
