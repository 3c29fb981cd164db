"""Keys let a run recognise earlier work.

Each record is written out here, and its text is fixed. A new attribute may enter a key only when it is not at its
default, so that the keys in existing packs stay valid.
"""

from collections.abc import Iterable, Mapping
from hashlib import blake2b

from shrinkpack.digests import KEY_BYTES, digest, record
from shrinkpack.fields import Field
from shrinkpack.imaging.decoders import REVISIONS
from shrinkpack.imaging.spec import DECODER_VERSION, MaskSpec, PixelSpec
from shrinkpack.inventory import File, Sample, as_bytes, base_name


def set_keys(samples: Iterable[Sample], work: object, *, by_id: bool = False) -> None:
    """Key samples by their files and by all that is done to them.

    Folders are left out unless `by_id`, so that renaming a class or moving a folder decodes nothing.
    """
    start = digest(DECODER_VERSION, work).encode()
    for sample in samples:
        files = b"\0".join(map(_file_key, sample.files))
        sample.key = blake2b(start + files + (as_bytes(sample.id) if by_id else b""), digest_size=KEY_BYTES).digest()


def _file_key(file: File) -> bytes:
    """Join a file's name, its stamp and its decoder's revision. That goes by the extension, as no file is opened."""
    name = base_name(file.path)
    revision = REVISIONS.get(name[name.rfind(".") :].lower())
    return b"%b\0%b%b" % (as_bytes(name), file.stamp, b"revision %d" % revision if revision else b"")


def pixels_record(spec: PixelSpec) -> str:
    return record(
        "PixelSpec",
        size=spec.size,
        fit=spec.fit,
        channels=spec.channels,
        dtype=spec.dtype,
        range=spec.range,
        filter=spec.filter,
        exact=spec.exact,
        background=spec.background,
    )


def mask_record(spec: MaskSpec) -> str:
    binary = {"is_binary": True} if spec.is_binary else {}
    return record("MaskSpec", ignore_index=spec.ignore_index, colours=spec.colours, **binary)


def field_records(fields: Mapping[str, Field]) -> dict[str, str]:
    return {name: record("Field", kind=f.kind, dtype=f.dtype, shape=f.shape) for name, f in fields.items()}
