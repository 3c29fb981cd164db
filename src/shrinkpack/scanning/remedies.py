"""A scan foresees the doubts that would stop `pack`, and tries the options with which it would go through."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shrinkpack.errors import DataError, Problem, ShrinkpackError
from shrinkpack.findings import Doubt, doubt, reporting_to, stops
from shrinkpack.inventory import Inventory, base_name
from shrinkpack.options import Options
from shrinkpack.options.paths import anchor
from shrinkpack.packing.duplicates import digests_of_files, same_images
from shrinkpack.packing.spec import pixel_spec
from shrinkpack.packing.splits import copies_in_train, review_copies
from shrinkpack.safeguards.trial import BINARY_MASKS, TRIED, has_binary_masks, try_samples
from shrinkpack.scanning.census import Census
from shrinkpack.scanning.result import Entry
from shrinkpack.sources import build_inventory
from shrinkpack.sources.splits import is_drawn
from shrinkpack.workers.executor import Executor

_ROUNDS = 3  # One remedy may bring the next doubt to light.
_OF_A_KIND = 8
_GROUP = r"^([A-Za-z]*\d+)[-_]"


def foresee(
    inventory: Inventory, census: Census, read: Sequence[Problem], options: Options, executor: Executor
) -> tuple[list[Problem], dict[str, Any]]:
    """Return all that `pack` would find, given what was `read` from the names, and the options that settle it."""
    ids, lasting = _suspects(census.entries), [*inventory.warnings, *census.warnings]
    known = {problem.kind for problem in lasting}
    tried = [] if options.deep else _try_pixels(inventory, options, ids, executor)
    found = [*read, *lasting, *(problem for problem in tried if problem.kind not in known)]
    if not options.findings:  # That list leaves the copies out.
        found += _try_copies(inventory, options, executor)
    if len({entry.header.bands for entry in census.entries}) > 1:  # Such images cannot all keep their bands.
        options = replace(options, given=options.given | {"channels"})
    return found, _remedies(options, found, lasting, ids, executor)


def _suspects(entries: Sequence[Entry]) -> set[str]:
    """Return the ids of a few files of each kind that headers tell apart, so that a rare kind is tried too."""
    kinds = defaultdict(list)
    for id, *_, header in entries:
        kinds[header.format, header.mode, header.bits, header.bands, header.frames > 1, header.orientation].append(id)
    return {id for ids in kinds.values() for id in ids[:_OF_A_KIND]}


def settle_masks(inventory: Inventory, options: Options, executor: Executor) -> list[Problem]:
    """Read masks of 0 and 255 as `pack` would."""
    is_binary = has_binary_masks(inventory, options, pixel_spec(options, inventory), executor)
    inventory.mask_spec = inventory.mask_spec._replace(is_binary=is_binary)
    return [BINARY_MASKS] if is_binary else []


def _try_pixels(inventory: Inventory, options: Options, ids: set[str], executor: Executor) -> list[Problem]:
    """Return the doubts that decoding shows in a few samples, among them those with these ids."""
    ids = ids | {sample.id for sample in inventory.spread(inventory.samples, TRIED)}
    few = [sample for sample in inventory.samples if sample.id in ids]
    found = try_samples(inventory, few, options, pixel_spec(options, inventory), executor).problems()
    return [problem for problem in found if stops(problem.kind)]


def _try_copies(inventory: Inventory, options: Options, executor: Executor) -> Iterator[Problem]:
    """Look for copies of held-out files in train. Only files of the same size need be read."""
    shares = options.split or {}
    train = [sample for sample in inventory.samples if is_drawn(sample, shares)]
    held_out_sizes = {sample.files[0].size for sample in inventory.samples if not is_drawn(sample, shares)}
    shared = set() if "train_copies" in options.allow else held_out_sizes & {sample.files[0].size for sample in train}
    alike = [sample for sample in inventory.samples if sample.files[0].size in shared]
    found = list(digests_of_files(alike, inventory, options, executor))
    copies = same_images([sample for sample, _ in found], [digest for _, digest in found])
    return review_copies(copies_in_train(copies, shares), len(train))


def review_names(inventory: Inventory) -> Iterator[Problem]:
    """Note names such as 00061_012.png, which may begin with a patient or a video, unless that part is the class."""
    if inventory.keeps_order or any(sample.group is not None for sample in inventory.samples):
        return
    matches = [re.match(_GROUP, base_name(sample.origin or sample.id)) for sample in inventory.samples]
    groups = Counter(match and match[1] for match in matches)
    if None not in groups and 2 * max(len(inventory.classes), 2) < len(groups) < 0.95 * len(matches):
        message = (
            f"The names begin with {len(groups):,} prefixes, as {inventory.samples[0].id} does. If each is a patient, "
            f"a video or the like, keep it in one split with --group-from '{_GROUP}'."
        )
        yield doubt("grouped_names", (), message, group_from=_GROUP)


def _remedies(
    options: Options, findings: Sequence[Problem], lasting: Sequence[Problem], ids: set[str], executor: Executor
) -> dict[str, Any]:
    """Return the options that settle the findings: their own remedies where those work, and else `allow`.

    The `lasting` ones among them were found by reading every file, which is not done again.
    """
    advice: dict[str, Any] = {}
    for _ in range(_ROUNDS):
        more: dict[str, Any] = {}
        for name, value in (entry for problem in findings for entry in _remedy(problem, options).items()):
            if name == "exclude":
                value = (*options.exclude, *advice.get(name, ()), *more.get(name, ()), *value)
            if name in ("src", "exclude") or name not in {*options.given, *advice}:
                more[name] = value
        if not more:
            break
        try:
            findings = _findings_with(options, advice | more, ids, executor)
        except ShrinkpackError:
            break
        advice |= more
    left = [*findings, *(problem for problem in lasting if not advice.keys() & _remedy(problem, options))]
    kinds = {problem.kind for problem in left if stops(problem.kind)}.difference(options.allowed)
    return advice | ({"allow": tuple(sorted({*options.allow, *kinds}))} if kinds else {})


def _remedy(problem: Problem, options: Options) -> dict[str, Any]:
    return dict(problem.options) if isinstance(problem, Doubt) and problem.kind not in options.allowed else {}


def _findings_with(options: Options, changes: dict[str, Any], ids: set[str], executor: Executor) -> list[Problem]:
    """Read the source again with these changes, and return what is found then."""
    anchored = {name: value if name == "exclude" else anchor(name, value, "") for name, value in changes.items()}
    options = replace(options, given=options.given | changes.keys(), **anchored)
    found: list[Problem] = []
    with reporting_to(found.append):
        inventory = build_inventory(options)
    if inventory.skipped and not inventory.samples:
        raise DataError("These options leave no sample.")
    settle_masks(inventory, options, executor)
    tried = _try_pixels(inventory, options, ids, executor)
    return [*found, *inventory.warnings, *tried, *_try_copies(inventory, options, executor)]
