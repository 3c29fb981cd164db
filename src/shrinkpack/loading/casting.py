"""The last step of a batch scales it, normalises it, and casts it to the dtype and layout that were asked for."""

from collections.abc import Mapping
from math import prod

import torch
from torch import Tensor

from shrinkpack.augment.value_range import check_scale_of_mean
from shrinkpack.errors import UsageError
from shrinkpack.fields import WHITE, Field
from shrinkpack.store.manifest import Stats

_PEAKS = {getattr(torch, dtype): white for dtype, white in WHITE.items()}
_MOST_SPREAD = 1 << 14


def cast_for(
    name: str,
    field: Field,
    own: Mapping[str, Stats],
    *,
    normalize: bool | Stats,
    is_normalized: bool,
    dtype: torch.dtype | None,
    channels_last: bool,
    device: torch.device,
) -> "Cast":
    """Return a field's Cast. `own` are the pack's statistics, and `is_normalized` says that augment has a Normalize."""
    if normalize and is_normalized:
        raise UsageError("normalize and the Normalize in augment would normalise twice. Keep one of them.")
    cast = Cast(name, field, dtype, _stats_for(normalize, name, field, own), channels_last, device)
    if is_normalized and not cast.dtype.is_floating_point:
        raise UsageError(f"Normalize needs a floating-point dtype, but '{name}' would be {cast.dtype}.")
    return cast


def _stats_for(normalize: bool | Stats, name: str, field: Field, own: Mapping[str, Stats]) -> Stats | None:
    """A pair keeps the pack's statistics if the given ones are for another number of channels."""
    if isinstance(normalize, bool):
        return own[name] if normalize else None
    if name == "image":
        check_scale_of_mean("normalize", field, normalize.mean)
    if len(normalize.mean) > 1 and name == "image" and not field.is_image:
        raise UsageError("These samples are not images, so normalize takes one mean and one std.")
    return normalize if name == "image" or len(normalize.mean) in (1, field.channels) else own[name]


def _scale_and_bias(stats: Stats, peak: int) -> tuple[list[float], list[float]]:
    spreads = [std or 1.0 for std in stats.std]  # a constant channel becomes 0, not NaN
    return [1 / (peak * std) for std in spreads], [-mean / std for mean, std in zip(stats.mean, spreads, strict=True)]


class Cast:
    """This finishes batches of one image or array field.

    It takes them as stored or augmented, and may overwrite them.
    """

    def __init__(
        self,
        name: str,
        field: Field,
        dtype: torch.dtype | None,
        stats: Stats | None,
        channels_last: bool,
        device: torch.device,
    ) -> None:
        self.field = field
        self.stats = stats
        self.channels_last = channels_last
        self.device = device
        self._stored: torch.dtype = getattr(torch, field.dtype)
        self.dtype = self._stored if dtype is None or self._stored.is_complex else dtype
        if not self.dtype.is_floating_point and self.dtype != self._stored:
            raise UsageError(
                f"dtype={dtype} does not fit '{name}', which is stored as {field.dtype}. "
                "Use a floating-point dtype, or dtype=None for the values as stored."
            )
        if stats is not None and not self.dtype.is_floating_point:
            raise UsageError(f"normalize needs a floating-point dtype, but '{name}' would be {self.dtype}.")
        # Half precision is only the last rounding: arithmetic in it would lose the low bits of a pixel.
        self._working = torch.float64 if torch.float64 in (self.dtype, self._stored) else torch.float32
        self._affines = {} if stats is None else {peak: self._affine(stats, peak) for peak in (1, *_PEAKS.values())}
        self._spread: dict[tuple[torch.dtype, torch.Size], tuple[Tensor, Tensor]] = {}

    def __call__(self, batch: Tensor) -> Tensor:
        if self.dtype.is_floating_point:
            batch = self._scale(batch)
        elif batch.is_floating_point():
            peak = _PEAKS.get(self.dtype)
            batch = batch.round() if peak is None else batch.float().mul(peak).round_().clamp_(0, peak)
        layout = torch.channels_last if self.channels_last and batch.ndim == 4 else torch.contiguous_format
        if batch.dtype != self.dtype:
            batch = batch.to(self.dtype, memory_format=layout)
        return batch.contiguous(memory_format=layout)

    def affine(self, dtype: torch.dtype, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Return the scale and bias that take samples of this dtype and shape straight to normalised ones."""
        self._check_channels(shape)
        return self._affines[_PEAKS.get(dtype, 1)]

    def scale_and_bias(self, dtype: torch.dtype, shape: tuple[int, ...]) -> tuple[list[float], list[float]]:
        """Return what `affine` does as plain numbers, for a kernel."""
        assert self.stats
        self._check_channels(shape)
        return _scale_and_bias(self.stats, _PEAKS.get(dtype, 1))

    def _check_channels(self, shape: tuple[int, ...]) -> None:
        if self.stats and len(self.stats.mean) > 1 and shape[:-2] != (len(self.stats.mean),):
            raise UsageError(
                f"normalize has statistics for {len(self.stats.mean)} channels, but the samples have shape "
                f"{tuple(shape)}. Give one for each channel, or pack with the --channels that the model needs."
            )

    def _scale(self, batch: Tensor) -> Tensor:
        if self.stats is None:
            peak = _PEAKS.get(batch.dtype)
            return batch if peak is None else batch.to(self._working).div_(peak)
        key = batch.dtype, batch.shape[1:]
        if key not in self._spread:
            self._spread[key] = self._spread_over(*key)
        scale, bias = self._spread[key]
        values = batch.to(self._working)
        return torch.addcmul(bias, values, scale, out=values)

    def _affine(self, stats: Stats, peak: int) -> tuple[Tensor, Tensor]:
        both = torch.tensor(_scale_and_bias(stats, peak), dtype=self._working, device=self.device)
        first, second = both.view(2, -1, 1, 1) if self.field.is_image else both
        return first, second

    def _spread_over(self, dtype: torch.dtype, shape: torch.Size) -> tuple[Tensor, Tensor]:
        """The CPU vectorises addcmul only along runs of real elements, so constants are written out to make some."""
        scale, bias = self.affine(dtype, shape)
        if self.device.type != "cpu" or not shape:
            return scale, bias
        run = shape if prod(shape) <= _MOST_SPREAD else (*scale.shape[:-1], shape[-1])
        return scale.expand(run).contiguous(), bias.expand(run).contiguous()
