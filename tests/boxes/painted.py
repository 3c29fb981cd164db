"""Small detection sets. Each box is a rectangle of one pure colour, so that it can be found again in any picture."""

import json
import random
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ("red", "green", "blue")
CATEGORY_IDS = (2, 5, 9)
SIZES = ((96, 128), (120, 90), (100, 100), (80, 140))
KEYPOINTS = ["left_corner", "right_corner"]  # just inside the top of a box


def objects(name, size):
    """For each: its class and its corners. They lie side by side, and the image called 0 has none."""
    r, (height, width) = random.Random(name), size
    found = []
    for at, label in enumerate(r.sample(range(3), 0 if Path(name).stem == "0" else r.randint(2, 3))):
        left, top = at * width // 3 + r.randint(1, 4), r.randint(2, height // 2)
        found.append((label, [left, top, left + r.randint(18, width // 3 - 5), top + r.randint(20, height // 2 - 2)]))
    return found


def paint(root, names, sizes=SIZES):
    """By name, each image's size and objects."""
    truth = {}
    for at, name in enumerate(names):
        size = sizes[at % len(sizes)]
        pixels, truth[name] = np.zeros((*size, 3), np.uint8), (size, objects(name, size))
        for label, (left, top, right, bottom) in truth[name][1]:
            pixels[top:bottom, left:right, label] = 255
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path(root, name), quality=98, subsampling=0)
    return truth


def keypoints_of(corners):
    left, top, right, _ = corners
    return [[left + 4, top + 4, 2], [right - 4, top + 4, 1]]


def coco(truth, *, keypoints=False):
    images, entries = [], []
    for number, (name, ((height, width), found)) in enumerate(truth.items(), 700):
        images.append({"id": number, "file_name": Path(name).name, "height": height, "width": width})
        for label, (left, top, right, bottom) in found:
            entry = {"id": len(entries) + 1, "image_id": number, "category_id": CATEGORY_IDS[label]}
            entry |= {"bbox": [left, top, right - left, bottom - top], "iscrowd": int(label == 2), "segmentation": [[]]}
            entry |= {"keypoints": np.ravel(keypoints_of((left, top, right, bottom))).tolist()} if keypoints else {}
            entries.append(entry)
    pose = {"keypoints": KEYPOINTS} if keypoints else {}
    categories = [{"id": id, "name": name, **pose} for id, name in zip(CATEGORY_IDS, CLASSES, strict=True)]
    return {"images": images, "annotations": entries, "categories": categories[::-1]}


def yolo(size, found):
    height, width = size
    lines = []
    for label, (left, top, right, bottom) in found:
        shares = np.divide([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], [width, height] * 2)
        lines.append(f"{label} {' '.join(map(str, shares))}\n")
    return "".join(lines)


def voc(size, found):
    def box(corners):
        tags, corners = ("xmin", "ymin", "xmax", "ymax"), np.add(corners, (1, 1, 0, 0))  # pixels from 1, with both ends
        return f"<bndbox>{''.join(f'<{tag}>{x}</{tag}>' for tag, x in zip(tags, corners, strict=True))}</bndbox>"

    entries = "".join(
        f"<object><part><name>foot</name>{box((1, 1, 2, 2))}</part><name>{CLASSES[label]}</name>"
        f"<difficult>{int(label == 2)}</difficult>{box(corners)}</object>"
        for label, corners in found
    )
    stated = f"<size><width>{size[1]}</width><height>{size[0]}</height></size>"
    return f"<annotation><filename>wrong.jpg</filename>{stated}{entries}</annotation>"


def save(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def as_found(truth):
    return {name: [(CLASSES[label], corners) for label, corners in found] for name, (_, found) in truth.items()}
