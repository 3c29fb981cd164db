"""The jobs that read a source's samples: their headers, or their pixels. Every command that decodes builds on these."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shrinkpack.errors import DataError, Failure
from shrinkpack.fields import Kind
from shrinkpack.imaging.convert import convert_array, convert_mask
from shrinkpack.imaging.decode import Decoded, decode, decode_mask, probe
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.spec import Header, Notes, PixelSpec
from shrinkpack.inventory import File, Inventory, read_failure
from shrinkpack.options import Options
from shrinkpack.workers.executor import Heartbeat, Job

Item = tuple[int, tuple[File, ...]]  # a sample's position in the inventory, and its files


class DecodedSample(NamedTuple):
    """A decoded sample. The header is that of its image."""

    arrays: dict[str, np.ndarray]
    header: Header
    notes: Notes
    of_partners: tuple[str, ...] = ()  # the kinds of oddity in its mask and pairs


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

    def contents(self, samples: Sequence[Sequence[File]], heartbeat: Heartbeat) -> Iterator[tuple[Any, ...]]:
        """For each sample, the bytes, array or Failure of each of its files."""
        streams = [reader.read([files[i] for files in samples]) for i, reader in enumerate(self.readers.values())]
        for index in range(len(samples)):
            heartbeat.at(index)
            yield tuple([next(stream) for stream in streams])
        heartbeat.at(len(samples))

    def decoded_sample(
        self, files: Sequence[File], contents: Sequence[Any], spec: PixelSpec, heartbeat: Heartbeat
    ) -> DecodedSample | Failure:
        arrays = {}
        image: Decoded | None = None
        oddities: tuple[str, ...] = ()
        for name, file, content in zip(self.kinds, files, contents, strict=True):
            whose = f"its {name} {file.path}: " if image else ""
            if isinstance(content, Failure):
                return content._replace(cause=whose + content.cause)
            try:
                decoded = self._decode(name, content, spec, heartbeat)
            except DataError as error:
                kind = error.kind if isinstance(error, ImageError) else "corrupt"
                return Failure(f"{whose}{error}".rstrip("."), may_pass=kind == "extra")
            except MemoryError:
                return Failure(f"{whose}there is not enough memory to decode it", may_pass=True)
            image = image or decoded
            if decoded.header[1:3] != image.header[1:3] and isinstance(content, bytes) | (
                self.kinds[name] is Kind.MASK
            ):
                sizes = [f"{header.height}x{header.width}" for header in (decoded.header, image.header)]
                return Failure(f"{whose}it is {sizes[0]}, but the image is {sizes[1]}")
            arrays[name] = decoded.pixels
            if decoded is not image:
                oddities += self._oddities_of_partner(name, decoded, image)
        assert image
        return DecodedSample(arrays, image.header, image.notes, oddities)

    def header(self, name: str, file: File) -> Header | Failure:
        """What one file says of itself, without decoding it."""
        reader = self.readers[name]
        if reader.gives_arrays:
            (content,) = reader.read([file])
            return content if isinstance(content, Failure) else array_header(content)
        try:
            with reader.open(file) as opened:
                return probe(opened)
        except ImageError as error:
            return Failure(str(error))
        except OSError as error:
            return read_failure(f"it cannot be read ({error.strerror or error})")

    def _oddities_of_partner(self, name: str, partner: Decoded, image: Decoded) -> tuple[str, ...]:
        if self.kinds[name] is not Kind.MASK:
            return ("deep_pair",) if partner.header.bits > max(image.header.bits, 8 * partner.pixels.itemsize) else ()
        if partner.header.format == "JPEG":
            return ("lossy_mask",)
        ignored = np.count_nonzero(partner.pixels == self.mask_spec.ignore_index)
        return ("void_mask",) if 0 < ignored == np.count_nonzero(partner.pixels) else ()

    def _decode(self, name: str, content: Any, spec: PixelSpec, heartbeat: Heartbeat) -> Decoded:
        kind = self.kinds[name]
        if isinstance(content, bytes):
            if kind is Kind.MASK:
                return decode_mask(content, spec, self.mask_spec, max_pixels=self.max_pixels, gate=heartbeat.gate)
            return decode(content, spec, max_pixels=self.max_pixels, gate=heartbeat.gate)
        header = array_header(content)
        if kind is Kind.MASK:
            return Decoded(convert_mask(content, spec, self.mask_spec), header, Notes())
        if kind is Kind.ARRAY or (spec.size, spec.channels, spec.dtype, spec.range) == (None, "auto", "keep", None):
            return Decoded(content, header, Notes())
        pixels, notes = convert_array(content, spec)
        return Decoded(pixels, header, notes)


def array_header(array: np.ndarray) -> Header:
    *bands, height, width = (1, 1, *array.shape)
    count = int(np.prod(bands))
    return Header("array", height, width, array.dtype.name, 8 * array.itemsize, count == 1, count)


class HeaderJob(SampleJob):
    """For each item: the header of each of its files, or a Failure."""

    def __init__(self, inventory: Inventory, options: Options) -> None:
        super().__init__(inventory, options)
        self._row_headers: dict[tuple[str, int], Header | Failure] = {}

    def run(self, items: Sequence[Item], heartbeat: Heartbeat) -> list[list[Header] | Failure]:
        results = []
        for index, (_, files) in enumerate(items):
            heartbeat.at(index)
            results.append(self._headers(files))
        return results

    def _headers(self, files: Sequence[File]) -> list[Header] | Failure:
        headers: list[Header] = []
        for (name, reader), file in zip(self.readers.items(), files, strict=True):
            if not reader.gives_arrays:
                header = self._checked(self.header(name, file), next(iter(headers), None))
            elif (header := self._row_headers.get((name, file.size))) is None:  # type: ignore[assignment]
                # The rows of an array are alike, so one speaks for all and the rest need not be read.
                header = self._row_headers[name, file.size] = self.header(name, file)
            if isinstance(header, Failure):
                return Failure(f"its {name} {file.path}: {header.cause}") if headers else header
            headers.append(header)
        return headers

    def _checked(self, header: Header | Failure, image: Header | None) -> Header | Failure:
        """The refusals of a pack that a header is enough to foresee."""
        if isinstance(header, Failure):
            return header
        size = f"{header.height}x{header.width}"
        if header.height * header.width > self.max_pixels:
            return Failure(f"the image is {size}, over the limit of {self.max_pixels:,} pixels. Raise --max-pixels")
        if image and (header.height, header.width) != (image.height, image.width):
            return Failure(f"it is {size}, but the image is {image.height}x{image.width}")
        return header
