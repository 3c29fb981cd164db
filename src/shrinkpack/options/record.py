"""Each option is one field of the record `Options`, with its default, its parser and its help."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from shrinkpack.imaging.spec import FILTERS, PixelSpec
from shrinkpack.options import values as v


class Option(NamedTuple):
    """The declaration of an option gives its flag, its TOML key and its Python keyword."""

    default: Any
    commands: tuple[str, ...]
    group: str  # its panel in the help, or empty for an argument
    metavar: str  # empty for a switch
    parse: v.Parser
    help: str
    remembered: bool  # whether it is part of a pack's recipe
    repeats: bool  # whether the flag may be given several times
    unset: str = ""  # what happens without the option, where its default does not say that

    @property
    def is_switch(self) -> bool:
        return not self.metavar

    @property
    def description(self) -> str:
        """Return the help, with the default if there is one to show."""
        default = self.unset
        if not default and not self.is_switch and isinstance(self.default, str | int | float):
            default = str(self.default)
        return f"{self.help} Default: {default}." if default else self.help


ALL = ("scan", "shrink", "pack", "precompute", "verify", "info", "preview", "ls", "export", "pin")
READERS = ("scan", "shrink", "pack")
PLANNERS = ("scan", "pack")
BOX_FORMATS = tuple(order + units for order in ("xyxy", "xywh", "cxcywh") for units in ("", "-relative"))


def _group(name: str, commands: tuple[str, ...], *, remembered: bool) -> Any:
    """Return a function that declares an option of this group. Its `changes` override the settings of the group."""

    def declare(default: Any, metavar: str, parse: v.Parser, help: str, **changes: Any) -> Any:
        repeats = parse in (v.texts, v.kinds, v.pairs, v.storage_options)
        option = Option(default, commands, name, metavar, parse, help, remembered, repeats)._replace(**changes)
        return field(default=default, metadata={"option": option})

    return declare


_argument = _group("", READERS, remembered=False)
_source = _group("Source", READERS, remembered=True)
_fields = _group("Masks, boxes, pairs and arrays", PLANNERS, remembered=True)
_pixels = _group("Pixels", READERS, remembered=True)
_splits = _group("Splits", PLANNERS, remembered=True)
_baking = _group("Baked augmentation", PLANNERS, remembered=True)
_pack = _group("Pack", ("pack",), remembered=False)
_precompute = _group("Precompute", ("precompute",), remembered=False)
_scan = _group("Audit", ("scan",), remembered=False)
_shrink = _group("Files", ("shrink",), remembered=False)
_reading = _group("Reading a pack", ("verify", "info", "preview", "ls", "export", "pin"), remembered=False)
_run = _group("Run", READERS, remembered=False)
_output = _group("Output", ALL, remembered=False)


# fmt: off
@dataclass(frozen=True)
class Options:
    """This record holds the value of every option for one run of one command."""

    command: str = "pack"
    given: frozenset[str] = frozenset()  # the options set by a flag, a keyword or the config file

    src: tuple[Any, ...] = _argument((), "SRC", v.sources, "The source.")
    out: str = _argument("", "OUT", v.path, "The output folder.", commands=("shrink", "pack"))

    labels: Any = _source(None, "FILE", v.tables_or_data,
        "A table, list or array of labels. {split} stands for each split's name. May be repeated.", repeats=True)
    file_column: str | None = _source(None, "NAME", v.text,
        "The column of file names, or of images in Parquet and WebDataset.")
    label_column: tuple[str, ...] = _source((), "NAME", v.texts, "The column of labels. Repeat it for several targets.")
    split_column: str | None = _source(None, "NAME", v.text, "The column of split names.")
    group_by: str | None = _source(None, "COLUMN", v.text,
        "Keep the rows that share this column, such as a patient, in one split.")
    column: tuple[str, ...] | None = _source(None, "NAME", v.texts,
        "Keep this further column, such as a caption. May be repeated.", commands=PLANNERS)
    label_from: str | None = _source(None, "REGEX", v.regex,
        "Take the label from the file's path, as this expression's first group.")
    group_from: str | None = _source(None, "REGEX", v.regex, "Take the group from the file's path in the same way.")
    relabel: str | None = _source(None, "FILE", v.path,
        "A table of files and their corrected labels.", commands=PLANNERS)
    classes: Any = _source(None, "FILE", v.path_or_data, "The class names in index order, one a line.")
    target: str = _source("class", "KIND", v.Choice("class", "multilabel", "numeric", "none"),
        "What a label is: class, multilabel, numeric or none.")
    label_separator: str | None = _source(None, "TEXT", v.text,
        "What separates the labels in a multilabel cell.", unset="| ; or a comma, else spaces")
    uncertain: int | None = _source(None, "0|1", v.integer(0, 1),
        "What -1 becomes in multilabel columns that also have 0 or blanks.")
    layout: str = _source("auto", "NAME", v.Choice("auto", "classes", "flat", "chw", "hwc", "hw", "any"),
        "For a tree, classes or flat. For an array's samples, chw, hwc, hw or any.")
    include: tuple[str, ...] = _source((), "GLOB", v.texts, "Take only the files that match. May be repeated.")
    exclude: tuple[str, ...] = _source((), "GLOB|FILE", v.texts,
        "Leave out the files that match, or that a file lists. May be repeated.")
    files_from: str | None = _source(None, "FILE|-", v.path,
        "Take only the files that this list, or standard input, names.")
    null: bool = _source(False, "", v.boolean, "The list's names end in NUL, as from find -print0.", remembered=False)
    name_encoding: str | None = _source(None, "NAME", v.encoding, "The encoding of an archive's names, such as cp932.")
    encoding: str | None = _source(None, "NAME", v.text_encoding,
        "The encoding of tables, lists and annotations, such as cp1250.", unset="it is detected")
    checksum: bool = _source(False, "", v.boolean, "Notice changes by content, which reads every file on every run.")

    mask: Any = _fields(None, "DIR", v.path_or_data,
        "A folder or column of masks. {split} stands for each split's name.")
    ignore_index: int = _fields(255, "N", v.integer(-(2**31), 2**31 - 1), "The mask id for padding.")
    mask_colours: str | None = _fields(None, "FILE", v.path, "A table with the red, green and blue of each mask id.")
    mask_orientation: str | None = _fields(None, "HOW", v.Choice("upright", "stored"),
        "Whether masks, boxes and pairs are upright or stored, where EXIF turns an image.")
    boxes: Any = _fields(None, "PATH", v.boxes,
        "A COCO file, a folder of YOLO or VOC files, a data.yaml, a table or a column. It takes {split}.", repeats=True)
    box_format: str | None = _fields(None, "NAME", v.Choice(*BOX_FORMATS),
        "xyxy, xywh or cxcywh. Add -relative for shares of the image.")
    pair: dict[str, Any] | None = _fields(None, "NAME=PATH", v.pairs,
        "A further folder, column or array, aligned with the images. May be repeated.")
    raw: str | None = _fields(None, "DTYPE:SHAPE", v.raw, "SRC is a raw memory map, such as float32:30316x1x160x392.")
    stack: str = _fields("channels", "HOW", v.Choice("channels", "axis"),
        "Join several SRC arrays as channels, or on a new axis.")

    size: tuple[int, int] | None = _pixels(None, "S|HxW", v.size,
        "The size to shrink to, such as 32 or 48x64.", unset="images keep their size")
    fit: str = _pixels("stretch", "HOW", v.Choice("stretch", "crop", "pad", "short", "long"),
        "Whether to stretch, crop or pad to the size, or to shrink the short or long side to it.",
        unset="stretch, or short with --encode")
    channels: str = _pixels("auto", "N", v.Choice("auto", "1", "3", "keep"),
        "1, 3, auto (1 if all images are gray) or keep (every band).")
    dtype: str | None = _pixels(None, "TYPE", v.Choice("uint8", "uint16", "float32"),
        "uint8, uint16 or float32.", unset="uint8, while arrays and packs keep theirs")
    range: tuple[float, float] | None = _pixels(None, "LO,HI", v.value_range,
        "The source values that become black and white, such as 0,4095.")
    filter: str = _pixels("bilinear", "NAME", v.Choice(*FILTERS),
        f"One of {', '.join(FILTERS)}.", unset="bilinear, or lanczos with --encode")
    exact: bool = _pixels(False, "", v.boolean, "Give exactly the pixels of Pillow's convert and resize. Slower.")
    background: tuple[int, int, int] = _pixels((0, 0, 0), "COLOUR", v.colour,
        "What lies behind transparency and padding.", unset="black")
    encode: str | None = _pixels(None, "FORMAT", v.Choice("jpeg", "png"),
        "Store images as jpeg or png, which is far smaller and allows any shape.", commands=PLANNERS)
    quality: int | None = _pixels(None, "N", v.integer(1, 100),
        "The JPEG quality.", unset="90 in a pack, and 95 for shrink")

    split: dict[str, float] | None = _splits(None, "NAME=SHARE,...", v.shares,
        "Move shares of train to other splits, such as val=0.1,test=0.1. test=1 moves all.")
    stratify: bool = _splits(False, "", v.boolean, "Give each class exact shares.")
    split_seed: int = _splits(0, "N", v.integer(0), "The seed of --split.")

    augment: Any = _baking(None, "SPEC", v.anything,
        "Transforms such as 'CenterCrop(224)', to bake into train, preview or precompute with.",
        commands=(*PLANNERS, "precompute", "preview"))
    copies: int = _baking(1, "K", v.integer(1, 1000),
        "How many augmented copies to make.", commands=(*PLANNERS, "preview"))
    seed: int | str = _baking(0, "N|auto", v.seed,
        "The seed of the augmentation. auto draws a new one.", commands=("pack", "precompute", "preview"))
    clean_size: tuple[int, int] | None = _baking(None, "S|HxW", v.size,
        "Keep the unaugmented images at this larger size, for crops and rotations.")
    keep_clean: bool | None = _baking(None, "", v.boolean,
        "Also keep the unaugmented images, so that a new seed decodes nothing.",
        unset="yes, except for crops with no --size")

    keep: int | None = _pack(None, "N", v.integer(1),
        "How many generations to keep.",
        unset="2, and those superseded within the last hour", commands=("pack", "precompute"), remembered=True)
    append: bool | None = _pack(None, "", v.boolean,
        "Put new samples into new shards, so that an update writes little.", remembered=True)
    like: str | None = _pack(None, "PACK", v.path,
        "Take another pack's pixel options, classes and statistics, for a test set.")
    fresh: bool = _pack(False, "", v.boolean, "Forget the pack's options, class indices, channel count and statistics.")
    repair: bool = _pack(False, "", v.boolean,
        "Check every checksum, and rebuild the damaged shards.", commands=("pack", "precompute"))
    dry_run: bool = _pack(False, "", v.boolean, "Only say what would be done, and why.")

    model: Any = _precompute(None, "MODULE:NAME", v.function,
        "NAME() returns the function, which takes a batch of images and returns a tensor or a dict of tensors.")
    batch_size: int = _precompute(32, "N", v.integer(1), "How many images the function gets at once.")
    normalize: Any = _precompute(False, "true|MEAN:STD", v.normalize,
        "Normalise the images by the pack's statistics, or by others such as 0.5,0.5,0.5:0.25,0.25,0.25.", unset="no")
    buckets: tuple[tuple[int, int], ...] = _precompute((), "HxW", v.sizes,
        "Bring each image to the nearest of these sizes in aspect ratio. May be repeated.", repeats=True)
    variants: tuple[Any, ...] = _precompute((), "SPEC", v.several,
        "Compute train with these further transforms, or with none. Repeat it, and a Loader draws one for each sample.",
        repeats=True)
    version: str | None = _precompute(None, "TEXT", v.text,
        "Name this state of a function that is no torch module, so that its outputs can be reused.")
    world_size: int | None = _precompute(None, "1", v.integer(1, 1), "Under torchrun, have this rank work alone.")

    deep: bool = _scan(False, "", v.boolean, "Decode everything, and look for duplicates, leaks and odd images.")
    strict: bool = _scan(False, "", v.boolean, "Exit 1 on any problem.")
    html: str | None = _scan(None, "FILE", v.path, "Write the findings as one self-contained page.")
    findings: str | None = _scan(None, "FILE", v.path, "Write the files to leave out, as a list for pack --exclude.")

    table: str | None = _scan(None, "FILE", v.path,
        "Write each file's split, label and group as a CSV that --labels takes back.")

    format: str = _shrink("png", "NAME", v.Choice("png", "jpeg"), "png (lossless) or jpeg.")

    generation: int | None = _reading(None, "N", v.integer(1), "Use this generation, not the newest.")
    source: tuple[Any, ...] = _reading((), "SRC", v.sources,
        "Check that the pack is up to date with this source.", commands=("verify",), repeats=True)
    device: Any = _reading(None, "NAME", v.device,
        "A device such as cuda or mps. verify compares its batches with the CPU's, and precompute runs there.",
        commands=("precompute", "verify"))
    count: int = _reading(64, "N", v.integer(1),
        "How many samples to compare or to show.", commands=("verify", "preview"))
    from_split: str | None = _reading(None, "NAME", v.text,
        "Take only this split.", unset="all of them, or the first for preview", commands=("preview", "ls", "export"))
    ids: Any = _reading(None, "FILE|-", v.path_or_data,
        "Take the samples that this list, or standard input, names, in its order.",
        commands=("preview", "ls", "export"))
    remove: bool = _reading(False, "", v.boolean, "Remove the pin.", commands=("pin",))

    workers: int | None = _run(None, "N", v.integer(1, 1024),
        "How many worker processes.", unset="one for each usable core", commands=(*READERS, "verify", "export"))
    scheduler: Any = _run(None, "ADDRESS", v.anything, "Run on the dask.distributed cluster at this address.")
    on_error: str = _run("fail", "WHAT", v.Choice("fail", "skip"),
        "Whether to fail on bad files, or skip them.", remembered=True)
    max_errors: int | str | None = _run(None, "N|P%", v.budget,
        "With --on-error skip, fail beyond this many bad files.", remembered=True)
    max_loss: str | None = _run(None, "P%", v.percentage,
        "Stop if more of any split is gone.",
        unset="a tenth, and at least six samples", commands=("shrink", "pack"), remembered=True)
    max_pixels: int = _run(500_000_000, "N", v.integer(1),
        "Refuse larger images.", unset="500 million", remembered=True)
    timeout: float = _run(120, "SECONDS", v.seconds,
        "Give up on a file, or a silent cluster, after this long.", commands=(*READERS, "verify"))
    wait: bool = _run(False, "", v.boolean,
        "Wait if another run is writing.", commands=("shrink", "pack", "precompute", "pin"))
    allow: tuple[str, ...] = _run((), "KIND", v.kinds,
        "Go on in spite of this kind of doubt. May be repeated.", commands=(*READERS, "export"), remembered=True)
    force: bool = _run(False, "", v.boolean,
        "Go on once, although samples are gone, move to train or change their shape.",
        commands=("shrink", "pack", "export"))
    storage_options: dict[str, Any] | None = _run(None, "KEY=VALUE", v.storage_options,
        "An fsspec option for URLs, such as endpoint_url=... May be repeated. Never recorded.", commands=ALL)

    json: bool = _output(False, "", v.boolean, "Print one JSON object, on failure too. ls prints one a line.")
    quiet: bool = _output(False, "", v.boolean, "Print only failures, and the new problems of pack and shrink.")
    config: str | None = _output(None, "FILE.toml", v.path, "Read options from this file.")
    # fmt: on

    @property
    def allowed(self) -> list[str]:
        """Return the kinds of doubt at which the run does not stop."""
        kinds = set(self.allow)
        if self.mask is not None and "ignore_index" in self.given:  # Whoever names that id says it is no foreground.
            kinds.add("void_mask")
        return sorted(kinds)

    def pixel_spec(self, default_dtype: str = "uint8") -> PixelSpec:
        """Return the options that decide the pixels of a sample."""
        chosen = {name: getattr(self, name) for name in PixelSpec._fields}
        return PixelSpec(**{**chosen, "dtype": self.dtype or default_dtype})


OPTIONS: dict[str, Option] = {entry.name: entry.metadata["option"] for entry in fields(Options) if entry.metadata}


def options_of(command: str) -> dict[str, Option]:
    """Return the options that a command takes as flags or keywords, which leaves out SRC and OUT."""
    return {name: option for name, option in OPTIONS.items() if option.group and command in option.commands}
