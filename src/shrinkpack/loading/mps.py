"""What Apple's GPUs cannot do, or do wrongly, and how a Loader goes round that."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.torch_version import TorchVersion
from torch.utils._pytree import tree_map_only

from shrinkpack.errors import UsageError
from shrinkpack.fields import Field
from shrinkpack.loading.batches import BatchMaker, LoaderOptions
from shrinkpack.loading.mapping import MappedSplit
from shrinkpack.loading.placement import PlacementChoice

_NO_SUCH = ("float64", "complex128")
_LACKS_KERNELS = ("uint16", "uint32", "uint64", "complex64")  # in some of the versions of torch that are supported
_MOST_INDEXED = 2**31  # values. Beyond that, index_select gave rows of zeros before torch 2.14 (pytorch#188756)


def _is_before(version: str) -> bool:
    return TorchVersion(torch.__version__) < version


def maker_for_mps(kind: type[BatchMaker], mapped: MappedSplit, options: LoaderOptions) -> BatchMaker:
    """Where MPS lacks something, batches are made on the CPU and sent over finished."""
    if not _needs_the_cpu(mapped.split.fields, options.composes, options.dtype):
        return kind(mapped, options)
    maker = kind(mapped, replace(options, device=torch.device("cpu")))
    maker.deliver = partial(tree_map_only, torch.Tensor, partial(_send, options.device))
    return maker


def _send(device: torch.device, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(device)


def _needs_the_cpu(fields: Mapping[str, Field], composes: Iterable[Any], dtype: torch.dtype | None) -> bool:
    for name, field in fields.items():
        result = (
            field.dtype if dtype is None or field.dtype.startswith("complex") else str(dtype).removeprefix("torch.")
        )
        if field.has_values and result in _NO_SUCH:
            raise UsageError(f"MPS has no {result}, which '{name}' would be. Pass dtype=torch.float32 or device='cpu'.")
    lacks_antialiasing = _is_before("2.8") and any(compose.resizes for compose in composes)
    return lacks_antialiasing or any(field.dtype in _NO_SUCH + _LACKS_KERNELS for field in fields.values())


def safe_placement(
    choice: PlacementChoice, fields: Mapping[str, Field], rows: int, *, is_asked: bool
) -> PlacementChoice:
    is_too_long = any(rows * field.numel >= _MOST_INDEXED for field in fields.values())
    if choice.placement != "device" or not (is_too_long and _is_before("2.14")):
        return choice
    reason = "on MPS, torch before 2.14 gathers wrong rows from a tensor of 2^31 values or more"
    if is_asked:
        raise UsageError(f"placement='device' cannot be used: {reason}. Upgrade torch, or use placement='auto'.")
    return PlacementChoice("disk", reason)
