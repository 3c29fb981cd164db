"""The `verify` command checks the pack's own files, then its source, and then batches on a device."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shrinkpack.errors import PackError, Problem, UsageError
from shrinkpack.options import Options
from shrinkpack.options.recipe import IN_MEMORY
from shrinkpack.packing.settings import PackSettings, settings_of_pack
from shrinkpack.results import Progress, VerifyResult
from shrinkpack.sources import build_inventory
from shrinkpack.store import open_storage
from shrinkpack.store.last_run import LastRun, read_last_run
from shrinkpack.store.locations import MANIFEST
from shrinkpack.store.manifest import Manifest, alteration, read_manifest
from shrinkpack.store.publish import records
from shrinkpack.verifying.damage import check_files
from shrinkpack.verifying.staleness import compare_with_source


def verify(pack: str, options: Options, progress: Progress) -> VerifyResult:
    """Check a pack, and return what is wrong with it as the result's problems."""
    storage = open_storage(pack, options.storage_options)
    while True:
        try:
            manifest = read_manifest(storage, options.generation)
        except PackError as error:
            problems = [Problem("manifest", (MANIFEST,), str(error))]
            return VerifyResult(ok=False, pack=storage.label, generation=0, samples=0, files=0, problems=problems)
        total = len(list(manifest.blobs()))
        problems = list(filter(None, progress.track("Verifying", total, check_files(storage, manifest))))
        # A writer may have pruned this generation meanwhile, which is no damage.
        if not problems or manifest.generation in (read_manifest(storage).generation, *records(storage)):
            break
    if manifest.is_altered and not problems:
        problems = [Problem("manifest", (MANIFEST,), alteration(storage.label))]
    last_run = read_last_run(storage, manifest)
    result = VerifyResult(
        pack=storage.label,
        generation=manifest.generation,
        samples=manifest.count,
        files=len(set(manifest.blobs())),
        problems=problems,
        skipped=last_run.skipped.samples,
    )
    if options.source and manifest.precomputed:
        from shrinkpack.precomputing.staleness import find_staleness

        stale = find_staleness(storage, manifest, last_run, options)
        result.stale = bool(stale)
        result.problems += stale
    elif options.source:
        settings = _settings_for_source(pack, manifest, last_run, options)
        inventory = build_inventory(settings.options)
        found, result.compared = compare_with_source(storage, settings, inventory)
        progress.warn(*(warning for warning in inventory.warnings if warning.paths))
        result.skipped = sorted(inventory.skipped)
        result.ignored = dict(+inventory.ignored)
        result.warnings = progress.warnings
        result.stale = any(problem.kind == "stale" for problem in found)
        result.problems += found
    if options.device and not problems:
        from shrinkpack.verifying.device import check_device

        opening: dict[str, Any] = {"generation": manifest.generation, "storage_options": options.storage_options}
        result.device = options.device
        result.device_checks, failed = check_device(pack, next(iter(manifest.splits)), options.device, **opening)
        result.problems += _device_problems(options.device, result.device_checks, failed)
    result.ok = not result.problems
    return result


def _device_problems(device: str, checks: Sequence[dict[str, Any]], failed_kernels: Sequence[str]) -> Iterator[Problem]:
    for failure in failed_kernels:
        remedy = "A Loader does without it, and so is slower there. Please report this"
        yield Problem("device", (), f"On {device}, {failure}. {remedy}.")
    for check in (check for check in checks if check.get("fault")):
        cause = f"On {device}, with placement '{check['placement']}' and batches {check['batches']}: {check['fault']}"
        remedy = "Try a newer torch" if check.get("backend", "torch") == "torch" else "Set SHRINKPACK_KERNELS=0"
        yield Problem("device", (), f"{cause}. Do not train that way. {remedy}, and please report this.")
    if all("skipped" in check for check in checks):
        yield Problem("device", (), f"Nothing could be tried on {device}: {checks[-1]['skipped']}")


def _settings_for_source(pack: str, manifest: Manifest, last_run: LastRun, given: Options) -> PackSettings:
    is_callable = manifest.recipe.get("augment") == IN_MEMORY
    if not all(isinstance(s, str) for s in given.source) or (is_callable and not manifest.splits["train"].clean_fields):
        raise UsageError("What only Python had cannot be compared with a pack. Verify without a source.")
    return settings_of_pack(manifest, last_run, replace(given, src=given.source, out=pack))
