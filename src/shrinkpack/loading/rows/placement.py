"""Free memory decides where the rows are kept between batches."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch

from shrinkpack.errors import UsageError, is_out_of_memory
from shrinkpack.fields import Field, row_bytes
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.common.memory import free_on_device, free_on_host
from shrinkpack.loading.rows.features import FeatureRows
from shrinkpack.loading.rows.host import HostRows, Paging, in_memory
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.photos import Marker, ResidentPhotos, resident_bytes
from shrinkpack.loading.rows.resident import ResidentRows
from shrinkpack.loading.rows.source import RowSource
from shrinkpack.loading.rows.streamed import RemoteSplit, StreamedRows

Placement = Literal["device", "host", "disk"]
PLACEMENTS: tuple[Placement, ...] = get_args(Placement)

_SHARE = 4  # the data may take one part in this many of the free memory: the rest is for the model and other splits
_QUICK_COPY = 256 << 20  # on the CPU, copying more would hold up the first batch and gain little over the mapping


class PlacementChoice(NamedTuple):
    placement: Placement
    reason: str


def choose_placement(size: int, device: torch.device, *, windows: bool, copies: int) -> PlacementChoice:
    """Return the placement that "auto" means for `size` bytes of data."""
    data, host = f"the data takes {_amount(size)}", free_on_host()
    reason = ""
    if device.type != "cpu":
        free = free_on_device(device)
        if size * _SHARE <= free:
            return PlacementChoice("device", f"{data}, and {device} has {_amount(free)} free")
        reason = f"{device} has {_amount(free)} free, too little to share with a model; "
    if windows:
        return PlacementChoice("disk", f"{reason}only each crop's window is read, straight from the mapped shards")
    if copies > 1:
        return PlacementChoice("disk", f"{reason}each epoch reads another baked copy, so loading one would not pay")
    if device.type == "cpu" and size > _QUICK_COPY:
        return PlacementChoice(
            "disk", f"{data}, and on the CPU the page cache serves that much without a wait to copy it"
        )
    reason += f"{data}, and the host has {_amount(host)} free"
    if size * _SHARE > host:
        return PlacementChoice("disk", reason)
    return PlacementChoice("device" if device.type == "cpu" else "host", reason)


@dataclass(eq=False)
class Placer:
    """This opens the source of each epoch's rows, and holds on to what it has loaded."""

    mapped: MappedSplit
    fields: Mapping[str, Field]
    device: torch.device
    asked: Literal["auto"] | Placement
    kept: Indices | None  # the only rows that are used, in ascending order
    has_windows: bool
    by_shards: bool  # the order stays in a shard for long
    refusal: str | None = None  # why the rows cannot be kept on the device
    marker: Marker | None = None  # if JPEG rows are decoded on the device

    choice: PlacementChoice | None = field(default=None, init=False)
    _sources: dict[int, RowSource] = field(default_factory=dict, init=False)  # by baked copy

    def holds_the_same(self, other: "Placer") -> bool:
        """Say whether this placer's rows would serve the one that its Loader made after an option changed."""
        return self._needs == other._needs and np.array_equal(self.kept, other.kept)  # type: ignore[arg-type]

    def release(self) -> None:
        """Let go of the data in memory. The next pass would load it again."""
        self._sources = {}

    def source(self, epoch: int) -> RowSource:
        """Return the rows of this epoch's baked copy. Other copies are held only if all fit on the device."""
        copy = epoch % self._baked_copies
        if isinstance(self.mapped, RemoteSplit) and self.mapped.is_streamed():
            self.choice = PlacementChoice("disk", "the shards are fetched as they are needed")
            return StreamedRows(self.mapped, copy, self.fields, self._paging(copy))
        if copy not in self._sources:
            if not (self.choice and self.choice.placement == "device" and self._has_room_for_the_other_copies()):
                self.release()
                self.choice = self._choose()
            self.choice, self._sources[copy] = self._open_or_fall_back(self.choice, copy)
        return self._sources[copy]

    def _has_room_for_the_other_copies(self) -> bool:
        """Say whether all the copies fit.

        This is asked for each, since a model's needs show only once it has trained.
        """
        if not self._sources or self.device.type == "cpu":
            return False
        missing = self._baked_copies - len(self._sources)
        return missing * self._nbytes * _SHARE <= free_on_device(self.device)

    def _choose(self) -> PlacementChoice:
        if self.asked != "auto":
            choice = PlacementChoice(self.asked, "it was asked for")
        elif self._is_encoded:
            choice = self._choose_for_encoded_rows()
        else:
            copies = self._baked_copies
            choice = choose_placement(self._nbytes, self.device, windows=self.has_windows, copies=copies)
        if choice.placement != "device":
            return choice
        if self._is_encoded and not (self.marker or self.refusal) and self.device.type != "cpu":
            return PlacementChoice("host", "the CPU decodes these rows")
        if not self.refusal:
            return choice
        if self.asked != "auto":
            raise UsageError(f"placement='device' cannot be used: {self.refusal}. Use placement='auto'.")
        return PlacementChoice("disk", self.refusal)

    def _choose_for_encoded_rows(self) -> PlacementChoice:
        if self.marker is None or self.device.type == "cpu":
            return PlacementChoice("disk", "the rows are encoded, and are read straight from the mapped shards")
        size, free = self._nbytes, free_on_device(self.device)
        reason = f"the photos take {_amount(size)}, and {self.device} has {_amount(free)} free"
        if size * _SHARE <= free:
            return PlacementChoice("device", reason)
        return PlacementChoice("disk", f"{reason}, too little to share with a model")

    def _open_or_fall_back(self, choice: PlacementChoice, copy: int) -> tuple[PlacementChoice, RowSource]:
        """If memory runs out, "auto" goes on to the next more frugal placement."""
        while True:
            try:
                return choice, self._open(choice.placement, copy)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or choice.placement == "disk":
                    raise
                if self.asked != "auto":
                    raise UsageError(
                        f"placement='{choice.placement}' ran out of memory. Use placement='auto' or 'disk'."
                    ) from error
            following = "disk" if self._is_encoded else PLACEMENTS[PLACEMENTS.index(choice.placement) + 1]
            choice = PlacementChoice(following, f"{choice.reason}; but '{choice.placement}' ran out of memory")

    def _open(self, placement: Placement, copy: int) -> RowSource:
        mapped = self.mapped
        if mapped.split.has_features:
            return FeatureRows(mapped, self.fields, placement, self.device, self.kept, self._paging(copy))
        if placement == "disk":
            return HostRows(self.fields, mapped.shards(copy), mapped.offsets, is_mapped=True, paging=self._paging(copy))
        if placement == "device" and self.marker:
            return ResidentPhotos(mapped, copy, self.fields, self.kept, self.marker)
        if placement == "host" or self._is_encoded:
            return in_memory(mapped, copy, self.fields, self.kept)
        return ResidentRows(mapped, copy, self.fields, self.device, self.kept)

    def _paging(self, copy: int) -> Paging:
        if self.has_windows:
            return None
        if self.by_shards:
            return "shards"
        stored = sum(shard.variants[copy].bytes for shard in self.mapped.split.shards)
        outgrows_the_page_cache = 2 * (stored if self._is_encoded else self._nbytes) > free_on_host()
        return "rows" if outgrows_the_page_cache else None

    @property
    def _needs(self) -> tuple[object, ...]:
        return self.fields, self.has_windows, self.by_shards, self.refusal, self.marker is None

    @property
    def _baked_copies(self) -> int:
        """Return how many copies the epochs take in turn. Every epoch draws from all the variants of features."""
        return 1 if self.mapped.split.has_features else self.mapped.split.copies

    @property
    def _is_encoded(self) -> bool:
        return any(each.encoding for each in self.fields.values())

    @property
    def _nbytes(self) -> int:
        if self.marker:
            return resident_bytes(self.mapped, self.fields, self.kept)
        variants = self.mapped.split.copies // self._baked_copies
        return len(self.mapped if self.kept is None else self.kept) * variants * row_bytes(self.fields)


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
