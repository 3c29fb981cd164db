"""Where a Loader's JPEG rows are decoded."""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from shrinkpack.augment.cropper import Cropper
from shrinkpack.errors import ShrinkpackWarning, UsageError
from shrinkpack.fields import Field
from shrinkpack.kernels.cuda.launching import Module
from shrinkpack.loading.backends.choosing import checked_module, cuda_kernel, why_no_cuda
from shrinkpack.loading.decode import launches
from shrinkpack.loading.decode.decoder import Decode, Decoder
from shrinkpack.loading.decode.gpu import GpuDecoder
from shrinkpack.loading.decode.gpu_check import difference_from_the_cpu
from shrinkpack.loading.decode.threads import ThreadDecoder
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.marking import KeptNotes
from shrinkpack.loading.rows.photos import Marker, jpeg_fields
from shrinkpack.loading.rows.sizes import RowSizes

_NOT_CROPS = "a transform that is no crop or resize comes before the samples have one size"


class DecoderChoice(NamedTuple):
    decoder: Decoder
    marker: Marker | None  # if it decodes on the GPU
    reason: str


def choose_decoder(
    asked: Decode,
    mapped: MappedSplit,
    sizes: RowSizes,
    fields: Mapping[str, Field],
    croppers: Sequence[Cropper],
    device: torch.device,
    workers: int | None,
    kept: KeptNotes,
) -> DecoderChoice:
    threads = ThreadDecoder(mapped, sizes, device, workers)
    module = _gpu_kernels(asked, fields, croppers, device)
    if isinstance(module, str):
        return DecoderChoice(threads, None, f"the rows are decoded on the CPU, since {module}")
    marker = Marker(module, device, sizes, kept)
    decoder = GpuDecoder(marker, threads, falls_back=asked == "auto")
    return DecoderChoice(decoder, marker, "JPEG rows are decoded on the GPU")


def _gpu_kernels(
    asked: Decode, fields: Mapping[str, Field], croppers: Sequence[Cropper], device: torch.device
) -> Module | str:
    """Or else why they are not used."""
    if asked == "cpu":
        return "that was asked for"
    if lack := why_no_cuda(device):
        if asked == "gpu":
            raise UsageError(f"decode='gpu' cannot be used, since {lack}. Use decode='auto'.")
        return lack
    if not jpeg_fields(fields):
        return "they are PNG files"
    if not all(cropper.only_crops for cropper in croppers):
        if asked == "gpu":
            message = f"The CPU decodes these photos, since {_NOT_CROPS}. Put RandomResizedCrop or the like first."
            warnings.warn(message, ShrinkpackWarning, stacklevel=2)
        return _NOT_CROPS
    if isinstance(fault := cuda_kernel(device), str):
        return fault
    return checked_module(launches.SOURCE, device, difference_from_the_cpu, "decoder")
