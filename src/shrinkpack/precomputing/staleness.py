"""`verify --source` compares a pack of features with the pack of images that it was computed from."""

from dataclasses import replace

from shrinkpack.errors import Problem, UsageError
from shrinkpack.options import Options
from shrinkpack.packing.plan import make_plan
from shrinkpack.packing.settings import PackSettings
from shrinkpack.precomputing.plan import find_rows
from shrinkpack.precomputing.source import SourcePack
from shrinkpack.store import open_storage
from shrinkpack.store.last_run import LastRun
from shrinkpack.store.locations import MANIFEST, pack_folder
from shrinkpack.store.manifest import Manifest
from shrinkpack.store.storage import Storage


def find_staleness(storage: Storage, manifest: Manifest, last_run: LastRun, options: Options) -> list[Problem]:
    """Return a problem if `precompute` would change the pack, given the same function and arguments."""
    made = manifest.precomputed
    assert made
    remedy = f"{storage.label} holds features, so give --source the one pack that they were computed from."
    if len(options.source) > 1 or not isinstance(options.source[0], str):
        raise UsageError(remedy)
    if not open_storage(pack_folder(options.source[0]), options.storage_options).stat(MANIFEST):
        raise UsageError(remedy)
    buckets = tuple((height, width) for height, width in made.arguments["buckets"])
    options = replace(options, src=options.source, normalize=made.arguments["normalize"], buckets=buckets)
    inventory = SourcePack(options).inventory()
    spec, cache = find_rows(storage, PackSettings(options, manifest, None, last_run.recipe, last_run), inventory, made)
    plan = make_plan(inventory, spec, cache)
    if not (words := "; ".join(plan.differences())):
        return []
    paths = tuple(sorted({id for ids in plan.changes.values() for id in ids}))
    return [Problem("stale", paths, f"{storage.label} is stale ({words}). Run precompute again to update it.")]
