"""Apple's GPUs lack some operations and get one wrong, so a Loader works round those."""

from collections.abc import Iterable, Mapping

import torch
from torch.torch_version import TorchVersion

from shrinkpack.augment import Compose
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, dtype_name

_NO_SUCH = ("float64", "complex128")
_LACKS_KERNELS = ("uint16", "uint32", "uint64", "complex64")  # in some of the versions of torch that are supported
_MOST_INDEXED = 2**31  # values. Beyond that, index_select gave rows of zeros before torch 2.14 (pytorch#188756)


def _is_before(version: str) -> bool:
    return TorchVersion(torch.__version__) < version


def needs_the_cpu(fields: Mapping[str, Field], composes: Iterable[Compose], dtype: torch.dtype | None) -> bool:
    """Say whether MPS lacks something, so that batches must be made on the CPU and sent over finished."""
    for name, field in fields.items():
        result = field.dtype if dtype is None or field.dtype.startswith("complex") else dtype_name(dtype)
        if field.has_values and result in _NO_SUCH:
            raise UsageError(f"MPS has no {result}, which '{name}' would be. Pass dtype=torch.float32 or device='cpu'.")
    lacks_antialiasing = _is_before("2.8") and any(compose.resizes for compose in composes)
    return lacks_antialiasing or any(field.dtype in _NO_SUCH + _LACKS_KERNELS for field in fields.values())


def send(x: torch.Tensor, device: torch.device) -> torch.Tensor:
    return x.to(device)


def why_not_resident(fields: Mapping[str, Field], rows: int) -> str | None:
    """Return the reason why so many rows cannot be kept on MPS, if there is one."""
    if _is_before("2.14") and any(rows * field.numel >= _MOST_INDEXED for field in fields.values()):
        return "on MPS, torch before 2.14 gathers wrong rows from a tensor of 2^31 values or more"
    return None
