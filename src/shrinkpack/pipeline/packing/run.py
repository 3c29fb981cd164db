"""The outline of `pack`. With nothing to do, it ends here, before numpy, Pillow or torch is imported."""

from contextlib import nullcontext, suppress

from shrinkpack.errors import PackError
from shrinkpack.options import Options
from shrinkpack.pipeline.executors import open_executor
from shrinkpack.pipeline.packing.settings import settle
from shrinkpack.pipeline.packing.standing import describe, is_current
from shrinkpack.pipeline.progress import Progress
from shrinkpack.pipeline.results import PackResult
from shrinkpack.pipeline.survey import survey
from shrinkpack.sources.opening import keep_apart, open_source
from shrinkpack.store.manifest import Manifest
from shrinkpack.store.place import WORK, Place, open_place
from shrinkpack.store.publish import prune, read_head
from shrinkpack.store.rows import Skipped, read_skipped
from shrinkpack.store.work import clear_work


def run_pack(options: Options, progress: Progress) -> PackResult:
    keep_apart(options)
    place = open_place(options.out, options.storage_options)
    with nullcontext() if options.dry_run else place.lock(options.wait):
        head = read_head(place)
        settings = settle(options, head.manifest, place)
        source = open_source(settings.options)
        state = settings.state(source)
        if head.manifest and not options.repair and not options.fresh and is_current(place, head.manifest, state):
            skipped = _sound_skipped(place, head.manifest)
            if skipped and not skipped.retry:
                if not options.dry_run and place.is_local and place.list(WORK):  # a run died after publishing
                    prune(place, settings.options.keep)
                    clear_work(place)
                return describe(place, head.manifest, settings, skipped.samples)

        inventory = survey(settings.options, source)
        del source  # its listing is a good part of the memory
        with open_executor(settings.options) as executor:
            if not head.manifest and not any(reader.in_process for reader in inventory.readers.values()):
                executor.warm(len(inventory.samples))  # they import numpy and Pillow while this process does
            from shrinkpack.pipeline.packing.update import update

            return update(place, head, settings, inventory, state, executor, progress)


def _sound_skipped(place: Place, manifest: Manifest) -> Skipped | None:
    with suppress(PackError):
        return read_skipped(place, manifest.skipped)
    return None
