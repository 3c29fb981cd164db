"""`verify --device` checks that a device gives the batches that torch gives on the CPU, and times it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple

import torch

from shrinkpack.errors import UsageError, is_out_of_memory
from shrinkpack.fields import Field
from shrinkpack.loading.backends.choosing import check_kernels_anew, failed_checks, torch_only
from shrinkpack.loading.common.comparing import MismatchError, require_match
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
    check_kernels_anew()
    cases = list(_cases(pack, split, device, opening))
    return DeviceCheck(cases, failed_checks())


def _cases(pack: str, split: str, device: str, opening: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    target, fields = resolve_device(device), open_split(pack, split, **opening).split.largest_fields
    values = sum(field.resized((224, 224)).numel if field.encoding else field.numel for field in fields.values())
    samples = min(max(_MOST_BYTES // (4 * values), 2), _MOST_SAMPLES)
    size = min(max(samples // 8, 1), 256)
    normalize = not any(field.dtype.startswith("complex") or field.is_features for field in fields.values())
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
        for wanted, got in zip(expected, loader, strict=False):
            _compare(wanted, got, fields, is_augmented)
        return found | {"fault": None, "samples_per_second": _speed(loader, len(expected))}
    except UsageError as error:  # such as too little memory
        return found | {"skipped": str(error)}
    except (MismatchError, RuntimeError, TypeError, NotImplementedError) as error:
        return found | {"skipped" if is_out_of_memory(error) else "fault": str(error).partition("\n")[0][:200]}


def _pipelines(fields: Mapping[str, Field]) -> dict[str, str | None]:
    image, sizes = next(iter(fields.values())), {field.size for field in fields.values() if field.has_size}
    plain = {"plain": "CenterCrop(224)" if image.encoding else None}
    if not image.is_image or len(sizes) > 1:
        return plain
    side = min(*image.size, 224) or 224
    return plain | {
        "cropped": f"RandomCrop({side}, padding=4, pad_if_needed=True), RandomHorizontalFlip(), ColorJitter(0.3, 0.3)",
        "resampled": f"RandomResizedCrop({side}), RandomRotation(20, 'bilinear'), RandomErasing()",
        "by a policy": f"CenterCrop({side}), TrivialAugmentWide(interpolation='bilinear')",
    }


def _compare(expected: Batch, got: Batch, fields: Mapping[str, Field], is_augmented: bool) -> None:
    for name, wanted in expected.items():
        is_resampled = is_augmented and fields[name].is_decoded
        atol, rtol = 1e-4, 1e-5 if fields[name].has_values else 0
        if is_resampled and fields[name].has_values:
            atol = 0.02 * max(float(wanted.nan_to_num().abs().max()), 1)
        require_match(name, wanted, got[name], atol=atol, rtol=rtol, outliers=0.005 if is_resampled else 0)


def _speed(loader: Loader, batches: int) -> float:
    start, samples = perf_counter(), 0
    for batch in islice(loader, batches):
        first = next(iter(batch.values()))
        samples += len(first)
    first.reshape(-1)[:1].cpu()  # waits for the device
    return round(samples / (perf_counter() - start))
