"""A Loader decodes JPEG rows on the GPU where it can, and on the CPU otherwise."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from shrinkpack.errors import UsageError
from shrinkpack.fields import Field
from shrinkpack.kernels.cuda.launching import Module
from shrinkpack.loading.backends.choosing import checked_module, cuda_kernel, require_cuda
from shrinkpack.loading.backends.outputs import NoKernelError
from shrinkpack.loading.decode import launches
from shrinkpack.loading.decode.decoder import Decoder
from shrinkpack.loading.decode.gpu import GpuDecoder
from shrinkpack.loading.decode.self_check import check_decoder
from shrinkpack.loading.decode.threads import ThreadDecoder
from shrinkpack.loading.options import Decode
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.marking import KeptNotes
from shrinkpack.loading.rows.photos import Marker, jpeg_fields
from shrinkpack.loading.rows.sizes import RowSizes


class DecoderChoice(NamedTuple):
    decoder: Decoder
    marker: Marker | None  # if it decodes on the GPU
    reason: str


def choose_decoder(
    asked: Decode,
    mapped: MappedSplit,
    sizes: RowSizes,
    fields: Mapping[str, Field],
    device: torch.device,
    workers: int | None,
    kept: KeptNotes,
) -> DecoderChoice:
    threads = ThreadDecoder(mapped, sizes, device, workers)
    try:
        module = _gpu_kernels(asked, fields, device)
    except NoKernelError as error:
        return DecoderChoice(threads, None, f"the rows are decoded on the CPU, since {error}")
    marker = Marker(module, device, sizes, kept)
    decoder = GpuDecoder(marker, threads, falls_back=asked == "auto")
    return DecoderChoice(decoder, marker, "JPEG rows are decoded on the GPU")


def _gpu_kernels(asked: Decode, fields: Mapping[str, Field], device: torch.device) -> Module:
    """Return the kernels that decode on the GPU, or raise NoKernelError with the reason that the CPU decodes."""
    if asked == "cpu":
        raise NoKernelError("that was asked for")
    try:
        require_cuda(device)
    except NoKernelError as error:
        if asked == "gpu":
            raise UsageError(f"decode='gpu' cannot be used, since {error}. Use decode='auto'.") from None
        raise
    if not jpeg_fields(fields):
        raise NoKernelError("they are PNG files")
    cuda_kernel(device)  # a GPU whose other kernel fails is not trusted to decode
    return checked_module(launches.SOURCE, device, check_decoder, "decoder")
