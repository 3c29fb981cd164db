"""Before the CUDA kernel makes a user's batches, it makes a few small ones that are compared with torch's.

torch makes its own on the CPU, where it need not start cuDNN and cuBLAS, and rounds as the kernel does.
"""

from collections.abc import Callable

import numpy as np
import torch

from shrinkpack.augment import Compose
from shrinkpack.augment.batch_spec import BatchSpec, Block, Fill
from shrinkpack.augment.libraries.albumentations.clahe import Clahe
from shrinkpack.augment.libraries.albumentations.colour import Gamma
from shrinkpack.augment.libraries.albumentations.warps import AffineWarp
from shrinkpack.fields import Field
from shrinkpack.kernels.cuda.launching import Module
from shrinkpack.loading.backends.backend import Backend, Target
from shrinkpack.loading.backends.cuda import CudaBackend
from shrinkpack.loading.backends.torch import TorchBackend
from shrinkpack.loading.casting import Cast
from shrinkpack.loading.common.comparing import require_match
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.common.draws import Draw, Span
from shrinkpack.loading.common.torch_threads import one_thread
from shrinkpack.loading.drawing.views import Views
from shrinkpack.loading.rows.source import Read, Tensors
from shrinkpack.store.manifest import Stats

_SAMPLES = 6
_STATS = Stats((0.4, 0.5, 0.6), (0.5, 1.0, 2.0))
_MIRRORED_WARP = AffineWarp(interpolation="bilinear", border="reflect", fill=Fill((0,), 0), degrees=(-30, 30))
# Between them they have every kind of pass, and samples of one tile and of several. Each has its side and its dtype.
_CASES = (
    ("RandomResizedCrop(68), RandomEqualize(), ColorJitter(0.4, 0.4, 0.4, 0.1), CutMix()", 72, torch.float32),
    ("RandomCrop(12, 2), RandomHorizontalFlip(), RandomAutocontrast(), GaussianBlur(5)", 12, torch.float16),
    ("RandomRotation(30, 'bilinear'), RandomAdjustSharpness(2), GaussianNoise(), RandomErasing()", 12, torch.bfloat16),
    ("Mosaic(12), RandomAffine(20, interpolation='bilinear')", 12, torch.float32),
    (["Grayscale()", Clahe((1, 4), (2, 3)), "Grayscale(3)", _MIRRORED_WARP, Gamma((0.5, 2))], 12, torch.float32),
)


def check_kernel(module: Module, device: torch.device) -> None:
    """Raise MismatchError unless the kernel gives torch's batches."""
    for spec, side, dtype in _CASES:
        with one_thread():
            expected = _batch(spec, side, dtype, CPU, TorchBackend)
            found = _batch(spec, side, dtype, device, lambda target: CudaBackend(target, module))
            for name, wanted in expected.items():
                tolerance = max(2 * torch.finfo(wanted.dtype).eps, 1e-3) if wanted.is_floating_point() else 0
                require_match(name, wanted, found[name], atol=tolerance, rtol=tolerance, outliers=0.01)


def _batch(
    spec: object, side: int, dtype: torch.dtype, device: torch.device, backend: Callable[[Target], Backend]
) -> Block:
    rng = np.random.default_rng(0)
    arrays = {
        "image": rng.integers(20, 230, (_SAMPLES, 3, side, side), np.uint8),
        "mask": rng.integers(0, 9, (_SAMPLES, side, side), np.uint8),
        "label": np.arange(_SAMPLES, dtype=np.int64),
    }
    if "Mosaic" in str(spec):  # A mosaic has no one label.
        del arrays["label"]
    fields = {name: Field.of(name, rows) for name, rows in arrays.items()}
    order = rng.permutation(_SAMPLES).astype(np.int64)
    views = Views([Compose(spec)], BatchSpec(fields, _SAMPLES, device, num_classes=_SAMPLES))
    draw = views.draw(Draw(order, order[:0], _SAMPLES, device))
    rows = Tensors(fields, {name: torch.from_numpy(x).to(device) for name, x in arrays.items()}, draw.rows_on_device)
    cast = Cast("image", fields["image"], dtype, _STATS, dtype == torch.bfloat16, device)
    target = Target(list(fields), {"image": cast}, device)
    (made,) = backend(target).make([Read(Span(draw, 0, _SAMPLES), (rows,))], _SAMPLES)
    return made.views[0]
