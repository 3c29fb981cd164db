"""This module parses Pascal VOC's XML files. As in its devkit, pixels count from 1 and a box includes both its ends."""

from xml.etree import ElementTree

from shrinkpack.errors import DataError, some
from shrinkpack.inventory import Annotation, nfc
from shrinkpack.labels.boxes.corners import is_relative, to_corners
from shrinkpack.labels.facts import Fault
from shrinkpack.text import decode_text

_CORNERS = "xmin", "ymin", "xmax", "ymax"


def read_voc(data: bytes, name: str, encoding: str | None = None, format: str | None = None) -> Annotation | Fault:
    """Return the boxes of one file. With a `format`, the numbers are taken as they are written."""
    try:
        # The file goes unnamed, so that a guess at the encoding is noted once for all of them.
        root = ElementTree.fromstring(decode_text(data, "A Pascal VOC file", encoding).lstrip())
    except DataError:
        return Fault(f"{name} is not a text file, or it is damaged or mixes encodings")
    except ElementTree.ParseError as error:
        return Fault(f"{name} is not valid XML ({error})")
    if root.tag.lower() != "annotation":
        return Fault(f"{name} is no Pascal VOC file, since it does not begin with <annotation>")
    numbers, classes, ignored, faults = [], [], [], []
    for number, entry in enumerate(root.iter("object"), 1):
        if not (label := nfc(entry.findtext("name", "").strip())):
            faults.append(f"object {number} of {name} has no name")
        for box in entry.findall("bndbox") or [entry]:  # The boxes of its parts do not count.
            try:
                numbers.append([float(box.findtext(corner, "")) for corner in _CORNERS])
            except ValueError:
                faults.append(f"object {number} of {name} has no bndbox with the numbers {', '.join(_CORNERS)}")
            classes.append(label)
            ignored.append(entry.findtext("difficult", "").strip().lower() in ("1", "true"))
    try:
        height, width = (round(float(root.findtext(f"size/{side}", "").strip() or 0)) for side in ("height", "width"))
    except (ValueError, OverflowError):
        faults.append(f"the size in {name} is no number")
    if faults:
        return Fault(some(faults, 3))
    corners = to_corners(numbers, format or "xyxy")
    if not format:
        starts = corners[:, :2]
        starts -= starts.clip(0, 1)  # A tool that counts from 0 writes 0 at the edge.
    size = (height, width) if height and width else None
    return Annotation(name, corners, tuple(classes), tuple(ignored), size=size, is_relative=is_relative(format or ""))
