"""A digest lets an image be known again under any name: as a duplicate of another, or as one that was held out.

A digest is of the decoded row, so files that differ only in format or metadata match too. Where rows would say
too little, because they are tiny or train's are made otherwise, it is of the file. The workers take it as they decode,
and a private file keeps it. If that file is lost, the digests are taken again from the shards.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from shrinkpack.digests import KEY_BYTES
from shrinkpack.encoded import EncodedRow, EncodedRows, spooled_files
from shrinkpack.errors import Failure
from shrinkpack.fields import ITEM_BYTES
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.options import Options
from shrinkpack.packing import spool
from shrinkpack.packing.cache import CachedShard, RowCache
from shrinkpack.packing.spec import RowSpecs
from shrinkpack.store.blobs import read_sound
from shrinkpack.store.storage import PRIVATE, Storage
from shrinkpack.workers.executor import Executor, Heartbeat
from shrinkpack.workers.jobs import SampleJob

try:
    from isal.isal_zlib import adler32, crc32  # These are the same checksums, several times as fast.
except ImportError:
    from zlib import adler32, crc32  # type: ignore[assignment]

UNKNOWN = bytes(8)  # the digest of what is all black, or too small to tell one sample from another

_FILE = f"{PRIVATE}digests.settled"
_FEWEST_PIXELS = 256  # of a row that stands for its file
_FEWEST_BYTES = 48
_ARRAYS = np.ndarray, np.generic
_RECORD = KEY_BYTES + len(UNKNOWN)


def digest_of(content: Any) -> bytes:
    """Return the digest of a file's bytes, an array or an encoded row."""
    if isinstance(content, EncodedRow):
        content = content.file
    elif isinstance(content, _ARRAYS):
        content = content.tobytes()
    sums = adler32(content)
    may_be_black = sums & 0xFFFF == 1  # The low half of Adler-32 is 1 plus the sum of the bytes.
    if len(content) < _FEWEST_BYTES or (may_be_black and not np.frombuffer(content, np.uint8).any()):
        return UNKNOWN
    return (crc32(content) << 32 | sums).to_bytes(8)


def compares_rows(specs: RowSpecs) -> bool:
    """Say whether duplicates are told by their rows, and not by their files."""
    train, others = specs.train, specs.others
    is_alike = train.pixels == others.pixels and not train.bake_at_decode
    return is_alike and prod(train.pixels.size or [_FEWEST_PIXELS]) >= _FEWEST_PIXELS


class Digests:
    """This holds the digest of each row by its key, and the split of each image that --split has ever held out."""

    def __init__(self, storage: Storage, specs: RowSpecs) -> None:
        self.by_key: dict[bytes, bytes] = {}
        self.held_out: dict[bytes, str] = {}
        self.by_rows = compares_rows(specs)
        self._storage = storage
        self._stored = b""
        with suppress(FileNotFoundError, PermissionError, ValueError, KeyError):
            self._stored = storage.read(_FILE)
            self._parse(self._stored)

    def _parse(self, data: bytes) -> None:
        if crc32(data[4:]).to_bytes(4) != data[:4]:
            return
        head, _, records = data[4:].partition(b"\n")
        noted = json.loads(head)
        self.held_out = {bytes.fromhex(each): name for name, digests in noted["held_out"].items() for each in digests}
        if noted["by_rows"] == self.by_rows:
            starts = range(0, len(records), _RECORD)
            self.by_key = {records[at : at + KEY_BYTES]: records[at + KEY_BYTES : at + _RECORD] for at in starts}

    def content_of(self, key: bytes) -> bytes | None:
        """Return what a row's image is known by, or None if it is not decoded. A blank one is known only by its key."""
        digest = self.by_key.get(key)
        return key if digest == UNKNOWN else digest

    def save(self, keys: Iterable[bytes]) -> None:
        """Keep the digests of these keys, and forget the others."""
        held_out = defaultdict(list)
        for digest, name in sorted(self.held_out.items()):
            held_out[name].append(digest.hex())
        known = self.by_key
        body = json.dumps({"by_rows": self.by_rows, "held_out": held_out}).encode() + b"\n"
        body += b"".join([key + known[key] for key in keys if key in known])
        if (data := crc32(body).to_bytes(4) + body) != self._stored:
            self._storage.write(_FILE, [data])

    def complete(self, cache: RowCache, inventory: Inventory, options: Options, executor: Executor) -> None:
        """Take the digests that are lacking for rows that were decoded before this run."""
        if not (lacking := cache.rows.keys() - self.by_key.keys()):
            return
        if self.by_rows:
            self.by_key.update(_digests_of_rows(self._storage, cache, lacking, bool(options.encode)))
        else:
            samples = [sample for sample in inventory.samples if sample.key in lacking]
            self.by_key.update((s.key, digest) for s, digest in digests_of_files(samples, inventory, options, executor))


def _digests_of_rows(
    storage: Storage, cache: RowCache, keys: Iterable[bytes], is_encoded: bool
) -> Iterator[tuple[bytes, bytes]]:
    by_holder: dict[object, list[bytes]] = defaultdict(list)
    for key in keys:
        holder = cache.rows[key][0]
        by_holder[holder if isinstance(holder, str) else holder.shard.key].append(key)
    for group in by_holder.values():
        holder = cache.rows[group[0]][0]
        places = [cache.rows[key][1] for key in group]
        if not isinstance(holder, CachedShard):
            for key, (shapes, content) in zip(group, spool.read_records(storage, holder, group, places), strict=True):
                dtype, shape = shapes[0]
                dense = content[: prod(shape) * ITEM_BYTES[dtype]]
                yield key, digest_of(next(spooled_files(content)) if is_encoded else dense)
        elif (shard := read_sound(storage, holder.base[0])) is not None:
            rows = holder.base_rows(shard)["image"]
            for key, row in zip(group, places, strict=True):
                if isinstance(rows, EncodedRows):
                    yield key, digest_of(rows.file(row))
                else:
                    *_, shapes = cache.rows[key]
                    _, shape = shapes[0]  # This is as it was decoded, before gray was repeated.
                    yield key, digest_of(rows[row][: shape[0]] if shape else rows[row])


def digests_of_files(
    samples: Sequence[Sample], inventory: Inventory, options: Options, executor: Executor
) -> Iterator[tuple[Sample, bytes]]:
    """Yield the digest of each sample's file, without decoding it. Those that cannot be read are passed over."""
    if not samples:
        return iter(())
    results = executor.map_items(_FileJob(inventory, options), samples, lambda sample: sample.files[0].size)
    return ((sample, digest) for sample, digest in results if not isinstance(digest, Failure))


class _FileJob(SampleJob):
    def run(self, items: Sequence[Sample], heartbeat: Heartbeat) -> list[bytes | Failure]:
        images = (contents[0] for contents in self.contents([sample.files for sample in items], heartbeat))
        return [image if isinstance(image, Failure) else digest_of(image) for image in images]


def same_images(samples: Sequence[Sample], digests: Sequence[bytes | None]) -> list[list[Sample]]:
    """Return each set of samples that share a digest."""
    if len(set(digests)) == len(digests):
        return []
    alike: Mapping[bytes | None, list[Sample]] = defaultdict(list)
    for sample, digest in zip(samples, digests, strict=True):
        alike[digest].append(sample)
    return [same for digest, same in alike.items() if len(same) > 1 and digest not in (None, UNKNOWN)]
