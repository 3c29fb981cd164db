"""Pascal VOC: an XML file for each image. Corners are read as they are written, whether they count from 0 or 1."""

from xml.etree import ElementTree

import numpy as np

from shrinkpack.errors import DataError, some
from shrinkpack.inventory import Annotation, nfc
from shrinkpack.text import decode_text

_CORNERS = "xmin", "ymin", "xmax", "ymax"


def read_voc(data: bytes, name: str) -> Annotation | str:
    """Or else what is wrong with it."""
    try:
        # Without the file's name, a warning about its encoding comes once for all of them.
        root = ElementTree.fromstring(decode_text(data, "A Pascal VOC file").lstrip())
    except DataError:
        return f"{name} is not a text file, or it is damaged or mixes encodings"
    except ElementTree.ParseError as error:
        return f"{name} is not valid XML ({error})"
    if root.tag.lower() != "annotation":
        return f"{name} is no Pascal VOC file, since it does not begin with <annotation>"
    corners, classes, ignored, faults = [], [], [], []
    for number, entry in enumerate(root.findall("object"), 1):  # not the boxes of its parts
        try:
            corners.append([float(entry.findtext(f"bndbox/{corner}", "")) for corner in _CORNERS])
        except ValueError:
            faults.append(f"object {number} of {name} has no bndbox with the numbers {', '.join(_CORNERS)}")
        classes.append(nfc(entry.findtext("name", "").strip()))
        ignored.append(entry.findtext("difficult", "").strip().lower() in ("1", "true"))
        if not classes[-1]:
            faults.append(f"object {number} of {name} has no name")
    try:
        height, width = (round(float(root.findtext(f"size/{side}", "").strip() or 0)) for side in ("height", "width"))
    except (ValueError, OverflowError):
        faults.append(f"the size in {name} is no number")
    if faults:
        return some(faults, 3)
    size = (height, width) if height and width else None
    return Annotation(name, np.array(corners).reshape(-1, 4), tuple(classes), tuple(ignored), size=size)
