"""manifest.json is the one file that says what a generation holds. docs/format.md is its specification."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from shrinkpack.errors import GenerationGoneError, PackError, UsageError
from shrinkpack.fields import BFLOAT16, ITEM_BYTES, VARYING, Field, Kind, RaggedField, box_fields, row_bytes
from shrinkpack.store.locations import MANIFEST, Readable
from shrinkpack.version import __version__

FORMAT_VERSION = 4  # This is the newest that can be read.
_CHECKED_SINCE = {  # The checksum covers these keys, from the version that added them on.
    1: ("classes", "mean", "std", "pair_stats", "ignore_index", "recipe", "pixels", "skipped", "splits"),
    3: ("columns", "boxes"),
    4: ("precomputed",),
}

T = TypeVar("T")
Shapes = tuple[tuple[str, tuple[int, ...]], ...]  # each with the name of its field


class Blob(NamedTuple):
    """A blob is an immutable file of the pack. `path` is relative to the pack's folder."""

    path: str
    sha256: str
    bytes: int


@dataclass(frozen=True)
class Shard:
    """A shard is some rows of a split, with the files that hold them."""

    count: int
    variants: tuple[Blob, ...]  # one file, or one for each baked copy or precomputed variant
    rows: Blob  # the list of its ids, groups and columns
    clean: Blob | None = None  # the rows before baking, where they are kept
    key: str = ""  # a digest of all that the files were made from
    shapes: Shapes = ()  # of its own rows, for each field whose shape varies

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return (*self.variants, self.rows, *([self.clean] if self.clean else []))

    @classmethod
    def from_json(cls, entry: Any) -> "Shard":
        return cls(
            count=_count(entry, "count"),
            variants=(_blob(entry), *map(_blob, _get(entry, "copies", list, []))),
            rows=_blob(_get(entry, "rows", dict)),
            clean=_blob(entry["clean"]) if "clean" in entry else None,
            key=_get(entry, "key", str),
            shapes=tuple((name, _list_of(entry["shapes"], name, int)) for name in _get(entry, "shapes", dict, {})),
        )


@dataclass(frozen=True)
class Split:
    fields: dict[str, Field]  # in batch order: image, mask, pairs, label
    shards: tuple[Shard, ...]
    clean_fields: dict[str, Field] | None = None  # of the `clean` files
    class_counts: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        return sum(shard.count for shard in self.shards)

    @property
    def copies(self) -> int:
        return len(self.shards[0].variants)

    @property
    def identity(self) -> str:
        """Return a short digest of its tensors, which is equal for equal data, wherever it was packed."""
        return sha256("".join(b.sha256 for shard in self.shards for b in shard.variants).encode()).hexdigest()[:16]

    @property
    def main(self) -> str:
        """Return the name of the field that a network takes: "image", or the first of the features."""
        return next(iter(self.fields))

    @property
    def has_features(self) -> bool:
        return any(spec.is_features for spec in self.fields.values())

    @property
    def shapes(self) -> list[Shapes]:
        """Return the distinct `shapes` of its shards. There is only one, unless features differ in shape."""
        return list(dict.fromkeys(shard.shapes for shard in self.shards))

    @property
    def largest_fields(self) -> dict[str, Field]:
        """Return the fields with the shapes of the largest rows."""
        return max(map(self.fields_of, {shard.shapes: shard for shard in self.shards}.values()), key=row_bytes)

    def fields_of(self, shard: Shard) -> dict[str, Field]:
        """Return the fields with the shapes that they have in this shard."""
        return self.fields | {name: self.fields[name]._replace(shape=shape) for name, shape in shard.shapes}

    def unbaked(self) -> "Split":
        """Return the split of its clean rows, or itself if it has none."""
        if self.clean_fields is None:
            return self
        shards = tuple(replace(shard, variants=(shard.clean,), clean=None) for shard in self.shards if shard.clean)
        return Split(self.clean_fields, shards, None, self.class_counts)


