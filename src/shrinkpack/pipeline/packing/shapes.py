"""Making samples alike: one dtype and shape for each field of a split."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from shrinkpack.errors import DataError, some
from shrinkpack.fields import Field, Kind
from shrinkpack.imaging.spec import Header
from shrinkpack.pipeline.packing.settings import Settings
from shrinkpack.pipeline.packing.spool import Form
from shrinkpack.pipeline.packing.treatment import Treatment, Treatments
from shrinkpack.sources.model import Inventory, Sample

T = TypeVar("T")

_MAX_SAMPLE_BYTES = 1 << 30


class Seen(NamedTuple):
    """A form that some samples of a split have, and the first of them."""

    split: str
    form: Form
    id: str


def forms_seen(samples: Iterable[Sample], form_of: Callable[[Sample], Form | None]) -> list[Seen]:
    first: dict[tuple[str, Form | None], str] = {}
    for sample in samples:
        first.setdefault((sample.split, form_of(sample)), sample.id)
    return [Seen(split, form, id) for (split, form), id in first.items() if form]


def expected_form(headers: Sequence[Header], kinds: Iterable[Kind], treatment: Treatment) -> Form:
    """The form that a sample will probably have, from the headers of its files."""
    spec, form = treatment.spec, []
    for header, kind in zip(headers, kinds, strict=True):
        size = spec.size or (header.height, header.width)
        size = (treatment.early and treatment.early.output_size(size)) or size
        natural = header.bands if spec.channels == "keep" or header.format == "array" else 1 if header.gray else 3
        channels = int(spec.channels) if spec.channels.isdigit() else natural
        own = header.mode if header.format == "array" else "uint8"
        form.append((own, size) if kind == "mask" else (own if spec.dtype == "keep" else spec.dtype, (channels, *size)))
    return tuple(form)


def unite(
    seen: Sequence[Seen], inventory: Inventory, treatments: Treatments, settings: Settings
) -> dict[str, dict[str, Field]]:
    """For each split, the fields that can hold all its samples. Raises if there are none."""
    fields: dict[str, dict[str, Field]] = {entry.split: {} for entry in seen}
    for i, (name, kind) in enumerate(inventory.kinds.items()):
        dtypes = {entry.form[i][0]: entry.id for entry in seen}
        dtype = np.result_type(*dtypes).name if kind == "mask" else _only(dtypes, "dtypes", "--dtype")
        channels = (
            (_channels(name, {e.form[i][1][0]: e.id for e in seen}, inventory, settings),) if kind == "image" else ()
        )
        for split, united in fields.items():
            alike = [e for e in seen if treatments.of(e.split).spec.size == treatments.of(split).spec.size]
            sizes = {entry.form[i][1][len(channels) :]: entry.id for entry in alike}
            size = _only(sizes, "sizes", "--size, such as --size 32")
            united[name] = Field(kind, dtype, (*channels, *size))
    for united in fields.values():
        if (taken := sum(field.nbytes for field in united.values())) > _MAX_SAMPLE_BYTES:
            raise DataError(f"One sample would take {taken:,} bytes, and the limit is 1 GiB. Pass a smaller --size.")
    return fields


def _only(values: Mapping[T, str], what: str, remedy: str) -> T:
    if len(values) > 1:
        spelled = (f"{'x'.join(map(str, v)) if isinstance(v, tuple) else v} ({id})" for v, id in values.items())
        raise DataError(f"The samples have different {what}: {some(spelled)}. Choose one with {remedy}.")
    return next(iter(values))


def _channels(name: str, counts: Mapping[int, str], inventory: Inventory, settings: Settings) -> int:
    """Gray is repeated to fit colour. The count that a model was trained on never changes unasked."""
    options = settings.options
    can_repeat = options.channels == "auto" and set(counts) <= {1, 3}
    count = max(counts) if can_repeat else _only(counts, "channel counts", "--channels 1 or --channels 3")
    model = settings.model
    before = next(iter(model.splits.values())).fields.get(name) if model else None
    if not before or before.kind != "image" or before.shape[0] == count or options.channels != "auto":
        return count
    if can_repeat and before.shape[0] == 3 and not inventory.readers[name].gives_arrays:
        return 3
    raise DataError(
        f"{counts[count]} has {count} channel{'s' * (count > 1)}, but the pack's '{name}' has {before.shape[0]}, and "
        "trained models depend on that. Pass --channels 1 or --channels 3 to convert, or --fresh to start anew."
    )
