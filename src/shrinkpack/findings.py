"""Every kind of finding is declared here with its outcome. A test holds docs/findings.md to this table."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple

from shrinkpack.errors import Problem, ShrinkpackWarning

RIGHT = "right"  # One reading is plainly right, so the run takes it and says so.
STOP = "stop"  # A doubt: going on could give a wrong pixel, label, split or score, and only the user can say.
STOP_ONCE = "stop once"  # A doubt about what this very run would change, so leave to go on is not remembered.
NOTE = "note"  # The result is right in any case.


class Finding(NamedTuple):
    """This says what a kind of finding means, what comes of it, and what the user can do."""

    outcome: str
    meaning: str
    remedy: str


# fmt: off
FINDINGS = {kind: Finding(*row) for kind, *row in (
    ("not_classes", STOP, "The folders look like images beside their masks or boxes, and not like classes.",
        "Pass `--mask` or `--boxes`."),
    ("masks_as_images", STOP, "Files that are named like masks would be packed as images.", "Pass `--mask`."),
    ("numbered_classes", STOP, "One folder, or numbered ones, would be the classes beside an unread table.",
        "Pass `--labels`, or `--layout classes`."),
    ("nested_copy", STOP, "A folder holds the tree a second time, or the classes lie one folder deeper.",
        "Pass `--exclude`, or name the inner folder."),
    ("hidden_split", STOP, "Images that a name, a list or a column marks as held out would go to train.",
        "Name their split, or pass `--exclude`."),
    ("foreign_split", STOP, "A split shares no class with train.", "Pass `--labels`, or `--exclude` it."),
    ("odd_splits", STOP, "A table's split seems misspelt.", "Correct the table."),
    ("split_leak", STOP, "The source puts one group in several splits. `scan --deep` also lists look-alikes so.",
        "Move each to one split, or pass `--exclude`."),
    ("ungrouped", STOP, "A column such as `patient_id` would lie on both sides of `--split`.", "Pass `--group-by`."),
    ("no_groups", STOP, "`--labels` would set aside the groups that `shrink` recorded.",
        "Pass `--group-by` or `--group-from`."),
    ("many_copies", STOP, "Over 5% of train are copies of held-out images.",
        "Check the folders. If it is allowed, they are left out."),
    ("odd_labels", STOP, "Labels look like lists, amounts or ids, or some sources have numbers and others names.",
        "Pass `--target` or `--label-column`."),
    ("rival_labels", STOP, "Two columns could be the labels, and they disagree.", "Pass `--label-column`."),
    ("label_case", STOP, "Two classes differ only in letter case or in encoding.", "Spell them alike."),
    ("misspelt_class", STOP, "A correction adds a class that is nearly one of the others.", "Correct the table."),
    ("folder_labels", STOP, "`--labels` has no column that is known as labels, so the folders would give them.",
        "Pass `--label-column`."),
    ("unused_table", STOP, "A metadata file is broken or has no usual columns, so it would go unread.",
        "Pass `--file-column` and `--label-column`."),
    ("colour_ids", STOP, "The fourth numbers of a colour table may be ids.", "Call their column `id`, or remove it."),
    ("category_ids", STOP, "Two COCO files give one class different ids.", "Give both the same ids."),
    ("turned_image", STOP, "EXIF turns an image, and its mask, boxes or pairs may follow either way up.",
        "Pass `--mask-orientation`."),
    ("unused_list", STOP, "A list for `--exclude` has lines, and none names an image.", "Correct its paths."),
    ("unused_records", STOP, "A few loose images would be packed in place of the Parquet files or tars beside them.",
        "Name those files as SRC."),
    ("merged_configurations", STOP, "Several folders hold the same splits, and would be merged.", "Name one as SRC."),
    ("missing_files", STOP, "A numbered set of Parquet files or tars is incomplete.", "Fetch the others."),
    ("stale_files", STOP, "There are several sets of the same numbered files.", "Remove the older set."),
    ("maybe_damaged", STOP, "An archive ends as if it had been cut short.", "Fetch it again."),
    ("joined_archive", STOP, "Several archives were joined, and only one would be read.",
        "Unpack them into one folder."),
    ("unseen_changes", STOP, "The server gives only sizes, so a changed image could keep its old pixels.",
        "Have it send an ETag or a time."),
    ("baked_source", STOP, "The source is a pack that has only augmented rows.", "Pack from the originals."),
    ("pages", STOP, "A TIFF or DICOM file has several pages, and only the first would be used.",
        "Save each page as a file."),
    ("bands", STOP, "Images have more bands than would be kept.", "Pass `--channels keep`."),
    ("false_alpha", STOP, "A band of data would be taken for transparency.", "Pass `--channels keep`."),
    ("hidden_ink", STOP, "Images are drawn on transparency in the background's colour, and would be blank.",
        "Pass `--background`."),
    ("narrow_range", STOP, "16-bit files use few of their bits, and would keep few of their levels.",
        "Pass `--range` or `--dtype uint16`."),
    ("deep_pair", STOP, "A pair has more bits than the pack would keep.", "Pass `--dtype`."),
    ("nan", STOP, "Images hold NaN, which would become 0 or spread through training.", "Replace those values."),
    ("lossy_mask", STOP, "Masks are JPEG files, whose compression invents ids.", "Save them as PNG."),
    ("blended_mask", STOP, "Masks have smoothed edges, whose levels would become ids.", "Threshold them."),
    ("mixed_masks", STOP, "Masks give one colour different ids.", "Pass `--mask-colours`."),
    ("void_mask", STOP, "The foreground of some masks would be the id that is ignored.",
        "Pass `--mask-colours` or `--ignore-index`."),
    ("mask_ids", STOP, "Mask ids are negative, beyond the classes, or levels of gray.",
        "Pass `--mask-colours` or `--ignore-index`."),
    ("empty_mask", STOP, "Every mask holds nothing but 0.", "Check `--mask` and `--size`."),

    ("lost_split", STOP_ONCE, "A split of the output is gone from the source.", "Mount the disk."),
    ("lost_class", STOP_ONCE, "A class of the output is gone from the source.", "Mount the disk."),
    ("lost_samples", STOP_ONCE, "Over a tenth and over five samples of a split are gone, or over half of all.",
        "Mount the disk, or pass `--max-loss`."),
    ("lost_boxes", STOP_ONCE, "Over a tenth and over five images of a split have lost all their boxes.",
        "Mount the disk."),
    ("held_out_moved", STOP_ONCE, "Held-out samples would move to train, since an option or a table is gone.",
        "Pass that option again, or restore the table."),
    ("exclude_replaced", STOP_ONCE, "Samples that an earlier `--exclude` left out would return.",
        "Pass `--exclude` once for each."),
    ("new_shape", STOP_ONCE, "The samples would get another shape, which no option asks for.", "Pass `--size`."),

    ("train_copies", RIGHT, "Images in train are copies of held-out ones, and are left out.",
        "To keep them, allow this kind."),
    ("binary_masks", RIGHT, "Masks hold only 0 and 255, which become the ids 0 and 1.",
        "To keep 255, pass `--ignore-index 255`."),
    ("found_boxes", RIGHT, "A new pack's source is in the layout of a detection set, and is read with its boxes.",
        "For the images alone, pass `--target none`."),
    ("found_groups", RIGHT, "Without `--split`, a column such as `patient_id` gives the groups.",
        "To choose others, pass `--group-by`."),
    ("own_split", RIGHT, "Files that nothing gives a split form one of their own.", "Name their split."),
    ("unlabelled", RIGHT, "Samples with the label -1 move to a split without labels.", "Label them."),
    ("table_labels", RIGHT, "A metadata file gives the labels in place of the folders.", "Move that file away."),
    ("no_row", RIGHT, "Images that no table or list names are left out.", "Add their rows."),
    ("orphan", RIGHT, "Masks, pairs or boxes that have no image are left out.", "Add their images."),
    ("new_class", RIGHT, "New classes are appended, and the others keep their indices.", "Add outputs to the model."),
    ("new_statistics", RIGHT, "The mean and deviation no longer fit, and are computed anew.", "Train anew."),
    ("clipped_boxes", RIGHT, "Boxes reach beyond their images, and are clipped.", "Correct them."),
    ("empty_boxes", RIGHT, "Boxes have no area, and are left out.", "Correct them."),
    ("cropped_boxes", RIGHT, "Boxes lie outside the crop or are too small, and are left out.",
        "Pass another `--fit` or `--size`."),
    ("configurations", RIGHT, "The default configuration of a hub dataset is packed.", "Name another's folder."),
    ("unused_files", RIGHT, "Files that belong to no split of the records are left out.", "Name them as SRC."),
    ("unused_images", RIGHT, "Further columns of images are left out.", "Pass `--mask` or `--pair`."),
    ("replaced_member", RIGHT, "An archive's later member replaces one of the same name.", "Rename it."),
    ("link_loop", RIGHT, "A link that leads back to its own folder is not followed.", "Remove it."),
    ("frames", RIGHT, "The first frame of an animation is used.", "Save each frame as a file."),
    ("colour_flags", RIGHT, "The fourth numbers of a colour table are flags, so its lines count from 0.",
        "If they are ids, call their column `id`."),
    ("classes_from_one", RIGHT, "A class list counts from 1, and the indices count from 0.", "None is needed."),

    ("guessed_encoding", NOTE, "A table is not UTF-8, and its encoding was detected.", "Pass `--encoding`."),
    ("name_encoding", NOTE, "An archive's names are not UTF-8.", "Pass `--name-encoding`."),
    ("no_stamps", NOTE, "The server cannot say whether an archive has changed, so every run reads it.",
        "Have it send an ETag or a time."),
    ("unused_pattern", NOTE, "A pattern matches no image, or a list for `--exclude` is empty.", "Check its spelling."),
    ("empty_files", NOTE, "An archive or a Parquet file holds no image.", "Remove it."),
    ("no_labels", NOTE, "The pack has no labels or only one class, though the source may have more.",
        "Pass `--label-column` or `--target none`."),
    ("no_train", NOTE, "A table gives splits, and none is called train.", "Rename one."),
    ("no_corrections", NOTE, "`--relabel` changes no label.", "Call its column `new_label`."),
    ("class_order", NOTE, "The classes are numbers, but not their indices.", "Pass `--classes`."),
    ("empty_class", NOTE, "A class has no image, and keeps its index.", "Pass `--fresh` to renumber."),
    ("blank_targets", NOTE, "Blank numeric targets are NaN.", "Mask them in the loss."),
    ("blank_column", NOTE, "A kept column is blank for some samples.", "Fill it in."),
    ("text_column", NOTE, "A kept column of what may be numbers stays text.", "Write them like 1234.5."),
    ("no_boxes", NOTE, "A held-out split has no boxes.", "Check `--boxes`."),
    ("no_objects", NOTE, "Some images have no objects.", "None is needed."),
    ("same_split", NOTE, "A data.yaml names the same images for two splits, and they go to the first.",
        "Pass `--split`."),
    ("part_of_set", NOTE, "SRC is one split of a larger set.", "Name the folder above it."),
    ("lopsided_split", NOTE, "A split is far from its share, or lacks a class.",
        "Pass `--stratify` or another `--split-seed`."),
    ("split_sizes", NOTE, "Baking gives train another size than the other splits.", "Pass `--clean-size`."),
    ("unused_fields", NOTE, "The pack of `precompute` has none of its source's pairs or boxes.",
        "Read them from the source."),
    ("stretched", NOTE, "Many images are far from the aspect ratio of `--size`.", "Pass `--fit crop` or `--fit pad`."),
    ("grouped_names", NOTE, "`scan` sees names that may begin with a patient or a video.", "Pass `--group-from`."),
    ("held_out_dropped", NOTE, "The list of `scan --findings` names held-out samples.",
        "Remove those lines to keep a benchmark whole."),
)}
# fmt: on

ALLOWABLE = (*(kind for kind, finding in FINDINGS.items() if finding.outcome in (STOP, STOP_ONCE)), "train_copies")


class Doubt(Problem):
    """This finding carries the options that most likely settle it, which `scan` puts into its command."""

    options: Mapping[str, Any] = MappingProxyType({})


def doubt(kind: str, paths: Sequence[str], message: str, /, **options: Any) -> Doubt:
    """Return a finding that these options would settle."""
    found = Doubt(kind, tuple(paths), message)
    found.options = options
    return found


def stops(kind: str) -> bool:
    """Say whether findings of this kind are doubts."""
    return kind in FINDINGS and FINDINGS[kind].outcome in (STOP, STOP_ONCE)


_listener: ContextVar[Callable[[Problem], None] | None] = ContextVar("listener", default=None)


def report(problem: Problem) -> None:
    """Tell the running command of a finding, from code that has no inventory at hand."""
    if listener := _listener.get():
        listener(problem)
    else:
        warnings.warn(problem.message, ShrinkpackWarning, stacklevel=3)


@contextmanager
def reporting_to(listener: Callable[[Problem], None]) -> Iterator[None]:
    """Send what is reported meanwhile to a listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