class Stats(NamedTuple):
    """Statistics are per channel, over the clean train split, with uint8 and uint16 scaled to 0..1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class BoxSpec(NamedTuple):
    """This holds what the boxes of all samples have in common."""

    category_ids: dict[str, int]  # by class: its id in the annotation files
    keypoints: tuple[str, ...] = ()  # their names
    flip_idx: tuple[int, ...] | None = None  # for each of those, the one whose place it takes in a mirror image

    @property
    def whole_flip_idx(self) -> tuple[int, ...] | None:
        """Return `flip_idx`, unless it swaps some keypoints and leaves a pair such as lhip and rhip where they are."""
        unmoved = {self.keypoints[at].lower() for at, other in enumerate(self.flip_idx or ()) if other == at}
        if len(unmoved) < len(self.keypoints):
            for name in unmoved:
                with_r_for_l = {f"{name[:at]}r{name[at + 1 :]}" for at, letter in enumerate(name) if letter == "l"}
                if with_r_for_l & unmoved:
                    return None
        return self.flip_idx


class Precomputed(NamedTuple):
    """This says how `precompute` made a pack. It holds digests and words, and nothing that could be imported."""

    function: str  # a digest, or empty for a function that cannot be told from another
    plain: str  # a digest of all that was done to a held-out sample
    variants: tuple[str, ...]  # the same for each copy of a sample of train
    arguments: dict[str, Any]  # those that shape the result


@dataclass(frozen=True)
class Manifest:
    generation: int
    classes: tuple[str, ...]
    splits: dict[str, Split]
    stats: dict[str, Stats]  # by field; masks, labels and features have none
    ignore_index: int = 255
    recipe: dict[str, Any] = field(default_factory=dict)
    pixels: tuple[dict[str, Any], ...] = ()  # each PixelSpec that an original went through, in order
    state: str = ""  # a digest of the source and the recipe: while it holds, there is nothing to do
    skipped: Blob | None = None
    columns: dict[str, str] = field(default_factory=dict)  # the type of each that the lists of rows hold
    boxes: BoxSpec | None = None
    precomputed: Precomputed | None = None
    source: list[str] = field(default_factory=list)  # each SRC, as the recipe has paths
    created: str = ""
    tool_version: str = __version__
    is_altered: bool = field(default=False, compare=False)  # since it was written, as its checksum shows

    def blobs(self) -> Iterator[Blob]:
        for split in self.splits.values():
            for shard in split.shards:
                yield from shard.blobs
        if self.skipped:
            yield self.skipped

    @property
    def count(self) -> int:
        return sum(split.count for split in self.splits.values())

    @property
    def nbytes(self) -> int:
        return sum(blob.bytes for blob in set(self.blobs()))

    @property
    def is_train_augmented(self) -> bool:
        """Say whether the stored rows of train have been augmented, by baking or by variants."""
        if self.precomputed:
            return self.precomputed.variants != (self.precomputed.plain,)
        return bool(self.recipe.get("augment"))

    @property
    def format_version(self) -> int:
        """Return the oldest version whose readers would not misread the pack."""
        if self.precomputed:
            return 4
        if self.boxes or "list" in self.columns.values():
            return 3
        return 2 if self.recipe.get("encode") else 1


def _checksum_of_values(document: Mapping[str, Any]) -> str:
    """Return a digest that stays the same when a tool respaces the JSON, sorts it or rewrites its numbers."""
    keys = [key for since, added in _CHECKED_SINCE.items() if since <= document["format_version"] for key in added]
    values = json.loads(json.dumps([document.get(key) for key in keys]), parse_int=float)
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def alteration(label: str) -> str:
    """Return the message for a manifest that fails its checksum."""
    return (
        f"{label}/{MANIFEST} has been altered since it was written, so its classes, statistics or options may be "
        "wrong. Undo the edit, or pack again with --fresh and all the options. To keep the edit, delete its checksum."
    )


def manifest_bytes(manifest: Manifest) -> bytes:
    image = manifest.stats["image"]
    document = {
        "format": "shrinkpack",
        "format_version": manifest.format_version,
        "tool_version": manifest.tool_version,
        "generation": manifest.generation,
        "created": manifest.created,
        "count": manifest.count,
        "classes": manifest.classes,
        "mean": image.mean,
        "std": image.std,
        "pair_stats": {name: stats._asdict() for name, stats in manifest.stats.items() if name != "image"},
        "ignore_index": manifest.ignore_index,
        "recipe": manifest.recipe,
        "pixels": manifest.pixels,
        "state": manifest.state,
        "skipped": manifest.skipped._asdict() if manifest.skipped else None,
    }
    optional = {
        "columns": manifest.columns,
        "boxes": manifest.boxes and manifest.boxes._asdict(),
        "precomputed": manifest.precomputed and manifest.precomputed._asdict(),
        "source": manifest.source,
    }
    document |= {key: value for key, value in optional.items() if value}
    document["splits"] = {name: _split_to_json(split) for name, split in manifest.splits.items()}
    return json.dumps({**document, "checksum": _checksum_of_values(document)}, indent=1).encode() + b"\n"


def _split_to_json(split: Split) -> dict[str, Any]:
    entry = {"count": split.count, "class_counts": split.class_counts, "fields": fields_to_json(split.fields)}
    if split.clean_fields:
        entry["clean_fields"] = fields_to_json(split.clean_fields)
    return {**entry, "shards": [shard_to_json(shard) for shard in split.shards]}


def shard_to_json(shard: Shard) -> dict[str, Any]:
    first, *others = shard.variants
    entry = {"count": shard.count, **first._asdict(), "key": shard.key, "rows": shard.rows._asdict()}
    if others:
        entry["copies"] = [blob._asdict() for blob in others]
    if shard.clean:
        entry["clean"] = shard.clean._asdict()
    if shard.shapes:
        entry["shapes"] = dict(shard.shapes)
    return entry


def fields_to_json(fields: Mapping[str, Field]) -> list[dict[str, Any]]:
    # This is a list, because the order matters and tools that rewrite JSON sort keys.
    encodings = {name: {"encoding": spec.encoding} if spec.encoding else {} for name, spec in fields.items()}
    return [{"name": name, **spec._asdict(), **encodings[name]} for name, spec in fields.items()]


def parse_manifest(data: bytes, name: str) -> Manifest:
    """Read and check a manifest. `name` is for messages."""
    remedy = "Copy the newest file of generations/ over it, or move it away and pack again."
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise PackError(f"{name}: the manifest is damaged: it is not valid JSON ({error}). {remedy}") from None
    if not isinstance(document, dict) or document.get("format") != "shrinkpack":
        raise PackError(f"{name}: this is not a shrinkpack manifest. Name a pack's folder, or pack to another one.")
    try:
        version = _get(document, "format_version", int)
        if version > FORMAT_VERSION:
            raise PackError(
                f"{name}: the pack has format version {version}, and shrinkpack {__version__} reads up to "
                f"version {FORMAT_VERSION}. Upgrade shrinkpack."
            )
        _require(version >= 1, f"there is no format version {version}")
        return _manifest(document)
    except ValueError as error:
        raise PackError(f"{name}: the manifest is damaged: {error}. {remedy}") from None


def _manifest(document: dict[str, Any]) -> Manifest:
    classes = _list_of(document, "classes", str)
    _require(len(set(classes)) == len(classes), "a class is listed twice")
    splits = {name: _split(name, entry) for name, entry in _get(document, "splits", dict).items()}
    count = _count(document, "count")
    _require(sum(split.count for split in splits.values()) == count, f"its splits do not hold {count} samples")
    has_features = "precomputed" in document
    _require(all(split.has_features == has_features for split in splits.values()), "'precomputed' does not fit it")
    stats = {"image": _stats(document)}
    stats.update((name, _stats(entry)) for name, entry in _get(document, "pair_stats", dict).items())
    for split in splits.values():
        for name, spec in split.fields.items():
            if spec.has_values:
                fits = name in stats and len(stats[name].mean) == spec.channels
                _require(fits, f"the statistics do not fit '{name}'")
    return Manifest(
        generation=_count(document, "generation"),
        classes=classes,
        splits=splits,
        stats=stats,
        ignore_index=_get(document, "ignore_index", int),
        recipe=_get(document, "recipe", dict),
        pixels=_list_of(document, "pixels", dict),
        state=_get(document, "state", str),
        skipped=None if document.get("skipped") is None else _blob(document["skipped"]),
        columns=_get(document, "columns", dict, {}),
        boxes=_box_spec(document["boxes"], splits) if "boxes" in document else None,
        precomputed=_precomputed(document["precomputed"]) if has_features else None,
        source=[str(name) for name in _get(document, "source", list, [])],
        created=_get(document, "created", str),
        tool_version=_get(document, "tool_version", str),
        is_altered="checksum" in document and document["checksum"] != _checksum_of_values(document),
    )


def _precomputed(entry: Any) -> Precomputed:
    return Precomputed(
        function=_get(entry, "function", str),
        plain=_get(entry, "plain", str),
        variants=_list_of(entry, "variants", str),
        arguments=_get(entry, "arguments", dict),
    )


def _box_spec(entry: Any, splits: Mapping[str, Split]) -> BoxSpec:
    ids = _get(entry, "category_ids", dict)
    names = _list_of(entry, "keypoints", str)
    flip_idx = None if entry.get("flip_idx") is None else _list_of(entry, "flip_idx", int)
    _require(all(type(id) is int for id in ids.values()), "'category_ids' holds a value of the wrong type")
    _require(flip_idx is None or sorted(flip_idx) == list(range(len(names))), "'flip_idx' does not fit 'keypoints'")
    for name, split in splits.items():
        own = {part: spec for part, spec in split.fields.items() if spec.is_of_boxes}
        _require(
            not own or own == box_fields(len(names)), f"the fields of the boxes of '{name}' are not as they must be"
        )
    return BoxSpec(ids, names, flip_idx)


def fields_from_json(entries: list[Any]) -> dict[str, Field]:
    fields = {}
    for entry in entries:
        name = _get(entry, "name", str)
        spec = Field(_get(entry, "kind", str), _get(entry, "dtype", str), _list_of(entry, "shape", int))
        is_known_dtype = spec.dtype in ITEM_BYTES or (spec.is_features and spec.dtype == BFLOAT16)
        _require(spec.kind in tuple(Kind) and is_known_dtype, f"'{name}' has an unknown kind or dtype")
        if "encoding" in entry:
            from shrinkpack.encoded import EncodedField

            _require(entry["encoding"] in ("jpeg", "png"), f"'{name}' has an unknown encoding")
            spec = EncodedField.like(spec, entry["encoding"])
        fields[name] = RaggedField(*spec) if spec.kind == Kind.BOXES else spec
    if not any(spec.is_features for spec in fields.values()):  # With features, each shard's shapes are checked.
        _require("image" in fields, "a split has no 'image' field")
        for name, spec in fields.items():
            _require(spec.is_sound, f"'{name}' has a wrong shape")
    return fields


def _check_shapes(split: Split, shard: Shard) -> None:
    varying = {name for name, spec in split.fields.items() if VARYING in spec.shape and split.has_features}
    _require(dict(shard.shapes).keys() == varying, "the 'shapes' of a shard do not fit the fields of its split")
    for name, own in split.fields_of(shard).items():
        stated = split.fields[name].shape
        fits = len(stated) == len(own.shape) and all(a in (VARYING, b) for a, b in zip(stated, own.shape, strict=True))
        _require(fits and own.is_sound, f"'{name}' has a wrong shape")


def _split(name: str, entry: Any) -> Split:
    split = Split(
        fields=fields_from_json(_get(entry, "fields", list)),
        shards=tuple(map(Shard.from_json, _get(entry, "shards", list))),
        clean_fields=fields_from_json(_get(entry, "clean_fields", list)) if "clean_fields" in entry else None,
        class_counts=_list_of(entry, "class_counts", int),
    )
    count = _count(entry, "count")
    _require(split.count == count, f"split '{name}' has count {count}, but its shards hold {split.count}")
    for shard in split.shards:
        alike = len(shard.variants) == split.copies and (shard.clean is None) == (split.clean_fields is None)
        _require(alike, f"the shards of split '{name}' differ in their copies")
        _check_shapes(split, shard)
    return split


def _stats(entry: Any) -> Stats:
    stats = Stats(_list_of(entry, "mean", float), _list_of(entry, "std", float))
    sound = len(stats.mean) == len(stats.std) and all(map(math.isfinite, stats.mean + stats.std))
    _require(sound, "'mean' and 'std' must be as many finite numbers")
    return stats


def _blob(entry: Any) -> Blob:
    blob = Blob(_get(entry, "path", str), _get(entry, "sha256", str), _count(entry, "bytes"))
    folder, _, name = blob.path.partition("/")
    plain = name.isascii() and name[:1].isalnum() and all(c.isalnum() or c in "._-" for c in name)
    _require(folder == "shards" and plain, f"the path {blob.path!r} leads outside the pack's shards/ folder")
    _require(len(blob.sha256) == 64 and not blob.sha256.strip("0123456789abcdef"), f"{blob.path} has no SHA-256")
    return blob


def _get(entry: Any, key: str, kind: type[T], default: T | None = None) -> T:
    _require(isinstance(entry, dict), f"'{key}' is expected inside an object")
    value = entry.get(key, default)
    _require(type(value) is kind, f"'{key}' is missing or of the wrong type")
    return value


def _list_of(entry: Any, key: str, kind: type[T]) -> tuple[T, ...]:
    # JSON has one type of number, and some tools write 0.0 as 0.
    values = [float(v) if kind is float and type(v) is int and abs(v) < 1e300 else v for v in _get(entry, key, list)]
    _require(all(type(value) is kind for value in values), f"'{key}' holds a value of the wrong type")
    return tuple(values)  # type: ignore[arg-type]


def _count(entry: Any, key: str) -> int:
    value = _get(entry, key, int)
    _require(value > 0, f"'{key}' must be positive")
    return value


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def record_name(generation: int) -> str:
    """Return the path at which a manifest is kept once it has been superseded."""
    return f"generations/{generation:06d}.json"


def read_manifest(storage: Readable, generation: int | None = None) -> Manifest:
    """Read the current manifest, or that of a given generation."""
    try:
        current = parse_manifest(storage.read(MANIFEST), f"{storage.label}/{MANIFEST}")
    except FileNotFoundError:
        remedy = "Check the path. Images must be packed first, with: shrinkpack pack SRC OUT"
        raise PackError(f"{storage.label}: there is no pack here (no {MANIFEST}). {remedy}") from None
    if generation is None or generation == current.generation:
        return current
    try:
        return read_record(storage, generation)
    except FileNotFoundError:
        raise _gone(storage, generation, current.generation) from None


def read_sound_manifest(storage: Readable, generation: int | None = None) -> Manifest:
    """Read a manifest whose samples will be used, and so refuse one that fails its checksum."""
    manifest = read_manifest(storage, generation)
    if manifest.is_altered:
        raise PackError(alteration(storage.label))
    return manifest


def refuse_features(manifest: Manifest, label: str, what: str) -> None:
    """Raise UsageError if the pack is precomputed. `what` names the command or argument that needs pixels."""
    if manifest.precomputed:
        raise UsageError(
            f"{label} holds precomputed features, and {what} needs images. Use the pack that they were computed from."
        )


def read_record(storage: Readable, generation: int) -> Manifest:
    return parse_manifest(storage.read(record_name(generation)), f"{storage.label}/{record_name(generation)}")


def _gone(storage: Readable, generation: int, newest: int) -> GenerationGoneError:
    cause = "is gone: it has been pruned" if 0 < generation < newest else "does not exist"
    return GenerationGoneError(
        f"{storage.label}: generation {generation} {cause}. Open the newest ({newest}) instead. "
        "To keep a generation, run 'shrinkpack pin', or pack with a larger --keep."
    )


def damage(label: str, blob: Blob, cause: str) -> str:
    """Return the message for a file of a pack that is not as the manifest says."""
    return f"{label}/{blob.path}: {cause}. Rebuild it with: shrinkpack pack SRC {label} --repair"
