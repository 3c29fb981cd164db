"""A Loader's augmentation: which crop can be made while reading, and the parameters of each draw."""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from math import prod

import torch

from shrinkpack.augment import Compose, Window
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field
from shrinkpack.loading.casting import Cast
from shrinkpack.loading.mapping import MappedSplit
from shrinkpack.loading.spans import Draw, Windows

# Pixels: a smaller image is quicker to read whole and crop afterwards. Changing this changes everybody's batches.
_WINDOW_FROM = 1 << 14


class Augmentation:
    """`window` is the crop that is made while reading, `compose` is the rest, and `fields` are as they are read."""

    def __init__(
        self, compose: Compose, mapped: MappedSplit, casts: Mapping[str, Cast], read: Mapping[str, Field] | None = None
    ) -> None:
        """`read` describes samples that have been read already, so that there is no window."""
        for name, cast in casts.items() if compose.normalizes else ():
            if not cast.dtype.is_floating_point:
                raise UsageError(f"Normalize needs a floating-point dtype, but '{name}' would be {cast.dtype}.")
        self.window: Window | None = None
        self.compose, self.fields, self._manifest = (
            compose,
            dict(read or mapped.split.fields),
            mapped.generation.manifest,
        )
        sizes = {field.size if field.has_size else None for field in self.fields.values() if not field.is_label}
        size = sizes.pop() if len(sizes) == 1 else None
        if not read and size and prod(size) >= _WINDOW_FROM and (found := compose.split_window(size)):
            self.window, self.compose = found
            self.fields = {name: field.resized(self.window.size) for name, field in self.fields.items()}
        self.most_values = self._most_values()
        self._stats = ("image" in casts and casts["image"].stats) or BatchSpec.stats

    def add_to(self, draw: Draw, seed: int, batch_size: int) -> Draw:
        count, device = len(draw.rows), draw.rows_on_device.device
        generator, windows = torch.Generator().manual_seed(seed), None
        with one_thread():
            if self.window:
                corners = self.window.draw(count, generator)
                windows = Windows(self.window.size, corners, corners.to(device))
            plan = self.compose.plan(
                self.fields,
                count,
                batch_size=batch_size,
                generator=generator,
                device=device,
                num_classes=len(self._manifest.classes),
                ignore_index=self._manifest.ignore_index,
                stats=self._stats,
            )
        return draw._replace(windows=windows, plan=plan)

    def _most_values(self) -> int | None:
        """Of a sample, at its largest step. None if a callable may make anything of it."""
        values = 0
        for field in self.fields.values():
            if not field.has_size:
                values += field.numel
            else:
                values += field.planes * self.compose.most_pixels(field.size, field.planes)
        return values if all(self.compose.output_size(f.size) for f in self.fields.values() if f.has_size) else None


@contextmanager
def one_thread() -> Iterator[None]:
    """Keeps torch's own threads asleep during the loader's small computations.

    They wait for each other by spinning. Beside a busy process that costs milliseconds an operation, and afterwards
    they go on spinning on the cores that the kernel's threads need.

    OpenMP keeps its count for each thread apart, so unlike `torch.set_num_threads` this changes nobody else's.
    """
    threads, set_threads = torch.get_num_threads(), _setter()
    set_threads(1)
    try:
        yield
    finally:
        set_threads(threads)


@cache
def _setter() -> Callable[[int], object]:
    try:
        return ctypes.CDLL(torch._C.__file__).omp_set_num_threads  # found in the libraries that torch links to
    except (OSError, AttributeError):  # this torch has no OpenMP
        return lambda count: None
