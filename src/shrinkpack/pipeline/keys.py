"""The digests by which earlier work is recognised."""

from collections.abc import Iterable
from hashlib import blake2b

from shrinkpack.imaging.spec import DECODER_VERSION
from shrinkpack.sources.model import Sample, as_bytes, base_name

KEY_BYTES = 16


def digest(*parts: object) -> str:
    """Of values that have a stable repr."""
    return blake2b(as_bytes(repr(parts)), digest_size=KEY_BYTES).hexdigest()


def set_keys(samples: Iterable[Sample], treatment: object, *, by_id: bool = False) -> None:
    """Key samples by their files and by all that is done to them.

    Folders are left out unless `by_id`, so that renaming a class or moving a folder decodes nothing.
    """
    start = digest(DECODER_VERSION, treatment).encode()
    for sample in samples:
        files = b"\0".join([as_bytes(base_name(file.path)) + b"\0" + file.stamp for file in sample.files])
        sample.key = blake2b(start + files + (as_bytes(sample.id) if by_id else b""), digest_size=KEY_BYTES).digest()
