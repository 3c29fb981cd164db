"""verify --device: whether a device gives the batches that torch gives on the CPU, and how quickly."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple

import torch

from shrinkpack.errors import UsageError, is_out_of_memory
from shrinkpack.fields import Field
from shrinkpack.loading.backends.choosing import check_kernels_anew, torch_only
from shrinkpack.loading.common.devices import resolve_device
from shrinkpack.loading.loader import Loader
from shrinkpack.loading.rows.opening import open_split
from shrinkpack.loading.rows.placement import PLACEMENTS

_MOST_BYTES = 256 << 20  # of the batches that are compared in each case. They are drawn from the whole split
_MOST_SAMPLES = 8192

Batch = Mapping[str, torch.Tensor]


class DeviceCheck(NamedTuple):
    cases: list[dict[str, Any]]  # each has its placement, batches and back end, and its speed, fault or why not tried
    failed_kernels: list[str]  # a Loader does without those, so the cases may all match


def check_device(pack: str, split: str, device: str, **opening: Any) -> DeviceCheck:
    failed_kernels = check_kernels_anew()
    cases = list(_cases(pack, split, device, opening))
    return DeviceCheck(cases, list(failed_kernels))


def _cases(pack: str, split: str, device: str, opening: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    target, fields = resolve_device(device), open_split(pack, split, **opening).split.fields
    values = sum(field.resized((224, 224)).numel if field.encoding else field.numel for field in fields.values())
    samples = min(max(_MOST_BYTES // (4 * values), 2), _MOST_SAMPLES)
    size = min(max(samples // 8, 1), 256)
    normalize = not any(field.dtype.startswith("complex") for field in fields.values())
    for title, augment in _pipelines(fields).items():
        options = {"shuffle": True, "seed": 0, "augment": augment, "normalize": normalize, "as_dict": True, **opening}
        open_loader = partial(Loader, pack, split, size, **options)
        with torch_only():
            expected = list(islice(open_loader(device="cpu", placement="disk"), samples // size))
        for placement in PLACEMENTS:
            on_device = partial(open_loader, device=target, placement=placement)
            case = {"placement": placement, "batches": title}
            found = _check(on_device, expected, fields, title != "plain")
            yield case | found
            if found.get("backend", "torch") != "torch":
                with torch_only():
                    found = _check(on_device, expected, fields, title != "plain")
                yield case | found


def _check(
    open_loader: Callable[[], Loader], expected: Sequence[Batch], fields: Mapping[str, Field], is_augmented: bool
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    try:
        loader = open_loader()
        found = {"backend": loader.backend, "backend_reason": loader.backend_reason}
        faults = [_difference(*pair, fields, is_augmented) for pair in zip(expected, loader, strict=False)]
        return found | {"fault": next(filter(None, faults), None), "samples_per_second": _speed(loader, len(expected))}
    except UsageError as error:  # such as too little memory
        return found | {"skipped": str(error)}
    except (RuntimeError, TypeError, NotImplementedError) as error:
        return found | {"skipped" if is_out_of_memory(error) else "fault": str(error).partition("\n")[0][:200]}


def _pipelines(fields: Mapping[str, Field]) -> dict[str, str | None]:
    image, sizes = fields["image"], {field.size for field in fields.values() if field.has_size}
    plain = {"plain": "CenterCrop(224)" if image.encoding else None}
    if not image.is_image or len(sizes) > 1:
        return plain
    side = min(*image.size, 224) or 224
    return plain | {
        "cropped": f"RandomCrop({side}, padding=4, pad_if_needed=True), RandomHorizontalFlip(), ColorJitter(0.3, 0.3)",
        "resampled": f"RandomResizedCrop({side}), RandomRotation(20, 'bilinear'), RandomErasing()",
        "by a policy": f"CenterCrop({side}), TrivialAugmentWide(interpolation='bilinear')",
    }


def _difference(expected: Batch, got: Batch, fields: Mapping[str, Field], is_augmented: bool) -> str | None:
    """Resampling may round a level, or a place half way between two pixels, either way."""
    for name, wanted in expected.items():
        found = got[name].cpu()
        if found.shape != wanted.shape:
            return f"'{name}' has the shape {tuple(found.shape)}, and not {tuple(wanted.shape)}"
        if not wanted.numel():
            continue
        is_loose, has_values = is_augmented and fields[name].is_decoded, fields[name].has_values
        tolerance = 1e-4
        if is_loose:
            tolerance = 0.02 * max(float(wanted.nan_to_num().abs().max()), 1) if has_values else 0
        is_wrong = ~torch.isclose(found, wanted, 1e-5 if has_values else 0, tolerance, equal_nan=True)
        shares = is_wrong.reshape(len(wanted), -1).float().mean(1)
        # A row that is wrong throughout must not hide among right ones.
        if shares.mean() > 0.005 * is_loose or shares.max() > 0.25:
            return f"{shares.mean():.2%} of the values of '{name}' differ from the CPU's"
    return None


def _speed(loader: Loader, batches: int) -> float:
    start, samples = perf_counter(), 0
    for batch in islice(loader, batches):
        samples += len(batch["image"])
    batch["image"].reshape(-1)[:1].cpu()  # waits for the device
    return round(samples / (perf_counter() - start))
