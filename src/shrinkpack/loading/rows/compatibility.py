"""One model can learn from two packs only if the numbers in their labels, masks and keypoints mean the same."""

from shrinkpack.store.manifest import Manifest, Split


def numeric_columns(manifest: Manifest) -> list[str]:
    """Return the names of the numbers that make up a label. The list is empty if the pack does not know them."""
    names = manifest.recipe.get("label_column") or []
    return [] if manifest.classes else [str(name).strip().casefold() for name in names]


def difference_in_meaning(ours: Manifest, theirs: Manifest, split: Split) -> str | None:
    """Return the first difference that no new order of the classes or of the numeric columns would mend."""
    fields = split.fields
    functions = {manifest.precomputed.function for manifest in (ours, theirs) if manifest.precomputed}
    if len(functions - {""}) > 1:
        return "their features come from different functions or weights"
    if "label" in fields and bool(ours.classes) != bool(theirs.classes):
        return "one has classes, and the other numbers"
    if "mask" in fields and ours.ignore_index != theirs.ignore_index:
        return f"their masks have the ignore indices {ours.ignore_index} and {theirs.ignore_index}"
    if ours.boxes and theirs.boxes and ours.boxes.keypoints != theirs.boxes.keypoints:
        return "their keypoints have different names"
    if ours.boxes and theirs.boxes and ours.boxes.flip_idx != theirs.boxes.flip_idx:
        return f"their keypoints have the flip_idx {ours.boxes.flip_idx} and {theirs.boxes.flip_idx}"
    first, second = numeric_columns(ours), numeric_columns(theirs)
    if "label" in fields and first and second and sorted(first) != sorted(second):
        return f"their labels are the columns {', '.join(first)} and the columns {', '.join(second)}"
    return None


def change_of_meaning(old: Manifest, new: Manifest, split: Split) -> str | None:
    """Return how a generation's numbers mean something else than an earlier one's. Classes may be added at the end."""
    if changed := [(was, now) for was, now in zip(old.classes, new.classes, strict=False) if was != now]:
        return f"the index of the class '{changed[0][0]}' now stands for '{changed[0][1]}'"
    first, second = numeric_columns(old), numeric_columns(new)
    if first != second and sorted(first) == sorted(second):
        return "the columns of its labels have another order"
    return difference_in_meaning(old, new, split)
