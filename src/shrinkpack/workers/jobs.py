"""These jobs read the headers or the pixels of a source's samples, for every command that decodes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shrinkpack.encoded import EncodedRow
from shrinkpack.errors import DataError, Failure, WithRemedy, with_prefix
from shrinkpack.fields import Kind
from shrinkpack.imaging.convert import convert_array
from shrinkpack.imaging.decode import Decoded, check_pixels, decode, decode_mask, probe, turned
from shrinkpack.imaging.encode import encode_mask, encode_row
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.masks import fit_mask
from shrinkpack.imaging.spec import NO_NOTES, Encoding, Header, Notes, PixelSpec
from shrinkpack.inventory import File, Inventory, read_failure
from shrinkpack.oddities.images import Oddities, find_oddities, kind_of_frames
from shrinkpack.options import Options
from shrinkpack.workers.executor import Heartbeat, Job

Item = tuple[int, tuple[File, ...]]  # a sample's position in the inventory, and its files


class DecodedSample(NamedTuple):
    """This is a sample with its fields decoded. `header` is that of its image."""

    arrays: dict[str, np.ndarray]
    header: Header
    notes: Notes
    of_partners: tuple[str, ...]  # the kinds of oddity in its mask and pairs
    headers: tuple[Header, ...]  # of every field

    def oddities(self, spec: PixelSpec) -> Oddities | None:
        return find_oddities(self.header, self.notes, spec, self.of_partners)


class SampleJob(Job):
    """This is the base of the jobs that read a source."""

    def __init__(self, inventory: Inventory, options: Options) -> None:
        self.fetchers = inventory.fetchers
        self.kinds = inventory.kinds
        self.mask_spec = inventory.mask_spec
        self.max_pixels = options.max_pixels
        self._mask_orientation = options.mask_orientation
        self._source = next((source for source in options.src if isinstance(source, str)), "the source")

    @property
    def in_process(self) -> bool:
        return any(fetcher.in_process for fetcher in self.fetchers.values())

    def unreachable(self) -> str | None:
        return None if all(fetcher.is_visible() for fetcher in self.fetchers.values()) else self._source

    def contents(self, samples: Sequence[Sequence[File]], heartbeat: Heartbeat) -> Iterator[tuple[Any, ...]]:
        """Yield for each sample the bytes, array or Failure of each of its files."""
        streams = [fetcher.read([files[i] for files in samples]) for i, fetcher in enumerate(self.fetchers.values())]
        for index in range(len(samples)):
            heartbeat.at(index)
            yield tuple([next(stream) for stream in streams])
        heartbeat.at(len(samples))

    def decoded_samples(
        self, samples: Sequence[Sequence[File]], spec: PixelSpec, heartbeat: Heartbeat
    ) -> Iterator[tuple[tuple[Any, ...], DecodedSample | Failure]]:
        """Yield for each sample its `contents`, and what they decode to."""
        for files, contents in zip(samples, self.contents(samples, heartbeat), strict=True):
            yield contents, self.decoded_sample(files, contents, spec, heartbeat)

    def decoded_sample(
        self, files: Sequence[File], contents: Sequence[Any], spec: PixelSpec, heartbeat: Heartbeat
    ) -> DecodedSample | Failure:
        arrays = {}
        image: Decoded | None = None
        oddities: tuple[str, ...] = ()
        notes = NO_NOTES
        headers = []
        for name, file, content in zip(self.kinds, files, contents, strict=True):
            whose = f"its {name} {file.path}: " if image else ""
            if isinstance(content, Failure):
                return content._replace(cause=with_prefix(whose, content.cause))
            try:
                decoded = self._decode(name, content, spec, heartbeat, self.turn_after(image and image.header))
                if image and (isinstance(content, bytes) or self.kinds[name] is Kind.MASK):
                    self.check_aligned(decoded.header, image.header)
            except Exception as error:
                return failure_of(error, whose)
            arrays[name] = decoded.pixels
            headers.append(decoded.header)
            if image:
                oddities += self._oddities_of_partner(name, decoded, image)
                notes = notes._replace(mask=decoded.notes.mask or notes.mask)
            else:
                image, notes = decoded, decoded.notes
        assert image
        return DecodedSample(arrays, image.header, notes, oddities, tuple(headers))

    def encoded_rows(
        self, decoded: DecodedSample, contents: Sequence[Any], encoding: Encoding, spec: PixelSpec
    ) -> list[EncodedRow] | Failure:
        """Return each field as the file that a pack stores."""
        rows = []
        for (name, pixels), content, header in zip(decoded.arrays.items(), contents, decoded.headers, strict=True):
            is_mask = self.kinds[name] is Kind.MASK
            try:
                file = encode_mask(pixels) if is_mask else encode_row(pixels, encoding, content, header, spec)
            except Exception as error:
                return failure_of(error)
            rows.append(EncodedRow(file, pixels.dtype, pixels.shape))
        return rows

    def header(self, name: str, file: File) -> Header | Failure:
        """Return what one file says of itself, without decoding it."""
        fetcher = self.fetchers[name]
        if fetcher.gives_arrays:
            (content,) = fetcher.read([file])
            return content if isinstance(content, Failure) else array_header(content)
        try:
            with fetcher.open(file) as opened:
                return probe(opened)
        except Exception as error:
            return failure_of(error)

    def turn_after(self, image: Header | None) -> int:
        """Return the EXIF orientation that a mask or a pair takes from its image."""
        return image.orientation if image and self._mask_orientation == "stored" else 1

    def check_aligned(self, partner: Header, image: Header) -> None:
        if partner.size == image.size:
            return
        cause = f"it is {partner.height}x{partner.width}, but the image is {image.height}x{image.width}"
        if (partner.width, partner.height) == image.size and image.orientation > 4:
            is_stored = self._mask_orientation == "stored"
            cause = WithRemedy(
                f"{cause} once turned by its EXIF orientation {image.orientation}. If the masks follow the pixels as "
                f"{'shown' if is_stored else 'stored'}, pass --mask-orientation {'upright' if is_stored else 'stored'}"
            )
        raise ImageError(cause)

    def _oddities_of_partner(self, name: str, partner: Decoded, image: Decoded) -> tuple[str, ...]:
        is_mask = self.kinds[name] is Kind.MASK
        # A quarter turn of an oblong has shown, by the sizes, which way up the partner is.
        is_proven = image.header.orientation > 4 and image.header.height != image.header.width
        is_turned_alone = image.header.orientation != 1 and partner.header.orientation == 1
        found = {
            "turned_image": is_turned_alone and not (is_proven or self._mask_orientation),
            "deep_pair": not is_mask and partner.header.bits > max(image.header.bits, 8 * partner.pixels.itemsize),
            "lossy_mask": is_mask and partner.header.format == "JPEG",
            kind_of_frames(partner.header): partner.header.frames > 1,
        }
        return tuple(kind for kind, applies in found.items() if applies)

    def _decode(self, name: str, content: Any, spec: PixelSpec, heartbeat: Heartbeat, turn: int) -> Decoded:
        kind = self.kinds[name]
        limit = self.max_pixels
        gate = heartbeat.gate
        if isinstance(content, bytes):
            if kind is Kind.MASK:
                return decode_mask(content, spec, self.mask_spec, max_pixels=limit, gate=gate, turn=turn)
            return decode(content, spec, max_pixels=limit, gate=gate, turn=turn)
        header = array_header(content)
        if kind is Kind.MASK:
            ids, summary = fit_mask(content, spec, self.mask_spec, {})
            return Decoded(ids, header, Notes(mask=summary))
        if kind is Kind.ARRAY or (spec.size, spec.channels, spec.dtype, spec.range) == (None, "auto", "keep", None):
            return Decoded(content, header, NO_NOTES)
        pixels, notes = convert_array(content, spec)
        return Decoded(pixels, header, notes)


def failure_of(error: Exception, whose: str = "") -> Failure:
    """Return an error as a Failure. Whatever one file raises makes it a bad file, and never ends the run."""
    if isinstance(error, DataError):
        return Failure(with_prefix(whose, error), may_pass=getattr(error, "kind", "") == "extra")
    if isinstance(error, MemoryError):
        return read_failure(f"{whose}there is not enough memory to decode it")
    if isinstance(error, OSError):
        return read_failure(f"{whose}it cannot be read ({error.strerror or error})")
    return Failure(f"{whose}it cannot be decoded ({type(error).__name__}: {' '.join(str(error).split())[:160]})")


def array_header(array: np.ndarray) -> Header:
    *bands, height, width = (1, 1, *array.shape)
    count = int(np.prod(bands))
    return Header("array", height, width, array.dtype.name, 8 * array.itemsize, count == 1, count)


class HeaderJob(SampleJob):
    """This job gives for each item the header of each of its files, or a Failure."""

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
        for (name, fetcher), file in zip(self.fetchers.items(), files, strict=True):
            if not fetcher.gives_arrays:
                header = self._checked(self.header(name, file), next(iter(headers), None))
            elif (header := self._row_headers.get((name, file.size))) is None:  # type: ignore[assignment]
                # The rows of an array are alike, so one speaks for all and the rest need not be read.
                header = self._row_headers[name, file.size] = self.header(name, file)
            if isinstance(header, Failure):
                return Failure(with_prefix(f"its {name} {file.path}: ", header.cause)) if headers else header
            headers.append(header)
        return headers

    def _checked(self, header: Header | Failure, image: Header | None) -> Header | Failure:
        """Return the header, or the Failure that it is enough to foresee."""
        if isinstance(header, Failure):
            return header
        header = turned(header, self.turn_after(image))
        try:
            check_pixels(header, self.max_pixels)
            self.check_aligned(header, image or header)
        except ImageError as error:
            return failure_of(error)
        return header
