"""Turning samples' files into arrays. This runs in the workers, for every command that decodes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shrinkpack.errors import DataError
from shrinkpack.imaging.convert import convert_array, convert_mask
from shrinkpack.imaging.decode import Decoded, decode, decode_mask, probe
from shrinkpack.imaging.failure import ImageError
from shrinkpack.imaging.spec import Header, Notes, PixelSpec
from shrinkpack.options import Options
from shrinkpack.pipeline.executors import Job, Watch
from shrinkpack.pipeline.failures import Failure
from shrinkpack.sources.model import File, Inventory, ReadFailure


class Picture(NamedTuple):
    """A decoded sample. The header is that of its image."""

    arrays: dict[str, np.ndarray]
    header: Header
    notes: Notes
    of_partners: tuple[str, ...] = ()  # the kinds of remark that its mask and pairs deserve


class SampleJob(Job):
    """The base of the jobs that read a source."""

    def __init__(self, inventory: Inventory, options: Options) -> None:
        self.readers = inventory.readers
        self.kinds = inventory.kinds
        self.mask_spec = inventory.mask_spec
        self.max_pixels = options.max_pixels
        self._source = next((source for source in options.src if isinstance(source, str)), "the source")

    @property
    def in_process(self) -> bool:
        return any(reader.in_process for reader in self.readers.values())

    def unreachable(self) -> str | None:
        return None if all(reader.is_visible() for reader in self.readers.values()) else self._source

    def contents(self, samples: Sequence[Sequence[File]], watch: Watch) -> Iterator[tuple[Any, ...]]:
        """For each sample, the bytes, array or ReadFailure of each of its files."""
        streams = [reader.read([files[i] for files in samples]) for i, reader in enumerate(self.readers.values())]
        for index in range(len(samples)):
            watch.at(index)
            yield tuple([next(stream) for stream in streams])
        watch.at(len(samples))

    def picture(
        self, files: Sequence[File], contents: Sequence[Any], spec: PixelSpec, watch: Watch
    ) -> Picture | Failure:
        arrays = {}
        image: Decoded | None = None
        remarks: tuple[str, ...] = ()
        for name, file, content in zip(self.kinds, files, contents, strict=True):
            whose = f"its {name} {file.path}: " if image else ""
            if isinstance(content, ReadFailure):
                return Failure(whose + content.cause, may_pass=True)
            try:
                decoded = self._decode(name, content, spec, watch)
            except DataError as error:
                kind = error.kind if isinstance(error, ImageError) else "corrupt"
                return Failure(f"{whose}{error}".rstrip("."), may_pass=kind == "extra")
            except MemoryError:
                return Failure(f"{whose}there is not enough memory to decode it", may_pass=True)
            image = image or decoded
            if decoded.header[1:3] != image.header[1:3] and isinstance(content, bytes) | (self.kinds[name] == "mask"):
                sizes = [f"{header.height}x{header.width}" for header in (decoded.header, image.header)]
                return Failure(f"{whose}it is {sizes[0]}, but the image is {sizes[1]}")
            arrays[name] = decoded.pixels
            if decoded is not image:
                remarks += self._remark_on_partner(name, decoded, image)
        assert image
        return Picture(arrays, image.header, image.notes, remarks)

    def header(self, name: str, file: File) -> Header | Failure:
        """What one file says of itself, without decoding it."""
        reader = self.readers[name]
        if reader.gives_arrays:
            (content,) = reader.read([file])
            return Failure(content.cause) if isinstance(content, ReadFailure) else array_header(content)
        try:
            with reader.open(file) as opened:
                return probe(opened)
        except ImageError as error:
            return Failure(str(error))
        except OSError as error:
            return Failure(f"it cannot be read ({error.strerror or error})", may_pass=True)

    def _remark_on_partner(self, name: str, partner: Decoded, image: Decoded) -> tuple[str, ...]:
        if self.kinds[name] != "mask":
            return ("deep_pair",) if partner.header.bits > max(image.header.bits, 8 * partner.pixels.itemsize) else ()
        if partner.header.format == "JPEG":
            return ("lossy_mask",)
        ignored = np.count_nonzero(partner.pixels == self.mask_spec.ignore_index)
        return ("void_mask",) if 0 < ignored == np.count_nonzero(partner.pixels) else ()

    def _decode(self, name: str, content: Any, spec: PixelSpec, watch: Watch) -> Decoded:
        kind = self.kinds[name]
        if isinstance(content, bytes):
            if kind == "mask":
                return decode_mask(content, spec, self.mask_spec, max_pixels=self.max_pixels, gate=watch.gate)
            return decode(content, spec, max_pixels=self.max_pixels, gate=watch.gate)
        header = array_header(content)
        if kind == "mask":
            return Decoded(convert_mask(content, spec, self.mask_spec), header, Notes())
        if kind == "array" or (spec.size, spec.channels, spec.dtype, spec.range) == (None, "auto", "keep", None):
            return Decoded(content, header, Notes())
        pixels, notes = convert_array(content, spec)
        return Decoded(pixels, header, notes)


def array_header(array: np.ndarray) -> Header:
    *bands, height, width = (1, 1, *array.shape)
    count = int(np.prod(bands))
    return Header("array", height, width, array.dtype.name, 8 * array.itemsize, count == 1, count)
